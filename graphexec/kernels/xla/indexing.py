"""Gather and scatter, which read and write a window of a tensor at each of a batch of start indices.

Both merge the axes that are indexed into one, so that the work is a `take` or a `scattered` of whole rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from graphexec.arrays.indexing import earlier_repeats, rounds, scattered
from graphexec.arrays.primitives import (
    Shape,
    Tensor,
    arange,
    full,
    is_one,
    is_static,
    pad,
    part,
    take,
    tensor_of,
)
from graphexec.errors import InvalidArgumentError
from graphexec.graph.dtypes import describe
from graphexec.graph.shapes import Axes
from graphexec.kernels.rules import check_same_shape, distinct_axes, vector
from graphexec.kernels.xla.computations import Computation

_INDEX = np.dtype(np.int64)


def _starts(
    indices: Tensor, vector_axis: int, indexed: Axes, batching: Axes, index_batching: Axes
) -> tuple[Shape, dict[int, Tensor]]:
    """Return the batch's shape, and where its windows start along each axis that does not start at 0."""
    vectors = indices[..., None] if vector_axis == indices.ndim else np.moveaxis(indices, vector_axis, -1)
    if vectors.shape[-1] != len(indexed) or vectors.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{describe(indices)} must hold {len(indexed)} integers for each window")
    if vectors.dtype == np.uint64:
        vectors = np.minimum(vectors, np.iinfo(_INDEX).max)
    batch = vectors.shape[:-1]
    starts = {axis: vectors[..., at].astype(_INDEX) for at, axis in enumerate(indexed)}
    for axis, own in zip(batching, index_batching, strict=True):
        at = own - (own > vector_axis)
        starts[axis] = arange(batch[at]).reshape([batch[at], *[1] * (len(batch) - at - 1)])
    return batch, starts


def _clamped(start: Tensor, room: int) -> Tensor:
    return np.minimum(np.maximum(start, 0), tensor_of(room, _INDEX))


def _rows(
    shape: Shape, axes: Axes, batch: Shape, starts: Mapping[int, Tensor], window: Mapping[int, int]
) -> Tensor:
    """Return [*batch, *window]: the row of each element, once `axes` are merged. The windows must fit."""
    spanned = [axis for axis in axes if axis in window]
    rows, stride = np.int64(0), 1
    for axis in reversed(axes):
        if axis in starts:
            start = starts[axis].reshape((*starts[axis].shape, *[1] * len(spanned)))
            rows = rows + start * tensor_of(stride, _INDEX)
        if axis in window:
            offsets = arange(window[axis]) * tensor_of(stride, _INDEX)
            rows = rows + offsets.reshape([window[axis], *[1] * len(spanned[spanned.index(axis) + 1 :])])
        stride *= shape[axis]
    return full((*batch, *(window[axis] for axis in spanned)), rows)


def _check_window(x: Tensor, sizes: Sequence[int], dropped: Axes) -> None:
    fits = len(sizes) == x.ndim and all(
        axis in dropped or 0 <= size <= x.shape[axis] for axis, size in enumerate(sizes)
    )
    if not fits:
        raise InvalidArgumentError(f"a window of shape {list(sizes)} does not fit in {describe(x)}")


def gather(
    x: Tensor,
    indices: Tensor,
    slice_sizes: Tensor,
    *,
    offset_dims: Axes,
    collapsed_slice_dims: Axes,
    start_index_map: Axes,
    index_vector_dim: int,
    operand_batching_dims: Axes = (),
    start_indices_batching_dims: Axes = (),
) -> Tensor:
    """A window that would reach past an edge is moved inside."""
    sizes = vector(slice_sizes, "the slice sizes")
    dropped = distinct_axes([*collapsed_slice_dims, *operand_batching_dims], x.ndim)
    _check_window(x, sizes, dropped)
    window = {axis: size for axis, size in enumerate(sizes) if axis not in dropped}
    indexed = distinct_axes(start_index_map, x.ndim)
    batch, starts = _starts(
        indices, index_vector_dim, indexed, operand_batching_dims, start_indices_batching_dims
    )
    starts |= {axis: _clamped(starts[axis], x.shape[axis] - window.get(axis, 1)) for axis in indexed}
    axes = sorted({*starts, *dropped})
    x = part(x, tuple(slice(None if axis in axes else sizes[axis]) for axis in range(x.ndim)))
    before = list(range(min(axes, default=0)))
    after = [axis for axis in range(len(before), x.ndim) if axis not in axes]
    merged = (
        *x.shape[: len(before)],
        math.prod(x.shape[axis] for axis in axes),
        *(window[at] for at in after),
    )
    table = x.transpose([*before, *axes, *after]).reshape(merged)
    taken = take(table, _rows(x.shape, axes, batch, starts, window), len(before))
    # The batch's axes are labelled with negative numbers.
    found = [*before, *range(-len(batch), 0), *(axis for axis in axes if axis in window), *after]
    wanted = list(range(-len(batch), 0))
    for place, axis in zip(offset_dims, window, strict=True):
        wanted.insert(place, axis)
    return taken.transpose([found.index(label) for label in wanted])


