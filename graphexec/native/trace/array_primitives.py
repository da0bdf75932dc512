"""What each array primitive does on tracers. `ON_TRACERS`, at the end, lists them all."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphexec.arrays import cell, indexing, primitives
from graphexec.arrays.indexing import Combine
from graphexec.arrays.primitives import Padding, Shape, Tensor, UntraceableError, is_static
from graphexec.limits import check_size
from graphexec.native.ir.elementwise import check_supported
from graphexec.native.ir.primitives import Iota, Pad, Put, Sizes, Take
from graphexec.native.ir.sizes import NeedsNumberError, fits, same, same_shape, symbols_of
from graphexec.native.ir.types import INT64, ArrayType
from graphexec.native.trace import control_flow
from graphexec.native.trace.dense import conv
from graphexec.native.trace.searching import first_equal, largest, repeated
from graphexec.native.trace.tracer import (
    Tracer,
    as_number,
    broadcast_to,
    current_trace,
    elementwise,
    record,
    reduce_last,
)


def tensor_of(sizes: Any, dtype: np.dtype[Any]) -> Tensor:
    if isinstance(sizes, Sequence):
        return np.stack([primitives.tensor_of(each, dtype) for each in sizes])
    if dtype.kind not in "iu" or not fits(sizes, dtype):
        raise NeedsNumberError(symbols_of(sizes))
    return record(Sizes((sizes,), ArrayType(dtype, ())))


def arange(count: int) -> Tensor:
    check_size([count], INT64)
    return record(Iota(count))


def full(shape: Sequence[int], value: Tensor) -> Tensor:
    check_size(shape, value.dtype)
    return broadcast_to(value, shape)


def zeros(shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
    return full(shape, primitives.zeros((), dtype))


def fingerprints(x: Tensor) -> Tensor:
    return elementwise("fingerprints", [x], np.dtype(np.uint64))


def part(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    return current_trace().traced(x)[key]


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    primitives.check_indices(indices, x.shape[axis])
    if is_static(indices) and indices.ndim == 0:
        return x[(*[slice(None)] * axis, int(indices))]
    check_size((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    return record(Take(axis), x, indices)


def scattered(
    x: Tensor, indices: Tensor, rows: Tensor, combine: Combine = None, fresh: bool = False
) -> Tensor:
    if not isinstance(combine, np.ufunc | None):
        raise UntraceableError("machine code combines rows only with a ufunc")
    primitives.check_indices(indices, x.shape[0])
    if same(indices.size, 0):
        return x
    rows = broadcast_to(rows.astype(x.dtype), (*indices.shape, *x.shape[1:]))
    if combine:
        check_supported(combine.__name__, x.dtype, x.dtype)
    return record(Put(combine.__name__ if combine else None), x, indices, rows)


def with_block(x: Tensor, block: Tensor, *corner: Tensor) -> Tensor:
    """Write it as whole rows, a row being the last axes, which the block fills."""
    rows, depth = corner[0] + primitives.arange(block.shape[0]), len(corner)
    for axis in range(1, depth):
        rows = rows[..., None] * x.shape[axis] + (corner[axis] + primitives.arange(block.shape[axis]))
    table = x.reshape((math.prod(x.shape[:depth]), *x.shape[depth:]))
    return indexing.scattered(table, rows, block).reshape(x.shape)


def pad(x: Tensor, padding: Padding, value: Tensor = None) -> Tensor:
    amounts = tuple((as_number(before), as_number(after)) for before, after in padding)
    if any(amount < 0 for pair in amounts for amount in pair):
        raise ValueError(f"the padding {amounts} is negative")
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True))
    check_size(shape, x.dtype)
    fill = primitives.zeros((), x.dtype) if value is None else value
    if same(x.size, 0):
        return primitives.full(shape, fill)
    return x if same_shape(shape, x.shape) else record(Pad(amounts), x, fill)


def windows(x: Tracer, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Tensor:
    shape, steps = primitives.window_view(x.shape, (1,) * x.ndim, sizes, strides, dilations)
    space = range(1, x.ndim - 1)
    axes = zip([0, *space, *space, x.ndim - 1], map(int, steps), strict=True)
    return x.view_as(shape, list(axes))


def sum_of_products(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    every: Shape = primitives.broadcast_shapes(a.shape, b.shape)
    kept = [axis for axis in range(len(every)) if axis not in axes]
    check_size(shape := [every[axis] for axis in kept], a.dtype)
    if same(a.size * b.size, 0):
        return primitives.zeros(shape, a.dtype)
    wide = [primitives.widened(a), primitives.widened(b)]
    products = elementwise("multiply", wide, wide[0].dtype, stored=False).transpose([*kept, *axes])
    return reduce_last("add", products, len(axes), in_stages=False).astype(a.dtype)


ON_TRACERS: dict[Any, Callable[..., Any]] = {
    cell.read: lambda source: current_trace().read(source),
    indexing.first_equal: first_equal,
    indexing.largest: largest,
    indexing.repeated: repeated,
    indexing.scattered: scattered,
    indexing.with_block: with_block,
    primitives.arange: arange,
    primitives.branch: control_flow.branch,
    primitives.conv: conv,
    primitives.fingerprints: fingerprints,
    primitives.full: full,
    primitives.loop: control_flow.loop,
    primitives.pad: pad,
    primitives.part: part,
    primitives.require: lambda condition, *_, **__: current_trace().guard(condition, "a check"),
    primitives.room: lambda needed: current_trace().room(needed),
    primitives.special: lambda name, x: elementwise(name, [x], x.dtype),
    primitives.static: lambda x: current_trace().static(x),
    primitives.sum_of_products: sum_of_products,
    primitives.take: take,
    primitives.tensor_of: tensor_of,
    primitives.windows: windows,
    primitives.zeros: zeros,
}
