"""Ops on strings of bytes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, cast

import numpy as np

from graphexec.errors import InvalidArgumentError, OutOfRangeError, UnimplementedError
from graphexec.framework.current import poll
from graphexec.framework.primitives import Tensor, check_indices
from graphexec.framework.registry import kernel
from graphexec.graph.attrs import as_bytes
from graphexec.graph.dtypes import STRING, DType, describe
from graphexec.kernels.partitions import INT64, cut, splits_of, stable_order
from graphexec.kernels.rules import check_broadcast, check_same_shape, scalar
from graphexec.limits import check_size

_BYTE = np.dtype(np.uint8)
_ELEMENTS_BETWEEN_POLLS = 4096
_INT32 = np.dtype(np.int32)
_UTF8_TRAIL_BYTES = bytes(range(0x80, 0xC0))
_UTF8_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


def elements(x: Tensor) -> Iterable[Any]:
    """Return a tensor's elements as Python values. A long pass over them can be cancelled."""
    if x.size <= _ELEMENTS_BETWEEN_POLLS:
        return cast("list[Any]", x.ravel().tolist())
    return chain.from_iterable(_batches(x.ravel()))


def _batches(flat: Tensor) -> Iterator[list[Any]]:
    for start in range(0, len(flat), _ELEMENTS_BETWEEN_POLLS):
        poll()
        yield flat[start : start + _ELEMENTS_BETWEEN_POLLS].tolist()


def map_elements(function: Callable[..., Any], *tensors: Tensor, dtype: DType = STRING) -> Tensor:
    """Call a function on the Python values at each position of tensors that have one shape."""
    results = map(function, *map(elements, tensors))
    return np.fromiter(results, dtype, tensors[0].size).reshape(tensors[0].shape)


def check_text_size(length: int) -> None:
    """Refuse to make strings whose bytes together pass the memory limit."""
    check_size([length], _BYTE)


def join_columns(glue: bytes, columns: list[Tensor]) -> Tensor:
    """Join the strings at each position of tensors that have one shape."""
    check_text_size(sum(sum(map(len, elements(x))) + len(glue) * x.size for x in columns))
    joined = map(glue.join, zip(*map(elements, columns), strict=True))
    return np.fromiter(joined, object, columns[0].size).reshape(columns[0].shape)


def _join_rows(glue: bytes, strings: Tensor, splits: Tensor) -> Tensor:
    pieces = strings.ravel().tolist()
    check_text_size(sum(map(len, pieces)) + len(glue) * len(pieces))
    return np.fromiter(map(glue.join, cut(pieces, splits)), object, len(splits) - 1)


@kernel("StringJoin")
def string_join(inputs: list[Tensor], *, separator: str) -> Tensor:
    """A scalar joins every element of the others, which must have one shape."""
    if not inputs:
        return np.array(b"", object)
    check_same_shape(*(x for x in inputs if x.ndim))
    return join_columns(as_bytes(separator), list(np.broadcast_arrays(*inputs)))


@kernel("ReduceJoin")
def reduce_join(strings: Tensor, axes: Tensor, *, keep_dims: bool, separator: str) -> Tensor:
    """The axis named first is joined first."""
    joined = []
    for axis in axes.ravel().tolist():
        if not -strings.ndim <= axis < strings.ndim:
            raise OutOfRangeError(f"{describe(strings)} has no axis {axis}")
        if axis % strings.ndim in joined:
            raise InvalidArgumentError(f"the axis {axis} is named twice")
        joined.append(axis % strings.ndim)
    kept = [axis for axis in range(strings.ndim) if axis not in joined]
    shape = [strings.shape[axis] for axis in kept]
    check_size(shape, STRING)
    splits = np.arange(math.prod(shape) + 1) * math.prod(strings.shape[axis] for axis in joined)
    result = _join_rows(as_bytes(separator), strings.transpose(kept + joined[::-1]), splits).reshape(shape)
    return np.expand_dims(result, joined) if keep_dims else result


