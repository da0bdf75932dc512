"""Tensors as text, in TensorFlow's two styles. A negative limit shows every element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphexec.framework.current import poll

_ESCAPES = {
    ord("\n"): "\\n",
    ord("\r"): "\\r",
    ord("\t"): "\\t",
    ord('"'): '\\"',
    ord("'"): "\\'",
    92: "\\\\",
}
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | _ESCAPES


def by_prefix(x: Any, limit: int) -> str:
    """Show the first elements, as in `[1 2][3...]...`."""
    if not _is_tensor(x):
        return _element(x)
    limit = x.size if limit < 0 else min(limit, x.size)
    elements = [_element(item) for item in x.flat[:limit]]
    more = "..." if limit < x.size else ""
    if x.ndim < 2 or not elements:
        return " ".join(elements) + more
    width = x.shape[-1]
    rows = [elements[start : start + width] for start in range(0, limit, width)]
    groups = [f"[{' '.join(row)}{'...' * (len(row) < width)}]" for row in rows]
    for size in reversed(x.shape[1:-1]):
        groups = [f"[{''.join(groups[start : start + size])}]" for start in range(0, len(groups), size)]
    return "".join(groups) + more


def by_edges(x: Any, limit: int) -> str:
    """Show the elements at both ends of each axis, as in `[0 1 ... 8 9]`."""
    if not _is_tensor(x):
        return _element(x)
    limit = x.size if limit < 0 else min(limit, x.size)
    if x.dtype.kind == "c":  # TensorFlow shows only that they are there.
        return f"[{' '.join('?' * limit)}{'...' * (limit < x.size)}]"
    return _edges(x if x.ndim else x[()], limit, 1)


def _edges(x: Any, limit: int, indent: int) -> str:
    if not isinstance(x, np.ndarray):
        return f'"{_element(x)}"' if isinstance(x, bytes) else _element(x)
    poll()
    gap = " " if x.ndim == 1 else "\n" * (x.ndim - 1) + " " * indent
    if len(x) <= 2 * limit:
        return f"[{gap.join(_edges(row, limit, indent + 1) for row in x)}]"
    head, tail = (
        [_edges(row, limit, indent + 1) for row in rows] for rows in (x[:limit], x[len(x) - limit :])
    )
    return f"[{gap.join([gap.join(head), '...', *tail])}]"


def _is_tensor(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic)


def _element(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape").translate(_ESCAPES)
    if not isinstance(item, np.generic):
        return f"<{type(item).__name__}>"
    if item.dtype.kind in "biu":
        return str(int(item))
    if item.dtype.kind == "c":
        return f"({item.real:g},{item.imag:g})"
    return _number(item)


def _number(item: Any) -> str:
    """Use few digits if they read back as the same number, and otherwise enough."""
    few, enough = (15, 17) if item.dtype == np.float64 else (6, 9)
    number = float(item)
    text = f"{number:.{few}g}"
    read_back = float(text) if item.dtype == np.float64 else float(np.float32(text))
    return text if math.isnan(number) or read_back == number else f"{number:.{enough}g}"
