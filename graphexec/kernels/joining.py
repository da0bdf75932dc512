"""Ops that put tensors together, take them apart, or repeat them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework import primitives
from graphexec.framework.primitives import Tensor, full, static
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import describe
from graphexec.kernels.rules import along, check_rank, check_same_shape, normalize_axis, scalar, vector
from graphexec.limits import check_size


@kernel("ConcatV2")
def concat(values: list[Tensor], axis: Tensor) -> Tensor:
    check_size([sum(value.size for value in values)], values[0].dtype)
    return np.concatenate(values, normalize_axis(scalar(axis, "the axis"), values[0].ndim))


@kernel("Pack")
def pack(values: list[Tensor], *, axis: int) -> Tensor:
    check_same_shape(*values)
    check_size((len(values), *values[0].shape), values[0].dtype)
    return np.stack(values, normalize_axis(axis, values[0].ndim + 1))


@kernel("Unpack")
def unpack(x: Tensor, *, num: int, axis: int) -> list[Tensor]:
    axis = normalize_axis(axis, x.ndim)
    if x.shape[axis] != num:
        raise InvalidArgumentError(f"axis {axis} of {describe(x)} does not hold {num} slices")
    return [x[along(axis, index)] for index in range(num)]


def _pieces(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    ends = itertools.accumulate(sizes, initial=0)
    return [x[along(axis, slice(start, end))] for start, end in itertools.pairwise(ends)]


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
    if len(sizes) != num_split or min(sizes) < 0 or sum(sizes) != x.shape[axis]:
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