@kernel("UnsortedSegmentJoin")
def unsorted_segment_join(strings: Tensor, ids: Tensor, num_segments: Tensor, *, separator: str) -> Tensor:
    if strings.shape[: ids.ndim] != ids.shape:
        raise InvalidArgumentError(
            f"the shape of {describe(strings)} must start with that of {describe(ids)}"
        )
    shape = (scalar(num_segments, "num_segments"), *strings.shape[ids.ndim :])
    check_size(shape, STRING)
    check_indices(ids, shape[0])
    width = math.prod(shape[1:])
    targets = (ids.astype(INT64).reshape(-1, 1) * width + np.arange(width)).ravel()
    order = stable_order(targets, math.prod(shape))
    pieces, targets = strings.ravel()[order], targets[order]
    # No separator follows the empty strings that a segment starts with.
    has_started = np.maximum.accumulate(np.where(pieces.astype(bool), targets, -1)) == targets
    splits = splits_of(np.bincount(targets[has_started], minlength=math.prod(shape)))
    return _join_rows(as_bytes(separator), pieces[has_started], splits).reshape(shape)


def _change_case(strings: Tensor, encoding: str, method: str) -> Tensor:
    if not encoding:
        return map_elements(getattr(bytes, method), strings)
    if encoding != "utf-8":
        raise InvalidArgumentError(f"encoding must be '' or 'utf-8', but is {encoding!r}")
    change = getattr(str, method)
    # TensorFlow reads the text as a C string, so it ends at a NUL.
    return map_elements(
        lambda text: change(text.partition(b"\0")[0].decode(errors="replace")).encode(), strings
    )


@kernel("StringLower")
def string_lower(strings: Tensor, *, encoding: str) -> Tensor:
    return _change_case(strings, encoding, "lower")


@kernel("StringUpper")
def string_upper(strings: Tensor, *, encoding: str) -> Tensor:
    return _change_case(strings, encoding, "upper")


@kernel("StringStrip")
def string_strip(strings: Tensor) -> Tensor:
    return map_elements(bytes.strip, strings)


@kernel("StringLength")
def string_length(strings: Tensor, *, unit: str) -> Tensor:
    if unit == "BYTE":
        return map_elements(len, strings, dtype=_INT32)
    return map_elements(lambda text: len(text.translate(None, _UTF8_TRAIL_BYTES)), strings, dtype=_INT32)


@kernel("Substr")
def substr(strings: Tensor, position: Tensor, length: Tensor, *, unit: str) -> Tensor:
    check_same_shape(position, length)
    check_broadcast((position, strings))
    arguments = np.broadcast_arrays(strings, position, length)
    if position.ndim and position.shape != strings.shape and arguments[0].ndim > 2:
        raise UnimplementedError(f"Substr broadcasts up to rank 2, not to rank {arguments[0].ndim}")
    if arguments[0].size > strings.size:
        check_text_size(sum(map(len, elements(arguments[0]))))
    return map_elements(_some_bytes if unit == "BYTE" else _some_characters, *arguments)


def _start(position: int, size: int) -> int:
    if not -size <= position <= size:
        raise InvalidArgumentError(f"the position {position} is outside a string of length {size}")
    return position + size if position < 0 else position


def _some_bytes(text: bytes, position: int, length: int) -> bytes:
    start = _start(position, len(text))
    return text[start:] if length < 0 else text[start : start + length]


def _some_characters(text: bytes, position: int, length: int) -> bytes:
    """A negative length takes nothing here, though in bytes it takes the rest."""
    if position < 0 and length < 0:
        raise InvalidArgumentError(f"the position {position} and the length {length} cannot both be negative")
    characters = _UTF8_CHARACTER.findall(text)
    start = _start(position, len(characters))
    return b"".join(characters[start : start + max(length, 0)])
