"""The records that export.py wrote: their cases, requests like them, and an answer's distance from them."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]
Model = Callable[[Arrays], Arrays]

NEW_TOKENS, BEAMS = 32, 4
MOST_ERROR = 1e-3


def read_cases(path: Path) -> list[dict[str, Arrays]]:
    cases: dict[str, dict[str, Arrays]] = {}
    for name, array in np.load(path.with_suffix(".npz")).items():
        case, side, key = name.split("/")
        cases.setdefault(case, {"input": {}, "output": {}})[side][key] = array
    return list(cases.values())


def is_decoder(cases: list[dict[str, Arrays]]) -> bool:
    return "sequences" in cases[0]["output"]


def requests(cases: list[dict[str, Arrays]], seed: int) -> Iterator[Arrays]:
    """Yield inputs like the record's without end. Half are of one row, and a batch's texts are padded."""
    example, random = cases[-1]["input"], np.random.default_rng(seed)
    generates = is_decoder(cases)
    takes_one = all(len(array) == 1 for case in cases for array in case["input"].values())
    most = 1 if takes_one else 8 if "input_ids" in example and not generates else 3
    for number in itertools.count():
        batch = 1 if number % 2 else random.integers(1, most + 1)
        if "input_ids" in example:
            length = random.integers(8, 49 if generates else 129)
            used = (
                np.full(batch, length) if generates else [length, *random.integers(4, length + 1, batch - 1)]
            )
            mask = np.int32(np.arange(length) < np.c_[used])
            yield {
                "input_ids": np.resize(example["input_ids"][0], (batch, length)) * mask,
                "attention_mask": mask,
            }
        elif "input_values" in example:
            yield {
                "input_values": np.resize(example["input_values"], (batch, random.integers(16_000, 48_000)))
            }
        else:
            yield {key: np.stack([array[0]] * batch) for key, array in example.items()}


def error_of(got: np.ndarray, want: np.ndarray) -> float:
    """For floats, the largest difference over the largest value. For tokens, the share that differ."""
    if got.shape != want.shape:
        return np.inf
    return float(
        np.mean(got != want) if want.dtype.kind == "i" else np.abs(got - want).max() / np.abs(want).max()
    )


def worst_error(model: Model, cases: list[dict[str, Arrays]]) -> float:
    answers = [(model(case["input"]), case["output"]) for case in cases]
    return float(np.max([error_of(got[key], want[key]) for got, want in answers for key in want]))
