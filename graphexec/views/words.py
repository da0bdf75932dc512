"""Short descriptions of values and attrs."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphexec.errors import OpError
from graphexec.graph import dtypes
from graphexec.graph.attrs import FunctionRef, PythonValue
from graphexec.graph.function import Function
from graphexec.graph.node import Node
from graphexec.graph.shapes import PartialShape

TIMES = "\N{MULTIPLICATION SIGN}"
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120


def value(item: Any, most: int = 8) -> str:
    """Show a tensor of up to `most` elements itself, and a larger one as its dtype and shape."""
    if isinstance(item, np.ndarray | np.generic):
        return value(item.tolist(), most) if 0 < item.size <= most else dtypes.describe(item)
    if isinstance(item, list | tuple):
        return f"[{', '.join([*(value(each, most) for each in item[:most]), *['…'] * (len(item) > most)])}]"
    if isinstance(item, np.dtype):
        return dtypes.name_of(item)
    if isinstance(item, FunctionRef | Function):
        return item.name
    if isinstance(item, PythonValue):
        return getattr(item.value, "__qualname__", None) or _SHORT.repr(item.value)
    return f"{item:.4g}" if isinstance(item, float) else _SHORT.repr(item)


def sizes(shape: PartialShape) -> str:
    """Write a shape for an edge. A scalar's, like an unknown one, is left out."""
    joined = TIMES.join("?" if size is None else str(size) for size in shape or ())
    return f"[{joined}]" if shape and len(shape) == 1 else joined


def parameters(count: int) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= max(10_000, size * 0.9995):
            return f"{count / size:.3g}{unit} params"
    return f"{count:,} param{'s' * (count != 1)}" * bool(count)


def joined(*facts: str) -> str:
    return " · ".join(filter(None, facts))


def common_start(names: Iterable[str]) -> str:
    return os.path.commonprefix(list(names))  # noqa: RUF071  (They are no paths.)


def attr(node: Node, name: str, most: int = 8) -> str:
    """A graph with a damaged attr can still be looked at."""
    try:
        return value(node.attrs[name], most)
    except (OpError, KeyError) as error:
        return f"(unreadable: {error})"
