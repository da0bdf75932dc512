#!/usr/bin/env python3
"""Export full-size pretrained models from Hugging Face as SavedModels, with TensorFlow's answers.

    python export.py FOLDER [NAME...]

For each model (by default, the eleven of the race), this writes

    FOLDER/NAME/      a SavedModel with one signature, `serving_default`, of dynamic batch and length (*)
    FOLDER/NAME.npz   its record: arrays named `CASE/input/KEY` and `CASE/output/KEY`, for cases 0, 1 and 2

The outputs are those of the SavedModel as TensorFlow loads it back. Text is real sentences through the
model's own tokenizer. Pictures and sounds are synthetic, so that no data set is needed, but go through the
model's own preprocessor.

(*) t5_beam and whisper_generate take a batch of one.

Five more are exported only when named. graphexec was not tuned on them, so they show whether its speed
carries over: roberta, reranker, gpt2_small_generate, flan_t5_generate and resnet18.

It needs: pip install tensorflow-cpu tf_keras 'transformers==4.49.*' safetensors sentencepiece pillow
"""

import argparse
import multiprocessing
import os
import sys
import time
from functools import partial
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")

import numpy as np
import tensorflow as tf
import transformers as hf
from PIL import Image
from records import BEAMS, NEW_TOKENS

SENTENCES = [
    "The film starts slowly, but by its last hour I could not look away from the screen.",
    "I waited forty minutes for a cold bowl of soup.",
    "Our train to Lyon was cancelled, so we rented a car and drove through the night.",
    "The committee will publish its report on the harbour next spring.",
    "What a wonderful surprise!",
    "Nobody at the shop could tell me why the battery dies after two hours, "
    "and nobody offered to replace it.",
    "She has played the cello since she was six years old.",
    "Heavy rain is expected in the north, and some roads may be closed until Thursday morning.",
]
# One sentence, a padded batch, and two paragraphs. The first case is the one that is timed.
TEXTS = [SENTENCES[:1], SENTENCES, [" ".join(SENTENCES), " ".join(SENTENCES[3:])]]
TOKENS = {name: tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "attention_mask")}
PIXELS = {"pixel_values": tf.TensorSpec([None, 3, 224, 224], tf.float32, "pixel_values")}
SAMPLE_RATE = 16_000
TRANSLATE = "translate English to German: "


def token_cases(repo, texts=TEXTS, prefix="", **options):
    tokenizer = hf.AutoTokenizer.from_pretrained(repo, **options)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batches = [tokenizer([prefix + text for text in batch], padding=True) for batch in texts]
    return [{name: np.int32(batch[name]) for name in TOKENS} for batch in batches]


def picture(seed):
    """Return a view of the Mandelbrot set, coloured by two gradients."""
    half = 1.5 / (1 + seed)
    fractal = Image.effect_mandelbrot((256, 256), (-0.7 - half, 0.2 - half, -0.7 + half, 0.2 + half), 60)
    return Image.merge(
        "RGB", [fractal, Image.linear_gradient("L").rotate(40 * seed), Image.radial_gradient("L")]
    )


def picture_cases(repo):
    processor = hf.AutoImageProcessor.from_pretrained(repo, use_fast=False)
    return [dict(processor(list(map(picture, range(batch))), return_tensors="np")) for batch in (1, 2, 4)]


def sound(seconds, seed):
    """Return a hum: harmonics of a wavering pitch, in four syllables a second, over faint noise."""
    t = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(120 + 30 * seed + 20 * np.sin(5 * t)) / SAMPLE_RATE
    voice = sum(np.sin(k * phase) / k for k in range(1, 20)) * np.sin(4 * np.pi * t) ** 2
    return np.float32(0.1 * voice + np.random.default_rng(seed).normal(0, 0.003, t.size))


def sound_cases(repo, key):
    extractor = hf.AutoFeatureExtractor.from_pretrained(repo)
    batches = [[sound(seconds, seed) for seed in range(batch)] for batch, seconds in ((1, 3), (2, 2), (1, 7))]
    return [{key: extractor(batch, sampling_rate=SAMPLE_RATE, return_tensors="np")[key]} for batch in batches]


# Each model is a function that returns: the Keras model, what to serve, its inputs' specs, and the cases.


def minilm():
    repo = "sentence-transformers/all-MiniLM-L6-v2"
    model = hf.TFAutoModel.from_pretrained(repo)

    def serve(input_ids, attention_mask):
        states = model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = tf.cast(attention_mask, tf.float32)[..., None]
        mean = tf.reduce_sum(states * mask, 1) / tf.maximum(tf.reduce_sum(mask, 1), 1e-9)
        return {"embedding": tf.math.l2_normalize(mean, 1)}

    return model, serve, TOKENS, token_cases(repo)


def distilbert_sst2(repo="distilbert/distilbert-base-uncased-finetuned-sst-2-english"):
    model = hf.TFAutoModelForSequenceClassification.from_pretrained(repo)
    return model, logits_of(model), TOKENS, token_cases(repo)


def bert(repo="google-bert/bert-base-uncased"):
    model = hf.TFAutoModel.from_pretrained(repo)
    return model, lambda **inputs: dict(model(**inputs)), TOKENS, token_cases(repo)


