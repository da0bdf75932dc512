"""Ops on strings of bytes."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from functools import lru_cache
from itertools import repeat
from operator import itemgetter

import numpy as np

from graphexec.arrays.primitives import Shape, Tensor, check_indices, zeros
from graphexec.errors import InvalidArgumentError, OutOfRangeError, UnimplementedError
from graphexec.framework.registry import kernel
from graphexec.graph import shapes
from graphexec.graph.attrs import as_bytes
from graphexec.graph.dtypes import STRING
from graphexec.kernels.elements import check_text_size, elements, map_elements, polled, text_size
from graphexec.kernels.rules import check_broadcast, check_same_shape, labelled_rows, scalar

_INT32 = np.dtype(np.int32)
_UTF8_TRAIL_BYTES = bytes(range(0x80, 0xC0))
_UTF8_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


def join_columns(glue: bytes, columns: list[Tensor]) -> Tensor:
    """Join the strings at each position of tensors that have one shape. A scalar joins at every position."""
    if not (shape := max([x.shape for x in columns])):
        texts = [x.item() for x in columns]
        check_text_size(sum(map(len, texts)) + len(glue) * len(texts))
        return np.array(glue.join(texts), object)
    count = math.prod(shape)
    check_text_size(sum([(text_size(x) + len(glue) * x.size) * (1 if x.ndim else count) for x in columns]))
    parts = [elements(x) if x.ndim else repeat(x.item(), count) for x in columns]
    return np.fromiter(map(glue.join, zip(*parts, strict=True)), object, count).reshape(shape)


@kernel("StringJoin")
def string_join(inputs: list[Tensor], *, separator: str) -> Tensor:
    if not inputs:
        return np.array(b"", object)
    check_same_shape(*[x for x in inputs if x.ndim])
    return join_columns(as_bytes(separator), inputs)


@kernel("ReduceJoin")
def reduce_join(strings: Tensor, axes: Tensor, *, keep_dims: bool, separator: str) -> Tensor:
    order, shape = _joining(strings.shape, tuple(axes.ravel().tolist()), keep_dims)
    if not strings.size:
        return zeros(shape, STRING)
    glue, count = as_bytes(separator), math.prod(shape)
    check_text_size(text_size(strings) + len(glue) * strings.size)
    rows = strings.transpose(order).reshape(count, -1).tolist()
    return np.fromiter(map(glue.join, polled(rows)), object, count).reshape(shape)


@lru_cache(256)
def _joining(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> tuple[Shape, Shape]:
    """Return the order to put the axes in, and the result's shape. The axis named first is joined first."""
    rank, joined = len(shape), []
    for axis in axes:
        if not -rank <= axis < rank:
            raise OutOfRangeError(f"string{shapes.describe(shape)} has no axis {axis}")
        if axis % rank in joined:
            raise InvalidArgumentError(f"the axis {axis} is named twice")
        joined.append(axis % rank)
    kept = [axis for axis in range(rank) if axis not in joined]
    sizes = [1 if axis in joined else size for axis, size in enumerate(shape) if keep_dims or axis in kept]
    return (*kept, *joined[::-1]), tuple(sizes)


@kernel("UnsortedSegmentJoin")
def unsorted_segment_join(strings: Tensor, ids: Tensor, num_segments: Tensor, *, separator: str) -> Tensor:
    rows, ids = labelled_rows(strings, ids, "the segment ids")
    glue, width = as_bytes(separator), math.prod(rows.shape[1:])
    result = zeros((scalar(num_segments, "num_segments"), *rows.shape[1:]), STRING)
    check_indices(ids, len(result))
    check_text_size(text_size(rows) + len(glue) * rows.size)
    targets = ids if width == 1 else ids.astype(np.intp)[:, None] * width + np.arange(width)
    segments = defaultdict(list)
    for target, text in zip(elements(targets), elements(rows), strict=True):
        if text or target in segments:  # No separator follows the empty strings that a segment starts with.
            segments[target].append(text)
    result.put(list(segments), np.fromiter(map(glue.join, segments.values()), object, len(segments)))
    return result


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
    if unit == "BYTE" and not position.ndim and strings.size:  # One slice serves for every string.
        start, count = position.item(), length.item()
        if start == 0 or abs(start) <= min(map(len, elements(strings))):
            end = None if count < 0 or start < 0 <= start + count else start + count
            return map_elements(itemgetter(slice(start, end)), strings)
    check_broadcast((position, strings))
    arguments = np.broadcast_arrays(strings, position, length)
    if position.ndim and position.shape != strings.shape and arguments[0].ndim > 2:
        raise UnimplementedError(f"Substr broadcasts up to rank 2, not to rank {arguments[0].ndim}")
    if arguments[0].size > strings.size:
        check_text_size(text_size(arguments[0]))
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
