#!/usr/bin/env python3
"""Write the race's models for the peers that cannot open a SavedModel, from the same Hugging Face weights.

    python convert.py FOLDER [NAME...]

This writes FOLDER/peers/NAME/ENGINE/: the four decoders for CTranslate2, and minilm for ONNX Runtime, since
tf2onnx cannot convert most of these models. Each is in float32, and in int8 by the peer's own quantiser.

It needs: pip install ctranslate2 torch 'transformers==4.57.*' sentencepiece onnx onnxruntime
"""

import argparse
import os
import shutil
from functools import partial
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from converted import converted_folder
from ctranslate2.converters import TransformersConverter
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic


def for_ctranslate2(repo: str, path: Path) -> None:
    for engine, dtype in {"ctranslate2": "float32", "ctranslate2_int8": "int8"}.items():
        TransformersConverter(repo).convert(
            str(converted_folder(path, engine)), quantization=dtype, force=True
        )


def for_onnxruntime(repo: str, path: Path) -> None:
    exact, rounded = (converted_folder(path, each) for each in ("onnxruntime", "onnxruntime_int8"))
    for folder in (exact, rounded):
        folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(repo, "onnx/model.onnx"), exact / "model.onnx")
    quantize_dynamic(exact / "model.onnx", rounded / "model.onnx")


MODELS = {
    "minilm": partial(for_onnxruntime, "Xenova/all-MiniLM-L6-v2"),
    "gpt2_generate": partial(for_ctranslate2, "distilbert/distilgpt2"),
    "t5_generate": partial(for_ctranslate2, "google-t5/t5-small"),
    "t5_beam": partial(for_ctranslate2, "google-t5/t5-small"),
    "whisper_generate": partial(for_ctranslate2, "openai/whisper-tiny"),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(MODELS))
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    for name in options.names or MODELS:
        MODELS[name](options.folder / name)
        print(f"{name}: converted", flush=True)


if __name__ == "__main__":
    main()
