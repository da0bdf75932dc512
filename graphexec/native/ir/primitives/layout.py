"""Primitives that move elements, or only change strides."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphexec.arrays import indexing, primitives
from graphexec.arrays.primitives import Shape
from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import Number
from graphexec.native.ir.statements import Expression, NeedsCopyError, View
from graphexec.native.ir.types import ArrayType
from graphexec.native.ir.values import Evaluator, Primitive, Value

if TYPE_CHECKING:
    from graphexec.native.lower.lowering import Lowering


@dataclass(frozen=True)
class Reindex(Primitive):
    """A strided view, which covers slicing, transposing, broadcasting and sliding windows.

    Element i is the source's at `starts`, moved `step * i[k]` along `axis`, where `axes[k]` is (axis, step).
    """

    shape: Shape = field(repr=False)
    starts: tuple[int, ...]
    axes: tuple[tuple[int, int], ...]
    is_view = is_fusible = computes_sizes = True
    is_writable = False

    def infer(self, x: Value) -> ArrayType:
        return ArrayType(x.dtype, self.shape)

    def evaluate(self, evaluator: Evaluator, x: Any) -> Any:
        shape = list(map(evaluator.size, self.shape))
        if 0 in shape:
            return np.empty(shape, x.dtype)
        first = x[(*(slice(start, None) for start in map(evaluator.size, self.starts)), ...)]
        reach = [[at, at] for at in map(evaluator.size, self.starts)]
        for size, (axis, step) in zip(shape, self.axes, strict=True):
            if step:
                reach[axis][step > 0] += step * (size - 1)
        if not all(low >= 0 and high < size for (low, high), size in zip(reach, x.shape, strict=True)):
            raise IndexError("a view reaches outside its array")
        strides = [step * x.strides[axis] if step else 0 for axis, step in self.axes]
        return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        source = lowering.without_reductions(value.args[0])
        return st.rewritten(source, lambda view: view.reindexed(self.shape, self.starts, self.axes))


@dataclass(frozen=True)
class Reshape(Primitive):
    shape: Shape = field(repr=False)
    is_view = is_fusible = computes_sizes = True
    is_writable = False

    def infer(self, x: Value) -> ArrayType:
        return ArrayType(x.dtype, self.shape)

    def evaluate(self, evaluator: Evaluator, x: Any) -> Any:
        return x.reshape(list(map(evaluator.size, self.shape)))

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        [x] = value.args
        try:
            return st.rewritten(lowering.of(x), lambda view: view.reshaped(self.shape))
        except NeedsCopyError:
            lowering.copied.add(value)
            return View.of(lowering.fresh(lowering.of(x), x.shape).buffer, self.shape)


@dataclass(frozen=True)
class Copy(Primitive):
    """Its operand, laid out contiguously."""

    fuses = slice(None)

    def infer(self, x: Value) -> ArrayType:
        return x.type

    def evaluate(self, evaluator: Evaluator, x: Any) -> Any:
        return x

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        return lowering.fresh(lowering.of(value.args[0]), value.shape)


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int
    computes_sizes = True
    fuses = slice(None)

    def infer(self, *parts: Value) -> ArrayType:
        (dtype, shape), length = parts[0].type, sum(part.shape[self.axis] for part in parts)
        return ArrayType(dtype, (*shape[: self.axis], length, *shape[self.axis + 1 :]))

    def evaluate(self, evaluator: Evaluator, *parts: Any) -> Any:
        return np.concatenate(parts, self.axis)

    def lower(self, lowering: Lowering, value: Value) -> Expression | None:
        if value in lowering.fusion.inside_pads:
            return None
        self.store_into(whole := View.new(*value.type), lowering, value)
        return whole

    def store_into(self, whole: View, lowering: Lowering, value: Value) -> None:
        start = 0
        for part in value.args:
            lowering.store(whole.part(self.axis, start, part.shape[self.axis]), lowering.of(part))
            start += part.shape[self.axis]


@dataclass(frozen=True)
class Pad(Primitive):
    """Surrounds its first operand with its second, a scalar."""

    amounts: tuple[tuple[Number, Number], ...]  # (before, after) for each axis
    computes_sizes = True
    fuses = slice(1)

    def infer(self, x: Value, fill: Value) -> ArrayType:
        pairs = zip(x.shape, self.amounts, strict=True)
        return ArrayType(x.dtype, tuple(size + before + after for size, (before, after) in pairs))

    def evaluate(self, evaluator: Evaluator, x: Any, fill: Any) -> Any:
        return primitives.pad(x, [list(map(evaluator.size, pair)) for pair in self.amounts], fill)

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        x, fill = value.args
        inside = whole = View.new(*value.type)
        first, last = [], []
        for axis, (before, after) in enumerate(self.amounts):
            first.append(inside.part(axis, 0, before))
            last.append(inside.part(axis, before + x.shape[axis], after))
            inside = inside.part(axis, before, x.shape[axis])
        # In the order of memory: LLVM 22 makes invalid code if a small buffer's end is not written last.
        for part in (*first, inside, *last[::-1]):
            if part is inside and isinstance(x.primitive, Concat) and x in lowering.fusion.inside_pads:
                x.primitive.store_into(inside, lowering, x)
            elif part is inside:
                lowering.store(inside, lowering.of(x))
            elif 0 not in part.shape:
                lowering.store(part, st.rewritten(lowering.of(fill), partial(View.spread, shape=part.shape)))
        return whole


@dataclass(frozen=True)
class Take(Primitive):
    """Gathers along an axis. A guard before it has checked the indices."""

    axis: int
    is_fusible = computes_sizes = True
    is_hoistable = False

    def infer(self, x: Value, indices: Value) -> ArrayType:
        return ArrayType(x.dtype, (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))

    def evaluate(self, evaluator: Evaluator, x: Any, indices: Any) -> Any:
        return x.take(indices.astype(np.intp), self.axis)

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        (x, indices), axis = map(lowering.stored, value.args), self.axis
        strides = (*x.strides[:axis], *[0] * len(indices.shape), *x.strides[axis + 1 :])
        return View(
            x.buffer, value.shape, strides, x.offset, indices.spread(value.shape, axis), x.strides[axis]
        )


@dataclass(frozen=True)
class Put(Primitive):
    """Scatters rows in order, or combines them with those in place. A guard has checked the indices."""

    combine: str | None
    is_hoistable = False
    fuses = slice(2, None)

    def infer(self, x: Value, indices: Value, rows: Value) -> ArrayType:
        return x.type

    def evaluate(self, evaluator: Evaluator, x: Any, indices: Any, rows: Any) -> Any:
        return indexing.scattered(x, indices, rows, getattr(np, self.combine) if self.combine else None)

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        x, indices, rows = value.args
        whole, spread = lowering.writable(x, value), lowering.stored(indices).spread(rows.shape)
        strides = (*[0] * len(indices.shape), *whole.strides[1:])
        target = View(whole.buffer, rows.shape, strides, 0, spread, whole.strides[0])
        if not (indices.shape or self.combine):
            lowering.store(target, lowering.of(rows))
            return whole
        new = lowering.without_reductions(rows)
        combined = st.Apply(self.combine, (target, new), value.dtype) if self.combine else new
        lowering.add(st.Store(target, combined, in_order=True))
        return whole