def gpt2():
    repo = "distilbert/distilgpt2"
    model = hf.TFAutoModelForCausalLM.from_pretrained(repo)
    return model, logits_of(model), TOKENS, token_cases(repo, [SENTENCES[:1], SENTENCES[:3], TEXTS[2][:1]])


def gpt2_generate(repo="distilbert/distilgpt2"):
    model = hf.TFAutoModelForCausalLM.from_pretrained(repo)
    serve = sequences_of(model, pad_token_id=model.config.eos_token_id)
    return model, serve, TOKENS, token_cases(repo, padding_side="left")


def t5_generate(repo="google-t5/t5-small"):
    model = hf.TFAutoModelForSeq2SeqLM.from_pretrained(repo)
    return model, sequences_of(model), TOKENS, token_cases(repo, prefix=TRANSLATE)


def t5_beam():
    """The batch is fixed at 1, since transformers cannot trace beam search with a dynamic one."""
    repo = "google-t5/t5-small"
    model = hf.TFAutoModelForSeq2SeqLM.from_pretrained(repo)
    specs = {name: tf.TensorSpec([1, None], tf.int32, name) for name in TOKENS}
    cases = token_cases(repo, [batch[-1:] for batch in TEXTS], prefix=TRANSLATE)
    return model, sequences_of(model, num_beams=BEAMS), specs, cases


def whisper_generate():
    """The batch is fixed at 1, since transformers cannot trace Whisper's `generate` with a dynamic one."""
    repo = "openai/whisper-tiny"
    model = hf.TFWhisperForConditionalGeneration.from_pretrained(repo)
    prompt = hf.WhisperTokenizer.from_pretrained(repo).get_decoder_prompt_ids(
        language="en", task="transcribe"
    )
    specs = {"input_features": tf.TensorSpec([1, 80, 3000], tf.float32, "input_features")}
    cases = [{key: batch[:1] for key, batch in case.items()} for case in sound_cases(repo, "input_features")]
    return model, sequences_of(model, forced_decoder_ids=prompt), specs, cases


def vit():
    repo = "google/vit-base-patch16-224"
    model = hf.TFAutoModelForImageClassification.from_pretrained(repo)
    return model, logits_of(model), PIXELS, picture_cases(repo)


def resnet(repo="microsoft/resnet-50"):
    model = hf.TFAutoModelForImageClassification.from_pretrained(repo)
    return model, logits_of(model), PIXELS, picture_cases(repo)


def wav2vec2():
    repo = "facebook/wav2vec2-base-960h"
    model = hf.TFWav2Vec2ForCTC.from_pretrained(repo)
    specs = {"input_values": tf.TensorSpec([None, None], tf.float32, "input_values")}
    return model, logits_of(model), specs, sound_cases(repo, "input_values")


MODELS = {
    model.__name__: model
    for model in (
        *(minilm, distilbert_sst2, bert, gpt2, gpt2_generate, t5_generate, t5_beam),
        *(whisper_generate, vit, resnet, wav2vec2),
    )
}
# Each is served as one of the eleven is.
UNTUNED = {
    "roberta": partial(bert, "FacebookAI/roberta-base"),
    "reranker": partial(distilbert_sst2, "cross-encoder/ms-marco-MiniLM-L6-v2"),
    "gpt2_small_generate": partial(gpt2_generate, "openai-community/gpt2"),
    "flan_t5_generate": partial(t5_generate, "google/flan-t5-small"),
    "resnet18": partial(resnet, "microsoft/resnet-18"),
}
KNOWN = MODELS | UNTUNED


def logits_of(model):
    return lambda **inputs: {"logits": model(**inputs).logits}


def sequences_of(model, **options):
    """Serve `generate`, so that its loop and its cache of keys and values are in the graph."""
    return lambda **inputs: {"sequences": model.generate(**inputs, max_new_tokens=NEW_TOKENS, **options)}


def export(name, folder):
    model, serve, specs, cases = KNOWN[name]()
    module = tf.Module()
    module.weights = list(model.weights)  # Tracking the model itself would also save a trace of every layer.
    signature = tf.function(serve).get_concrete_function(**specs)
    tf.saved_model.save(module, str(folder / name), signatures=signature)

    loaded, record = tf.saved_model.load(str(folder / name)), {}
    for case, inputs in enumerate(cases):
        outputs = loaded.signatures["serving_default"](**inputs)
        record |= {f"{case}/input/{key}": value for key, value in inputs.items()}
        record |= {f"{case}/output/{key}": value.numpy() for key, value in outputs.items()}
    np.savez(folder / f"{name}.npz", **record)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(KNOWN))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(KNOWN):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)

    failures = 0
    for name in arguments.names or MODELS:
        # A process for each, since TensorFlow does not give memory back.
        process = multiprocessing.get_context("spawn").Process(target=export, args=(name, arguments.folder))
        start = time.monotonic()
        process.start()
        process.join()
        failures += process.exitcode != 0
        print(
            f"{name}: {'FAILED' if process.exitcode else 'exported'} in {time.monotonic() - start:.0f} s",
            flush=True,
        )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
