"""Primitives that compute: elementwise functions, reductions and matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from graphexec.limits import check_size
from graphexec.native.ir import elementwise
from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import Number, same
from graphexec.native.ir.statements import Expression, View
from graphexec.native.ir.types import INT32, INT64, ArrayType, DType
from graphexec.native.ir.values import Evaluator, Primitive, Value
from graphexec.native.target import BYTES_IN_A_LANE

if TYPE_CHECKING:
    from graphexec.native.lower.lowering import Lowering


@dataclass(frozen=True)
class Map(Primitive):
    """A function of `elementwise.py`, on operands of one shape."""

    function: str
    dtype: DType = field(repr=False)
    is_fusible = computes_sizes = True

    def infer(self, *args: Value) -> ArrayType:
        return ArrayType(self.dtype, args[0].shape)

    def evaluate(self, evaluator: Evaluator, *args: Any) -> Any:
        check_size(np.shape(args[0]), self.dtype)  # A map that is fused into a sum may be too large to store.
        if self.function == "view":
            return args[0].view(self.dtype)
        return args[0] if self.function == "cast" else elementwise.on_numpy(self.function)(*args)

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        return st.Apply(self.function, tuple(map(lowering.of, value.args)), self.dtype)


@dataclass(frozen=True)
class Reduce(Primitive):
    """Reduces away all but the first `kept` axes."""

    function: str
    kept: int
    is_fusible = computes_sizes = True
    fuses = slice(None)

    def infer(self, x: Value) -> ArrayType:
        return ArrayType(x.dtype, x.shape[: self.kept])

    def evaluate(self, evaluator: Evaluator, x: Any) -> Any:
        start = elementwise.identity(self.function, INT64 if x.dtype.hasobject else x.dtype)
        return getattr(np, self.function).reduce(x, tuple(range(self.kept, x.ndim)), initial=start)

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        [x] = value.args
        return st.Reduce(
            self.function, lowering.without_reductions(x), value.shape, x.shape[self.kept :], x.dtype
        )


@dataclass(frozen=True)
class Scan(Primitive):
    """Accumulates along the last axis."""

    function: str
    fuses = slice(None)

    def infer(self, x: Value) -> ArrayType:
        return x.type

    def evaluate(self, evaluator: Evaluator, x: Any) -> Any:
        return getattr(np, self.function).accumulate(x, -1, x.dtype)

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        *rows, length = value.shape
        totals, new = View.new(value.dtype, (*rows, length + 1)), lowering.without_reductions(value.args[0])
        start = value.dtype.type(elementwise.identity(self.function, value.dtype))
        lowering.store(totals.part(len(rows), 0, 1), st.Literal(start))
        before, after = (totals.part(len(rows), first, length) for first in (0, 1))
        lowering.add(st.Store(after, st.Apply(self.function, (before, new), value.dtype), in_order=True))
        return after


@dataclass(frozen=True)
class Product(Primitive):
    """a[*batch, *rows, *depth] times b[*batch, panel, depth, width], giving [*batch, *rows, column].

    The columns of b are packed into panels as wide as a register tile. A b of [*batch, depth, column] is
    packed as the code runs. Panels may hold half floats. If they hold bytes, a does too, each four steps of
    depth lie together in b[panel, depth / 4, 4 * width], and the result is of int32.
    """

    batch_axes: int
    depth_axes: int
    columns: Number
    is_fusible = True

    def infer(self, a: Value, b: Value) -> ArrayType:
        return ArrayType(
            INT32 if a.dtype.itemsize == 1 else a.dtype, (*a.shape[: -self.depth_axes], self.columns)
        )

    def evaluate(self, evaluator: Evaluator, a: Any, b: Any) -> Any:
        batch, rows = a.shape[: self.batch_axes], a.shape[self.batch_axes : -self.depth_axes]
        if a.dtype.itemsize == 1:  # float64 holds these sums exactly, and has BLAS.
            b = b.reshape(*b.shape[:2], -1, BYTES_IN_A_LANE).swapaxes(-1, -2).reshape(len(b), a.shape[-1], -1)
            a = a.astype(np.float64)
        b = b.astype(a.dtype, copy=False)
        flat, columns = a.reshape(*batch, math.prod(rows), b.shape[-2]), evaluator.size(self.columns)
        if b.ndim == self.batch_axes + 2:
            return (flat @ b).reshape(*batch, *rows, columns)
        panels = (flat[..., None, :, :] @ b).swapaxes(-2, -3)
        return panels.reshape(*batch, *rows, b.shape[-3] * b.shape[-1])[..., :columns]

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        a, b = map(lowering.stored, value.args)
        may_transpose = len(b.shape) == self.batch_axes + 2
        if not (same(b.strides[-1], 1) or (may_transpose and same(b.strides[-2], 1))):
            b = lowering.fresh(b, b.shape)
        if value.dtype == INT32 and not same(a.strides[-1], 1):
            a = lowering.fresh(a, a.shape)
        return st.Product(a, b, self.batch_axes, value.shape, value.dtype)
