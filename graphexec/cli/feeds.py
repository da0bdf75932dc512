"""From the command line's inputs to the values of a step's feeds."""

from __future__ import annotations

import ast
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from os.path import expanduser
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
    return {
        name: _encode_examples(value) if spec_of(name).dtype == dtypes.STRING else value
        for name, value in _each_once(pairs).items()
    }


def _assignments(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    for assignment in texts:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InvalidArgumentError(f"a feed looks like x=VALUE or x=FILE.npy, not {assignment!r}")
        yield name, text


def _parse_value(text: str, name: str, spec: Spec) -> Any:
    """Read a .npy or .json file, or a JSON or Python literal. A string needs no quotes."""
    if text.lower().endswith((".npy", ".json")):
        return _read(text)
    if spec.dtype == dtypes.STRING and not text.startswith(("[", '"', "'")):
        return text.encode(errors="surrogateescape")
    for parse in (_from_json, _from_python, float):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text)
    sample = '["a", "b"]' if spec.dtype == dtypes.STRING else "1.5 or [1, 2]"
    raise InvalidArgumentError(
        f"cannot read {text!r} as {spec} for {name!r}: give a value such as {sample}, or a .npy or .json file"
    )


def _from_json(text: str | bytes) -> Any:
    return json.loads(text, object_pairs_hook=_each_once)


def _each_once(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in pairs:
        if name in named:
            raise InvalidArgumentError(f"{name!r} is fed twice")
        named[name] = value
    return named


def _from_python(text: str) -> Any:
    """The brackets keep "1,000" and "2,5" from being read as pairs."""
    [value] = ast.literal_eval(_NonFinite().visit(ast.parse(f"[{text}]", mode="eval")))
    return value


class _NonFinite(ast.NodeTransformer):
    """Takes nan and inf as results show them."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(float(node.id))


def _file_as_string(path: str, spec: Spec) -> Any:
    with reporting("read", path):
        return np.array(Path(expanduser(path)).read_bytes(), object).reshape([1] * len(spec.shape or ()))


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
    is_json = not path.lower().endswith((".npy", ".npz"))
    try:
        with reporting("read", path), open(expanduser(path), "rb") as file:
            if is_json:
                return _from_json(file.read())
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        kind = f"JSON file: {error}" if is_json else f"{path[-4:]} file of numbers or strings"
        raise DataLossError(f"{path!r} is not a readable {kind}") from None
