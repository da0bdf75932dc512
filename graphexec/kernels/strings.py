"""Ops on strings of bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphexec.framework.current import poll
from graphexec.framework.primitives import Tensor
from graphexec.framework.registry import kernel
from graphexec.graph.attrs import as_bytes
from graphexec.graph.dtypes import STRING, DType
from graphexec.kernels.rules import check_same_shape
from graphexec.limits import check_size

_BYTE = np.dtype(np.uint8)
_ELEMENTS_BETWEEN_POLLS = 4096


def map_elements(function: Callable[..., Any], *tensors: Tensor, dtype: DType = STRING) -> Tensor:
    """Call a function on the Python values at each position of tensors that have one shape."""
    result = np.empty(tensors[0].size, dtype)
    for start in range(0, len(result), _ELEMENTS_BETWEEN_POLLS):
        poll()
        part = slice(start, start + _ELEMENTS_BETWEEN_POLLS)
        result[part] = np.fromiter(map(function, *(x.flat[part].tolist() for x in tensors)), dtype)
    return result.reshape(tensors[0].shape)


def check_text_size(length: int) -> None:
    """Refuse to make strings whose bytes together pass the memory limit."""
    check_size([length], _BYTE)


@kernel("StringJoin")
def string_join(inputs: list[Tensor], *, separator: str) -> Tensor:
    """A scalar joins every element of the others, which must have one shape."""
    if not inputs:
        return np.array(b"", object)
    check_same_shape(*(x for x in inputs if x.ndim))
    parts, glue = np.broadcast_arrays(*inputs), as_bytes(separator)
    check_text_size(sum(sum(map(len, x.flat)) + len(glue) * x.size for x in parts))
    return map_elements(lambda *pieces: glue.join(pieces), *parts)
