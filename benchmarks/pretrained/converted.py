"""CTranslate2 and ONNX Runtime on what convert.py wrote, with the inputs and outputs of the SavedModels."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from records import BEAMS, NEW_TOKENS, Arrays, Model

# Every core, as the other engines take. By default CTranslate2 takes at most four.
THREADS = len(os.sched_getaffinity(0))


def converted_folder(path: Path, engine: str) -> Path:
    """Return where an engine's form of the SavedModel at `path` is kept."""
    return path.parent / "peers" / path.name / engine


def onnxruntime() -> Callable[[Path], Model]:
    import onnxruntime as ort

    def open_minilm(folder: Path) -> Model:
        options = ort.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = ort.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])

        def serve(inputs: Arrays) -> Arrays:
            feeds = {key: np.int64(value) for key, value in inputs.items()}
            [states] = session.run(None, feeds | {"token_type_ids": np.zeros_like(feeds["input_ids"])})
            mask = np.float32(inputs["attention_mask"])
            mean = (mask[:, None] @ states)[:, 0] / mask.sum(1, keepdims=True)
            return {"embedding": mean / np.linalg.norm(mean, axis=1, keepdims=True)}

        return serve

    return open_minilm


def ctranslate2(compute_type: str) -> Callable[[Path], Model]:
    import ctranslate2 as ct

    options = {"compute_type": compute_type, "intra_threads": THREADS}

    def open_gpt2(folder: Path) -> Model:
        generator, words = ct.Generator(str(folder), **options), read_vocabulary(folder)
        end = words.index("<|endoftext|>")

        def serve(inputs: Arrays) -> Arrays:
            # Leaving the prompt out of the result lets it run the prompt in one step, not token by token.
            results = generator.generate_batch(
                tokens_of(inputs, words), max_length=NEW_TOKENS, include_prompt_in_result=False
            )
            return {"sequences": np.hstack([inputs["input_ids"], padded(ids_of(results), NEW_TOKENS, end)])}

        return serve

    def open_t5(folder: Path, beams: int) -> Model:
        translator, words = ct.Translator(str(folder), **options), read_vocabulary(folder)
        # The converter fills the vocabulary out with repeats of real words, so the first of each counts.
        ids = {word: number for number, word in reversed(list(enumerate(words)))}

        def serve(inputs: Arrays) -> Arrays:
            results = translator.translate_batch(
                tokens_of(inputs, words),
                beam_size=beams,
                max_decoding_length=NEW_TOKENS,
                return_end_token=True,
            )
            rows = [[ids[word] for word in ["<pad>", *result.hypotheses[0]]] for result in results]
            return {"sequences": padded(rows, 1 + NEW_TOKENS, ids["<pad>"])}

        return serve

    def open_whisper(folder: Path) -> Model:
        whisper, words = ct.models.Whisper(str(folder), **options), read_vocabulary(folder)
        end, *prompt = (
            words.index(f"<|{each}|>")
            for each in ("endoftext", "startoftranscript", "en", "transcribe", "notimestamps")
        )
        # transformers counts the forced tokens among the new ones. CTranslate2 makes half of `max_length`.
        most = 2 * (1 + NEW_TOKENS - len(prompt))

        def serve(inputs: Arrays) -> Arrays:
            features = ct.StorageView.from_array(np.ascontiguousarray(inputs["input_features"]))
            rows = ids_of(whisper.generate(features, [prompt], beam_size=1, max_length=most))
            return {"sequences": padded([prompt + row for row in rows], 1 + NEW_TOKENS, end)}

        return serve

    openers = {
        "gpt2_generate": open_gpt2,
        "t5_generate": partial(open_t5, beams=1),
        "t5_beam": partial(open_t5, beams=BEAMS),
        "whisper_generate": open_whisper,
    }
    return lambda folder: openers[folder.parent.name](folder)


def read_vocabulary(folder: Path) -> list[str]:
    [file] = folder.glob("*vocabulary.json")
    return json.loads(file.read_text(encoding="utf-8"))


def tokens_of(inputs: Arrays, words: list[str]) -> list[list[str]]:
    """CTranslate2 takes each row as strings, without its padding."""
    rows = zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
    return [[words[number] for number in ids[mask == 1].tolist()] for ids, mask in rows]


def ids_of(results: list) -> list[list[int]]:
    return [result.sequences_ids[0] for result in results]


def padded(rows: list[list[int]], length: int, padding: int) -> np.ndarray:
    return np.int32([(row + [padding] * length)[:length] for row in rows])
