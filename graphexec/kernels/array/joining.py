"""Ops that put tensors together, take them apart, or repeat them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from graphexec.arrays import primitives
from graphexec.arrays.indexing import scattered, stable_order
from graphexec.arrays.primitives import Padding, Tensor, check_indices, full, part, static, take, zeros
from graphexec.errors import InvalidArgumentError
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import describe
from graphexec.kernels.rules import (
    along,
    any_negative,
    check_rank,
    check_same_shape,
    labelled_rows,
    normalize_axis,
    scalar,
    vector,
)
from graphexec.limits import check_size

_FEW_PARTITIONS = 16  # For more, sorting is quicker than a search for each.


@kernel("ConcatV2")
def concat(values: list[Tensor], axis: Tensor) -> Tensor:
    check_size([sum(value.size for value in values)], values[0].dtype)
    return np.concatenate(values, normalize_axis(scalar(axis, "the axis"), values[0].ndim))


@kernel("Concat")
def concat_v1(axis: Tensor, values: list[Tensor]) -> Tensor:
    return concat(values, axis)


@kernel("ConcatOffset")
def concat_offset(axis: Tensor, shapes: list[Tensor]) -> list[Tensor]:
    """Return where each of the tensors of these shapes starts, once they are joined."""
    check_rank(axis, 0, "the axis")
    sizes = [vector(shape, "a shape") for shape in shapes]
    at = normalize_axis(scalar(axis, "the axis"), len(sizes[0]))
    if len({(len(each), *each[:at], *each[at + 1 :]) for each in sizes}) > 1:
        raise InvalidArgumentError(f"the shapes {sizes} may differ only in axis {at}")
    offsets = np.zeros((len(sizes), len(sizes[0])), shapes[0].dtype)
    offsets[1:, at] = np.cumsum([each[at] for each in sizes[:-1]])
    return list(offsets)


@kernel("ParallelConcat")
def parallel_concat(values: list[Tensor]) -> Tensor:
    check_same_shape(*values)
    if values[0].shape[:1] != (1,):
        raise InvalidArgumentError(f"each value must have one row, but they are {describe(values[0])}")
    return concat(values, np.int32(0))


@kernel("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(indices: list[Tensor], data: list[Tensor]) -> Tensor:
    row = data[0].shape[indices[0].ndim :]
    last = np.concatenate([each.reshape(each.size) for each in indices]).max(initial=-1)
    merged = zeros((static(last.astype(np.int64) + 1), *row), data[0].dtype)
    for places, rows in zip(indices, data, strict=True):
        if rows.shape != places.shape + row:
            raise InvalidArgumentError(
                f"{describe(rows)} must hold a row of shape {list(row)} for each of {describe(places)}"
            )
        merged = scattered(merged, places, rows, fresh=True)
    return merged


@kernel("DynamicPartition")
def dynamic_partition(data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    rows, ids = labelled_rows(data, partitions, "the partitions")
    check_indices(ids, num_partitions)
    if num_partitions <= _FEW_PARTITIONS:
        return [take(rows, np.flatnonzero(ids == each)) for each in range(num_partitions)]
    order = stable_order(ids, num_partitions)
    return _pieces(rows.take(order, 0), np.bincount(ids, minlength=num_partitions).tolist(), 0)


@kernel("Pack")
def pack(values: list[Tensor], *, axis: int) -> Tensor:
    check_same_shape(*values)
    check_size((len(values), *values[0].shape), values[0].dtype)
    axis = normalize_axis(axis, values[0].ndim + 1)
    if len(values) == 1:
        return np.expand_dims(values[0], axis)  # It copies nothing.
    return np.stack(values, axis)


@kernel("Unpack")
def unpack(x: Tensor, *, num: int, axis: int) -> list[Tensor]:
    axis = normalize_axis(axis, x.ndim)
    if x.shape[axis] != num:
        raise InvalidArgumentError(f"axis {axis} of {describe(x)} does not hold {num} slices")
    return [x[along(axis, index)] for index in range(num)]


def _pieces(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    ends = itertools.accumulate(sizes, initial=0)
    return [part(x, along(axis, slice(start, end))) for start, end in itertools.pairwise(ends)]


@kernel("Split")
def split(split_dim: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    axis = normalize_axis(scalar(split_dim, "the axis"), x.ndim)
    if x.shape[axis] % num_split:
        raise InvalidArgumentError(
            f"axis {axis} of {describe(x)} does not divide into {num_split} equal parts"
        )
    return _pieces(x, [x.shape[axis] // num_split] * num_split, axis)


@kernel("SplitV")
def split_v(x: Tensor, size_splits: Tensor, split_dim: Tensor, *, num_split: int) -> list[Tensor]:
    axis = normalize_axis(scalar(split_dim, "the axis"), x.ndim)
    sizes = vector(size_splits, "size_splits")
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[axis] - (sum(sizes) + 1)
    if len(sizes) != num_split or any_negative(sizes) or sum(sizes) != x.shape[axis]:
        raise InvalidArgumentError(
            f"cannot split axis {axis} of {describe(x)} into {num_split} parts of {sizes}"
        )
    return _pieces(x, sizes, axis)


@kernel("Tile")
def tile(x: Tensor, multiples: Tensor) -> Tensor:
    counts = vector(multiples, "multiples")
    if len(counts) != x.ndim:
        raise InvalidArgumentError(f"{describe(x)} needs {x.ndim} multiples, not {counts}")
    pairs = list(zip(counts, x.shape, strict=True))
    spread = x.reshape([size for _, length in pairs for size in (1, length)])
    return full([size for pair in pairs for size in pair], spread).reshape([a * b for a, b in pairs])


def padding_of(x: Tensor, paddings: Tensor) -> list[list[int]]:
    if paddings.shape != (x.ndim, 2):
        raise InvalidArgumentError(
            f"{describe(x)} needs paddings of shape [{x.ndim},2], not {describe(paddings)}"
        )
    padding: list[list[int]] = static(paddings)
    if any(amount < 0 for pair in padding for amount in pair):
        raise InvalidArgumentError(f"the paddings {padding} must not be negative")
    return padding


@kernel("Pad", "PadV2")
def pad(x: Tensor, paddings: Tensor, value: Tensor = None) -> Tensor:
    if value is not None:
        check_rank(value, 0, "the constant value")
    return primitives.pad(x, padding_of(x, paddings), value)


def _mirror_margins(shape: Sequence[int], padding: Padding, mode: str) -> Iterator[tuple[int, slice, slice]]:
    """Yield each padded axis, and the parts of it whose mirror images go before and after."""
    edge = int(mode == "REFLECT")  # which leaves out the element at the edge
    for axis, (size, (before, after)) in enumerate(zip(shape, padding, strict=True)):
        if before > size - edge or after > size - edge:
            raise InvalidArgumentError(
                f"axis {axis}, of size {size}, is too short to mirror {before} and {after}"
            )
        if before or after:
            yield axis, slice(edge, edge + before), slice(size - edge - after, size - edge)


@kernel("MirrorPad")
def mirror_pad(x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    padding = padding_of(x, paddings)
    check_size([size + sum(pair) for size, pair in zip(x.shape, padding, strict=True)], x.dtype)
    for axis, first, last in _mirror_margins(x.shape, padding, mode):
        before, after = (np.flip(x[along(axis, margin)], axis) for margin in (first, last))
        x = np.concatenate([before, x, after], axis)
    return x


@kernel("MirrorPadGrad")
def mirror_pad_gradient(grad: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    padding = padding_of(grad, paddings)
    shape = [size - sum(pair) for size, pair in zip(grad.shape, padding, strict=True)]
    for axis, first, last in _mirror_margins(shape, padding, mode):
        before, inside, after = _pieces(grad, [padding[axis][0], shape[axis], padding[axis][1]], axis)
        grad = inside.copy()
        grad[along(axis, first)] += np.flip(before, axis)
        grad[along(axis, last)] += np.flip(after, axis)
    return grad