def scatter(
    inputs: Sequence[Tensor],
    indices: Tensor,
    updates: Sequence[Tensor],
    *,
    update_computation: Computation,
    update_window_dims: Axes,
    inserted_window_dims: Axes,
    scatter_dims_to_operand_dims: Axes,
    index_vector_dim: int,
    input_batching_dims: Axes = (),
    scatter_indices_batching_dims: Axes = (),
) -> list[Tensor]:
    """A window that would reach past an edge is left out."""
    check_same_shape(*inputs)
    check_same_shape(*updates)
    update_computation.check([*inputs, *updates], [x.dtype for x in inputs])
    x, spanning = inputs[0], distinct_axes(update_window_dims, updates[0].ndim)
    dropped = distinct_axes([*inserted_window_dims, *input_batching_dims], x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in dropped]
    window = {axis: updates[0].shape[at] for axis, at in zip(kept, spanning, strict=True)}
    _check_window(x, [window.get(axis, 1) for axis in range(x.ndim)], dropped)
    indexed = distinct_axes(scatter_dims_to_operand_dims, x.ndim)
    batch, starts = _starts(
        indices, index_vector_dim, indexed, input_batching_dims, scatter_indices_batching_dims
    )
    order = [axis for axis in range(updates[0].ndim) if axis not in spanning] + spanning
    updates = [each.transpose(order) for each in updates]
    if updates[0].shape != (*batch, *window.values()):
        raise InvalidArgumentError(f"the updates do not hold a window for each of {describe(indices)}")
    if not (x.size and updates[0].size):
        return list(inputs)
    inside: Tensor = np.True_
    for axis in indexed:
        start, starts[axis] = starts[axis], _clamped(starts[axis], x.shape[axis] - window.get(axis, 1))
        inside = inside & (start == starts[axis])
    # Merging every axis up to the last that is indexed spares a transpose.
    partial = [axis for axis, size in window.items() if size != x.shape[axis]]
    depth = 1 + max([*starts, *dropped, *partial], default=-1)
    rows = _rows(x.shape, range(depth), batch, starts, window)
    tables = [each.reshape((math.prod(x.shape[:depth]), *x.shape[depth:])) for each in inputs]
    if all(map(is_one, batch)):
        tables = _update_once(tables, rows, updates, inside.reshape(()), update_computation)
    else:
        inside = inside.reshape((*inside.shape, *[1] * (rows.ndim - len(batch))))
        tables = update_rows(tables, rows, updates, inside, update_computation)
    return [each.reshape(x.shape) for each in tables]


def _update_once(
    tables: Sequence[Tensor], rows: Tensor, updates: Sequence[Tensor], is_wanted: Tensor, combine: Computation
) -> list[Tensor]:
    """A single window writes no row twice, and a compiled loop can write it in place."""
    old = [take(table, rows) for table in tables]
    new = combine(*old, *updates)
    return [
        scattered(table, rows, np.where(is_wanted, a, b))
        for table, a, b in zip(tables, new, old, strict=True)
    ]


def update_rows(
    tables: Sequence[Tensor], rows: Tensor, updates: Sequence[Tensor], is_wanted: Tensor, combine: Computation
) -> list[Tensor]:
    """Combine the updates with their rows in turn. Those that are not wanted go to a spare row."""
    count = tables[0].shape[0]
    if not (is_static(is_wanted) and is_wanted.all()):
        tables = [pad(table, [(0, 1), *[(0, 0)] * (table.ndim - 1)]) for table in tables]
        rows = np.where(is_wanted, rows, tensor_of(count, _INDEX))
    if combine.ufunc or combine.assigns:
        return [part(scattered(tables[0], rows, updates[0], combine.ufunc), (slice(count),))]
    tables, rows = [np.array(table) for table in tables], np.ravel(rows)
    updates = [each.reshape(len(rows), *tables[0].shape[1:]) for each in updates]
    for chosen in rounds(earlier_repeats(np.asarray(rows), count + 1)):
        new = combine(*(table[rows[chosen]] for table in tables), *(each[chosen] for each in updates))
        for table, values in zip(tables, new, strict=True):
            table[rows[chosen]] = values
    return [table[:count] for table in tables]
