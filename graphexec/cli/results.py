"""From a step's results to the terminal, or to a file."""

from __future__ import annotations

import base64
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from rich.text import Text

from graphexec.cli.terminal import show
from graphexec.errors import InvalidArgumentError
from graphexec.graph import dtypes
from graphexec.graph.files import write_atomically
from graphexec.graph.tensors import Array

SUFFIXES = (".npy", ".npz", ".json")


def flattened(results: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Yield each array. The parts of a sparse or ragged result are named as in "ids/values"."""
    for key, value in results.items():
        if isinstance(value, tuple):
            yield from flattened(
                dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True)), f"{prefix}{key}/"
            )
        elif isinstance(value, np.ndarray | np.generic):
            yield f"{prefix}{key}", np.asarray(value)
        else:
            raise InvalidArgumentError(f"{key!r} is a {type(value).__name__}, which has no value to show")


def display(arrays: Mapping[str, Array]) -> None:
    for name, array in arrays.items():
        text = np.array2string(array, separator=", ")
        gap = "\n" if "\n" in text else " "
        show(Text.assemble((name, "bold"), " ", (dtypes.describe(array), "dim"), " =", gap, text))


def write(arrays: Mapping[str, Array], path: Path) -> None:
    if path.suffix == ".json":
        content = to_json(arrays).encode()
    elif path.suffix == ".npz":
        content = _to_npz(arrays)
    elif len(arrays) == 1:
        content = _to_npy(*arrays.values())
    else:
        raise InvalidArgumentError(f"a .npy file holds one array, but there are {len(arrays)}; use .npz")
    write_atomically(path.resolve(), [content])


def to_json(arrays: Mapping[str, Array]) -> str:
    return json.dumps({name: _portable(array).tolist() for name, array in arrays.items()}, default=_jsonable)


def _jsonable(value: bytes | complex) -> Any:
    if isinstance(value, complex):
        return [value.real, value.imag]
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


def _portable(array: Array) -> Array:
    """Widen the types that NumPy alone does not know, such as bfloat16."""
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)


def _to_npy(array: Array) -> bytes:
    if array.dtype == dtypes.STRING and any(text.endswith(b"\0") for text in array.flat):
        raise InvalidArgumentError("NumPy's files would drop a string's trailing NULs; use .json")
    np.save(file := io.BytesIO(), array.astype(bytes) if array.dtype == dtypes.STRING else _portable(array))
    return file.getvalue()


def _to_npz(arrays: Mapping[str, Array]) -> bytes:
    """np.savez takes names as keywords, and so could not take an output called "file"."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            if name.startswith("/") or ".." in name.split("/"):
                raise InvalidArgumentError(f"{name!r} is not a safe name in an archive; use .json")
            archive.writestr(f"{name}.npy", _to_npy(array))
    return file.getvalue()
