"""Sorting with a comparator, and the largest elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphexec.arrays.indexing import largest
from graphexec.arrays.primitives import Tensor, widened
from graphexec.errors import InvalidArgumentError
from graphexec.graph.dtypes import describe
from graphexec.kernels.rules import check_same_shape, normalize_axis, scalar
from graphexec.kernels.xla.computations import Computation
from graphexec.kernels.xla.elementwise import total_order
from graphexec.system.polling import poll


def sort(inputs: Sequence[Tensor], dimension: Tensor, *, comparator: Computation) -> list[Tensor]:
    """It is always stable."""
    check_same_shape(*inputs)
    comparator.check([x for x in inputs for _ in range(2)], [np.dtype(bool)])
    axis = normalize_axis(scalar(dimension, "the dimension"), inputs[0].ndim)
    rows = [np.moveaxis(x, axis, -1) for x in inputs]
    if comparator.keys:
        order = _order_of_keys(comparator.keys(*(x for x in rows for _ in range(2))), comparator.descending)
    else:
        order = _merged_order([np.asarray(x) for x in rows], comparator)
    return [np.moveaxis(np.take_along_axis(x, order, -1), -1, axis) for x in rows]


def _order_of_keys(keys: Sequence[Tensor], descending: Sequence[bool]) -> Tensor:
    order = None
    for key, descends in reversed(list(zip(map(widened, keys), descending, strict=True))):
        key = key if order is None else np.take_along_axis(key, order, -1)
        if descends:
            step = key.shape[-1] - 1 - np.argsort(key[..., ::-1], kind="stable")[..., ::-1]
        else:
            step = np.argsort(key, kind="stable")
        order = step if order is None else np.take_along_axis(order, step, -1)
    return order


def _merged_order(rows: Sequence[Tensor], is_before: Computation) -> Tensor:
    """Merge sort. In a round, each element of a right run bisects the run to its left, all at once."""
    positions = np.arange(length := rows[0].shape[-1])
    order = np.broadcast_to(positions, rows[0].shape)
    for width in (1 << each for each in range(max(length - 1, 0).bit_length())):
        current, right = [np.take_along_axis(x, order, -1) for x in rows], np.flatnonzero(positions & width)
        found = np.broadcast_to(right - right % (2 * width), (*order.shape[:-1], len(right)))
        for half in (*(width >> each for each in range(1, width.bit_length())), 1):
            poll()
            pairs = ((x[..., right], np.take_along_axis(x, found + (half - 1), -1)) for x in current)
            found = found + half * ~is_before(*(x for pair in pairs for x in pair))[0]
        # Sorting by where each belongs gives a permutation even if the comparator contradicts itself.
        ranks = np.broadcast_to(2 * positions + 1, order.shape).copy()
        ranks[..., right] = 2 * found
        order = np.take_along_axis(order, np.argsort(ranks, kind="stable"), -1)
    return order


def top_k(x: Tensor, count: Tensor, *, axis: int, smallest: bool) -> tuple[Tensor, Tensor]:
    """Unlike TensorFlow's, it orders floats totally."""
    rows = np.moveaxis(x, axis, -1)
    if not 0 <= (k := scalar(count, "k")) <= rows.shape[-1]:
        raise InvalidArgumentError(f"k must be in [0, {rows.shape[-1]}] for {describe(x)}, but is {k}")
    keys = total_order(rows).reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    places = largest(~keys if smallest else keys, k).reshape(*rows.shape[:-1], k)
    values = np.take_along_axis(rows, places, -1)
    return np.moveaxis(values, -1, axis), np.moveaxis(places, -1, axis).astype(np.int32)
