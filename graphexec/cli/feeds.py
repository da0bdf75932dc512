"""From the command line's inputs to the values of a step's feeds."""

from __future__ import annotations

import ast
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphexec.errors import DataLossError, InvalidArgumentError
from graphexec.formats.example import example
from graphexec.graph import dtypes
from graphexec.graph.files import reporting
from graphexec.graph.specs import Spec


def gather(
    spec_of: Callable[[str], Spec], inputs: Path | None, literals: Iterable[str], files: Iterable[str]
) -> dict[str, Any]:
    """Return the values from a file of several, from NAME=VALUE, and from NAME=FILE to take as bytes."""
    pairs = [] if inputs is None else list(_read_named(inputs).items())
    pairs += [(name, _parse_value(text, name, spec_of(name))) for name, text in _assignments(literals)]
    pairs += [(name, _file_as_string(path, spec_of(name))) for name, path in _assignments(files)]
    feeds: dict[str, Any] = {}
    for name, value in pairs:
        if name in feeds:
            raise InvalidArgumentError(f"{name!r} is fed twice")
        feeds[name] = _encode_examples(value) if spec_of(name).dtype == dtypes.STRING else value
    return feeds


def _assignments(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    for assignment in texts:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InvalidArgumentError(f"a feed looks like x=VALUE or x=FILE.npy, not {assignment!r}")
        yield name, text


def _parse_value(text: str, name: str, spec: Spec) -> Any:
    """Read a .npy or .json file, or a JSON or Python literal. A string needs no quotes."""
    if text.endswith((".npy", ".json")):
        return _read(text)
    if spec.dtype == dtypes.STRING and not text.startswith(("[", '"', "'")):
        return text.encode(errors="surrogateescape")
    for parse in (json.loads, ast.literal_eval, float):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text)
    raise InvalidArgumentError(
        f"cannot read {text!r} as {spec} for {name!r}: give a value such as [1, 2], or a .npy file"
    )


def _file_as_string(path: str, spec: Spec) -> Any:
    with reporting("read", path):
        return np.array(Path(path).read_bytes(), object).reshape([1] * len(spec.shape or ()))


def _encode_examples(value: Any) -> Any:
    """Where a string is wanted, a JSON object stands for the tf.Example of those features."""
    if isinstance(value, list):
        return list(map(_encode_examples, value))
    return example(value) if isinstance(value, dict) else value


def _read_named(path: Path) -> dict[str, Any]:
    if not isinstance(values := _read(str(path)), dict):
        raise InvalidArgumentError(f"{str(path)!r} names no inputs: use a .npz file, or a JSON object")
    return values


def _read(path: str) -> Any:
    is_json = not path.endswith((".npy", ".npz"))
    try:
        with reporting("read", path), open(path, "rb") as file:
            if is_json:
                return json.load(file)
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        kind = f"JSON file: {error}" if is_json else f"{path[-4:]} file of numbers or strings"
        raise DataLossError(f"{path!r} is not a readable {kind}") from None
