"""Finding, counting and ordering on tracers, from running sums and scattered writes.

Short rows are ordered by comparing every pair of elements, which vectorises. Long ones are merged.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphexec.arrays.indexing import bisected, scattered
from graphexec.arrays.primitives import (
    State,
    Tensor,
    UntraceableError,
    arange,
    extreme,
    full,
    loop,
    pad,
    require,
    take,
    zeros,
)
from graphexec.native.ir.sizes import most, same, usual
from graphexec.native.ir.types import INT64
from graphexec.native.trace.numpy_functions import positions, row_starts
from graphexec.native.trace.tracer import FUNCTIONS, Tracer, current_trace

_LONGEST_ORDERED, _LONGEST_SCANNED = 256, 32
_LARGEST_BLOCK = 64


def count_nonzero(x: Tracer, axis: Any = None) -> Tensor:
    return x.astype(bool).sum(axis)


def flatnonzero(x: Tracer) -> Tensor:
    found = x.ravel().astype(bool)
    # Each index goes to the slot of the next nonzero. That one's own index is written last, and stays.
    places = scattered(zeros([x.size + 1], INT64), found.cumsum() - found, arange(x.size))
    return places[: current_trace().measure_lazily(count_nonzero(found), x.size)]


def nonzero(x: Tracer) -> tuple[Tensor, ...]:
    flat = flatnonzero(x)
    inner = [flat // math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim - 1)] + [flat]
    return tuple(each % x.shape[axis] if axis else each for axis, each in enumerate(inner))


def bincount(x: Tracer, minlength: int = 0) -> Tensor:
    """A value of `minlength` or more fails its guard, and NumPy takes over."""
    length = current_trace().measure(x.max(initial=-1) + 1) if same(minlength, 0) else minlength
    return scattered(zeros([length], INT64), x, np.int64(1), np.add)


def repeated(x: Tensor, counts: Tensor) -> Tensor:
    require(counts >= 0, lambda: "a count is negative")
    total = current_trace().measure(counts.sum(dtype=INT64))
    ends = scattered(zeros([total + 1], INT64), counts.cumsum(dtype=INT64), np.int64(1), np.add)
    return take(x, ends.cumsum()[:total])


def searchsorted(ordered: Tensor, x: Tensor, side: str = "left") -> Tensor:
    def goes_after(elements: Tensor, x: Tensor) -> Tensor:
        return ~_is_before(x, elements) if side == "right" else _is_before(elements, x)

    if most(ordered.shape[0]) <= _LONGEST_SCANNED:
        return goes_after(ordered, x[..., None]).sum(-1)
    return bisected(ordered, zeros(x.shape, INT64), len(ordered), lambda elements: goes_after(elements, x))


def _is_before(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's order, in which NaN comes last."""
    return (a < b) | ((b != b) & (a == a))


def argsort(x: Tensor, axis: int = -1, kind: Any = None) -> Tensor:
    """It is always stable."""
    x = np.moveaxis(x, axis, -1)
    if x.shape[-1] > _LONGEST_ORDERED:
        return np.moveaxis(_merge_sort(x), -1, axis)
    own, others, places = x[..., :, None], x[..., None, :], positions(x, -1)
    is_ahead = np.where(
        places[..., None, :] < places[..., :, None], ~_is_before(own, others), _is_before(others, own)
    )
    ranks = row_starts(x) + is_ahead.sum(-1, np.int32)
    order = scattered(zeros([x.size], INT64), ranks, full(x.shape, places.astype(INT64)))
    return np.moveaxis(order.reshape(x.shape), -1, axis)


def _merge_sort(x: Tensor) -> Tensor:
    """Each round merges neighbouring runs. An element finds its new place by bisecting the other run."""
    length, starts, own = x.shape[-1], row_starts(x), arange(x.shape[-1])

    def merge(run: Tensor, keys: Tensor, order: Tensor) -> State:
        mine = keys.reshape(x.shape)
        is_second, first = own & run != 0, own & -2 * run
        other = np.where(is_second, first, first + run)
        count = np.minimum(run, length - other)

        def bisect(step: Tensor, ahead: Tensor) -> State:
            probe = take(keys, starts + np.minimum(other + ahead + step - 1, length - 1))
            is_ahead = np.where(is_second, ~_is_before(mine, probe), _is_before(probe, mine))
            return step >> 1, ahead + step * (is_ahead & (ahead + step <= count))

        _, ahead = loop(lambda step, _: step > 0, bisect, (run, zeros(x.shape, INT64)))
        places = (starts + first + (own & run - 1) + ahead).reshape(x.size)
        return 2 * run, scattered(keys, places, keys), scattered(order, places, order)

    state = np.int64(1), x.reshape(x.size), full(x.shape, own).reshape(x.size)
    return loop(lambda run, *_: run < length, merge, state)[2].reshape(x.shape)


def largest(keys: Tensor, count: int) -> Tensor:
    """In a long row, the largest few lie in the blocks whose own largest are. Only those need be sorted."""
    rows, length = keys.shape
    if count == 1:
        return keys.argmax(1)[:, None]
    size = min(usual(length) // max(4 * usual(count), 1), _LARGEST_BLOCK)
    if most(length) <= _LONGEST_ORDERED or size < 2 or not 0 < count * size <= length:
        return length - 1 - argsort(keys[:, ::-1])[:, ::-1][:, :count]
    size, lowest = 1 << size.bit_length() - 1, keys.dtype.type(extreme(keys.dtype, high=False))
    padded = pad(keys, [(0, 0), (0, -length % size)], lowest)
    blocks = np.sort(largest(padded.reshape(rows, padded.shape[1] // size, size).max(-1), count))
    places = (blocks[..., None] * size + arange(size)).reshape(rows, count * size)
    return np.take_along_axis(places, largest(np.take_along_axis(padded, places, 1), count), 1)


def first_equal(x: Tracer) -> Tensor:
    if x.shape[0] > _LONGEST_ORDERED:
        raise UntraceableError(f"machine code matches at most {_LONGEST_ORDERED} elements")
    places = positions(x, 0)
    return (
        np.where(x[:, None] == x, places, places[:, None])
        .min(1, initial=np.iinfo(places.dtype).max)
        .astype(INT64)
    )


FUNCTIONS |= {
    np.argsort: argsort,
    np.argwhere: lambda x: np.stack(nonzero(x), 1),
    np.bincount: bincount,
    np.count_nonzero: count_nonzero,
    np.flatnonzero: flatnonzero,
    np.nonzero: nonzero,
    np.searchsorted: searchsorted,
    np.sort: lambda x, axis=-1, kind=None: np.take_along_axis(x, argsort(x, axis), axis),
}
