"""Matrix products and convolutions, which both become the primitive `Product`.

Its rows and its depth may each span several axes, so a convolution is a product of the image's windows,
with nothing copied. Packing b into panels is ordinary array code: on small weights it runs once, right here.
Large weights stay where they lie, so that there is one copy of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphexec.arrays import primitives
from graphexec.arrays.primitives import Padding, Shape, Tensor, UntraceableError, is_one, is_static
from graphexec.limits import check_size
from graphexec.native.ir.primitives import Carried, Concat, Constant, Product, Reindex, Reshape, Take
from graphexec.native.ir.sizes import most, same, usual
from graphexec.native.ir.types import FLOAT32
from graphexec.native.ir.values import Value
from graphexec.native.target import TALL_TILE, tile_for
from graphexec.native.trace import winograd
from graphexec.native.trace.compact import half_panels, int8_product, panels_of, suits_int8
from graphexec.native.trace.tracer import FUNCTIONS, Tracer, broadcast_to, current_trace, record

# With fewer rows than this, copying b into panels costs more than it saves.
_WORTH_PACKING = 16
_HOISTED_BYTES = 16 << 20
_LARGE_BYTES = 1 << 20


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != b.dtype or min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
        raise UntraceableError("machine code multiplies only matrices of one type")
    if b.ndim == 2:
        return _ahead_of_loop(a, b) if _gains_from_hoisting(a, b) else product(a, b, 0, 1)
    if a.ndim >= b.ndim and all(map(is_one, b.shape[:-2])):
        return matmul(a, b.reshape(b.shape[-2:]))
    batch = primitives.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = broadcast_to(a, batch + a.shape[-2:])
    return product(a, b.reshape((1,) * (a.ndim - b.ndim) + b.shape), len(batch), 1)


def _gains_from_hoisting(a: Tensor, b: Tensor) -> bool:
    """Say whether a loop multiplies a few rows of a sequence each turn, which is bound by loading weights."""
    if not (isinstance(a, Tracer) and is_static(b)) or usual(math.prod(a.shape[:-1])) >= _WORTH_PACKING:
        return False
    steps = [step.args[0].shape[0] for piece in _pieces(a.value) if (step := _step_of_sequence(piece))]
    return bool(steps) and most(sum(steps) * math.prod(a.shape[:-1])) * b[0].nbytes <= _HOISTED_BYTES


def _pieces(a: Value) -> tuple[Value, ...]:
    return a.args if a.primitive == Concat(len(a.shape) - 1) else (a,)


def _step_of_sequence(a: Value) -> Value | None:
    """Return the `sequence[counter]` that `a` is or reshapes, where the sequence is loop-invariant."""
    step = a.args[0] if isinstance(a.primitive, Reshape) else a
    if step.primitive != Take(0):
        return None
    sequence, index = step.args
    is_outside = (
        not isinstance(sequence.primitive, Constant) and sequence.block in list(index.block.outwards())[1:]
    )
    return step if is_outside and isinstance(index.primitive, Carried) and not index.shape else None


def _ahead_of_loop(a: Tracer, b: Tensor) -> Tensor:
    """Multiply the whole sequence at once, which is done outside the loop, and take each turn's row."""
    terms, start = [], 0
    for piece in _pieces(a.value):
        weights, start = b[start : start + piece.shape[-1]], start + piece.shape[-1]
        if step := _step_of_sequence(piece):
            sequence, index = map(Tracer, step.args)
            every = product(sequence.reshape(sequence.shape[0], *piece.shape), weights, 0, 1)
            terms.append(primitives.take(every, index))
        else:
            terms.append(product(Tracer(piece), weights, 0, 1))
    return reduce(np.add, terms)


def conv(
    x: Tensor,
    weights: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
) -> Tensor:
    if (wide := primitives.widened(x)) is not x:
        return primitives.conv(wide, primitives.widened(weights), strides, dilations, padding).astype(x.dtype)
    matrix = weights.reshape(math.prod(weights.shape[:-1]), weights.shape[-1])
    if not suits_int8(matrix) and winograd.suits(x, weights, strides, dilations):
        return winograd.conv(x, weights, padding, lambda a, b: product(a, b, 1, 1))
    padded = primitives.pad(x, [(0, 0), *padding, (0, 0)])
    patches = primitives.windows(padded, weights.shape[:-2], strides, dilations)
    return product(patches, matrix, 0, weights.ndim - 1)


