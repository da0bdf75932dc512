#!/usr/bin/env python3
"""Measure what `precision="int8"` costs in accuracy, beside float32, on real English sentences.

    python accuracy.py FOLDER [--text FILE...] [--count N]

FOLDER holds minilm and distilbert_sst2, from export.py. The sentences are from the language reference that
ships with Python, or from the files given. The reference holds few opinions, so the classifier is often
unsure of it; reviews or quotations are nearer to its use.

It fails unless every embedding's cosine is at least 0.99, and 99% of the labels stay the same.
It needs: pip install 'tokenizers>=1'
"""

import argparse
import asyncio
import os
import random
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
from records import Arrays
from tokenizers import Tokenizer

import graphexec as gx

LEAST_COSINE, LEAST_SAME, BATCH = 0.99, 0.99, 8
# Five to sixty words, with none of the symbols of code or tables.
SENTENCE = re.compile(r"[A-Z][A-Za-z']*,?( [A-Za-z0-9'\u2019\"\u201c\u201d(),;:-]+){4,59}[.!?]")


def sentences_in(text: str) -> set[str]:
    paragraphs = (" ".join(each.replace("*", "").split()) for each in re.split(r"\n\W*\n", text))
    pieces = (piece for each in paragraphs for piece in re.split(r"(?<=[.!?]) (?=[A-Z])", each))
    return set(filter(SENTENCE.fullmatch, pieces))


def batches_of(sentences: list[str]) -> list[Arrays]:
    tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-uncased").compile()  # Both models use it.
    rows, batches = [tokenizer.encode(each).ids for each in sentences], []
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        ids = np.int32([row + [0] * (max(map(len, batch)) - len(row)) for row in batch])
        batches.append({"input_ids": ids, "attention_mask": np.int32(ids != 0)})
    return batches


def answers(path: Path, key: str, batches: list[Arrays], precision: str) -> np.ndarray:
    with gx.Session(gx.load(path), precision=precision) as session:
        model = session.signatures["serving_default"]
        asyncio.run(model.warm())  # Only machine code is quantised: a call on NumPy would flatter int8.
        return np.concatenate([model.sync(batch)[key] for batch in batches])


def both_ways(path: Path, key: str, batches: list[Arrays]) -> tuple[np.ndarray, np.ndarray]:
    exact, rounded = (answers(path, key, batches, precision) for precision in ("float32", "int8"))
    if untouched := np.all(exact == rounded, axis=1).sum():
        sys.exit(f"{path.name}: {untouched} answers are float32's to the last bit, so int8 did not run")
    return exact, rounded


def embeddings_hold(folder: Path, batches: list[Arrays]) -> bool:
    exact, rounded = both_ways(folder / "minilm", "embedding", batches)
    cosines = np.sum(exact * rounded, axis=1)  # The model normalises them.
    print(f"minilm: cosine {cosines.mean():.5f} on average, and {cosines.min():.5f} at least", flush=True)
    return bool(cosines.min() >= LEAST_COSINE)


def labels_hold(folder: Path, batches: list[Arrays]) -> bool:
    exact, rounded = both_ways(folder / "distilbert_sst2", "logits", batches)
    same = exact.argmax(1) == rounded.argmax(1)
    print(f"distilbert_sst2: {same.mean():.2%} of labels the same; {exact.argmax(1).mean():.0%} are positive")
    if not same.all():
        confidence = 1 / (1 + np.exp(-np.ptp(exact[~same], axis=1).max()))
        print(f"  {np.sum(~same)} changed; float32 gave none of those a probability over {confidence:.2f}")
    return bool(same.mean() >= LEAST_SAME)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", nargs="+", type=Path, default=[], metavar="FILE", help="English prose")
    parser.add_argument("--count", type=int, default=1000, help="how many sentences to draw")
    options = parser.parse_args()
    texts = [file.read_text(errors="replace") for file in options.text] or topics.values()
    found = sorted(set().union(*map(sentences_in, texts)))
    if len(found) < options.count:
        parser.error(f"the text has only {len(found)} sentences")
    print(f"{options.count} sentences, drawn from {len(found)}", flush=True)
    batches = batches_of(random.Random(0).sample(found, options.count))
    return int(not all([embeddings_hold(options.folder, batches), labels_hold(options.folder, batches)]))


if __name__ == "__main__":
    sys.exit(main())
