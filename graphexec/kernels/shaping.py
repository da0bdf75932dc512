"""Ops that read a shape, change one, or make a tensor of one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor, full, static, zeros
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import DType, describe
from graphexec.kernels.rules import normalize_axis, scalar, vector
from graphexec.limits import check_size


def _sizes(shape: Tensor) -> list[int]:
    return vector(shape.reshape(1) if shape.ndim == 0 else shape, "the shape")


def _shape_of(x: Any) -> tuple[int, ...]:
    return getattr(x, "shape", ())  # A resource or a variant is a scalar.


@kernel("Shape")
def shape(x: Tensor, *, out_type: DType) -> Tensor:
    return np.array(_shape_of(x), out_type)


@kernel("ShapeN")
def shape_n(inputs: list[Tensor], *, out_type: DType) -> list[Tensor]:
    return [shape(x, out_type=out_type) for x in inputs]


@kernel("Size")
def size(x: Tensor, *, out_type: DType) -> Tensor:
    return out_type.type(math.prod(_shape_of(x)))


@kernel("Rank")
def rank(x: Tensor) -> Tensor:
    return np.int32(len(_shape_of(x)))


@kernel("Reshape")
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    sizes = _sizes(shape)
    if sizes.count(-1) == 1:
        # Where both shapes hold a zero, the other dimensions still decide the missing one.
        ignored = (-1, 0) if 0 in sizes else (-1,)
        have, known = (math.prod(size for size in dims if size not in ignored) for dims in (x.shape, sizes))
        sizes[sizes.index(-1)] = have // known
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise InvalidArgumentError(f"cannot reshape {describe(x)}, of {x.size} elements, to {_sizes(shape)}")
    return x.reshape(sizes)


@kernel("ExpandDims")
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    axis = axis.reshape(()) if axis.size == 1 else axis  # One element of any rank will do.
    at = normalize_axis(scalar(axis, "the axis"), x.ndim + 1)
    return x.reshape((*x.shape[:at], 1, *x.shape[at:]))


@kernel("Squeeze")
def squeeze(x: Tensor, *, squeeze_dims: tuple[int, ...]) -> Tensor:
    axes = {normalize_axis(axis, x.ndim) for axis in squeeze_dims}
    if any(x.shape[axis] != 1 for axis in axes):
        raise InvalidArgumentError(f"the axes {list(squeeze_dims)} of {describe(x)} are not all of size 1")
    return x.reshape([size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)])


@kernel("Transpose")
def transpose(x: Tensor, perm: Tensor) -> Tensor:
    order = [normalize_axis(axis, x.ndim) for axis in vector(perm, "the permutation")]
    if sorted(order) != list(range(x.ndim)):
        raise InvalidArgumentError(f"{order} is not a permutation of the axes of {describe(x)}")
    return x.transpose(order)


@kernel("Fill")
def fill(dims: Tensor, value: Tensor) -> Tensor:
    if value.shape not in ((), (1,)):
        raise InvalidArgumentError(f"the value must be a scalar, but is {describe(value)}")
    return full(_sizes(dims), value.reshape(()))


@kernel("BroadcastTo")
def broadcast_to(x: Tensor, shape: Tensor) -> Tensor:
    return full(vector(shape, "the shape"), x)


@kernel("ZerosLike")
def zeros_like(x: Tensor) -> Tensor:
    return zeros(x.shape, x.dtype)


@kernel("OnesLike")
def ones_like(x: Tensor) -> Tensor:
    return np.ones(x.shape, x.dtype)


@kernel("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if step == 0 or (last - first) * step < 0:
        raise InvalidArgumentError(f"steps of {step} do not lead from {first} to {last}")
    if start.dtype.kind in "iu":
        count = len(range(first, last, step))
    else:
        count = math.ceil(static(abs((limit - start) / delta).reshape(())))
    check_size([count], start.dtype)
    return start.dtype.type(first) + np.arange(count).astype(start.dtype) * start.dtype.type(step)