def product(a: Tensor, b: Tensor, batch_axes: int, depth_axes: int) -> Tensor:
    """Multiply a[*batch, *rows, *depth] by b[*batch, depth, column], whose batch may broadcast."""
    batch, rows, depth = a.shape[:batch_axes], a.shape[batch_axes:-depth_axes], a.shape[-depth_axes:]
    check_size(shape := (*batch, *rows, b.shape[-1]), a.dtype)
    if same(a.size * b.size, 0):
        return primitives.zeros(shape, a.dtype)
    if suits_int8(b) and (quantized := int8_product(a, b, depth_axes)) is not None:
        return quantized
    if _is_narrow(b, depth) or a.dtype.kind != "f" or (laid_out := _laid_out(b, math.prod(rows))) is None:
        return _dot_products(a, b, batch_axes, depth_axes, rereads_a=_is_large(b))
    primitive = Product(batch_axes, depth_axes, b.shape[-1])
    return record(primitive, a, broadcast_to(laid_out, batch + laid_out.shape[batch_axes:]))


def _laid_out(b: Tensor, rows: int) -> Tensor | None:
    """Return b as a product of this many rows should read it, or None if dot products would be faster."""
    trace = current_trace()
    width = tile_for(rows, b.shape[-1], b.dtype, trace.target).width
    if usual(rows) >= _WORTH_PACKING:
        return panels_of(b, width) if is_static(b) and not _is_large(b) else _in_place(b)
    if not _is_large(b):
        return None if _is_transposed(b) and not is_static(b) else panels_of(b, width)
    is_reread = is_static(b) and (b.dtype, b.ndim) == (FLOAT32, 2) and trace.has_loop_open
    if is_reread and (half := trace.derived(half_panels, b, width)) is not None:
        return half
    if _is_transposed(b):
        return None
    return panels_of(_in_place(b), width) if (width := _width_in_place(rows, b)) else _in_place(b)


def _is_large(b: Tensor) -> bool:
    least = _LARGE_BYTES * (8 if is_static(b) and not current_trace().is_heavy else 1)
    return bool(usual(math.prod(b.shape[-2:])) * b.dtype.itemsize >= least)


def _dot_products(a: Tensor, b: Tensor, batch_axes: int, depth_axes: int, rereads_a: bool) -> Tensor:
    """Vectorise along the depth. With `rereads_a`, the columns are the outer loop, so b is read only once."""
    rows, depth = a.ndim - batch_axes - depth_axes, a.shape[-depth_axes:]
    at = batch_axes + (0 if rereads_a else rows)
    columns = (_in_place(b) if rereads_a else b).swapaxes(-1, -2)
    outer = [*b.shape[:-2], *[1] * rows]
    outer.insert(at, b.shape[-1])
    axes = range(len(outer), len(outer) + depth_axes)
    return np.moveaxis(
        primitives.sum_of_products(np.expand_dims(a, at), columns.reshape(*outer, *depth), axes), at, -1
    )


def _width_in_place(rows: int, b: Tensor) -> int:
    """Where one tile covers the rows, packing would not pay. Return a width whose panels are views of b."""
    target, columns = current_trace().target, b.shape[-1]
    if not isinstance(columns, int):
        return 0
    widths = range(8 * (lanes := target.lanes(b.dtype.itemsize)), lanes, -lanes)
    fitting = (width for width in widths if (max(usual(rows), 1) + 1) * (width // lanes) < target.registers)
    return next((width for width in fitting if columns % width == 0), 0) if usual(rows) <= TALL_TILE else 0


def _in_place(b: Tensor) -> Tensor:
    """Return weights as a tracer, so that what is done to them next makes views and no copy."""
    if isinstance(b, Tracer):
        return b
    order = np.argsort([-stride for stride in b.strides], kind="stable")
    return current_trace().traced(b.transpose(order)).transpose(np.argsort(order).tolist())


def _is_narrow(b: Tensor, depth: Shape) -> bool:
    """With few columns and a long depth, vectorising along the depth fills more SIMD lanes than a tile."""
    columns, lanes = most(b.shape[-1]), current_trace().target.lanes(b.dtype.itemsize)
    return columns == 1 or (
        is_static(b) and 2 * columns < lanes and usual(math.prod(depth[-2:])) >= 4 * lanes
    )


def _is_transposed(b: Tensor) -> bool:
    if is_static(b):
        return bool(b.strides[-2] == b.itemsize != b.strides[-1])
    return (
        isinstance(b, Tracer)
        and isinstance(b.value.primitive, Reindex)
        and b.value.primitive.axes[-2] == (len(b.value.args[0].shape) - 1, 1)
    )


FUNCTIONS[np.matmul] = matmul
