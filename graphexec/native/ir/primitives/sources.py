"""Primitives that have no operands."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import Number
from graphexec.native.ir.statements import Expression, View
from graphexec.native.ir.types import INT64, STRING, ArrayType
from graphexec.native.ir.values import Evaluator, Primitive, Value

if TYPE_CHECKING:
    from graphexec.native.lower.lowering import Lowering


@dataclass(frozen=True)
class Input(Primitive):
    position: int
    type: ArrayType = field(repr=False)
    example: Any = field(repr=False, compare=False)
    is_writable = False

    def infer(self) -> ArrayType:
        return self.type

    def evaluate(self, evaluator: Evaluator) -> Any:
        return self.example

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        return View.new(*self.type, "input", self.position)


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    array: Any
    is_writable = False

    def __str__(self) -> str:
        return f"Constant[{self.array.tolist()}]" if self.array.size <= 4 else "Constant"

    def infer(self) -> ArrayType:
        return ArrayType(self.array.dtype, self.array.shape)

    def evaluate(self, evaluator: Evaluator) -> Any:
        return self.array

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        if value.dtype != STRING and (element := _uniform(self.array)) is not None:
            return st.Literal(element)
        return View.new(*value.type, "constant", self.array)


def _uniform(array: np.ndarray) -> Any:
    """Return the value of an array whose elements all have the same bits."""
    bits = array.view(f"u{array.itemsize}")
    if not array.size:
        return np.zeros((), array.dtype)[()]
    return (
        array.flat[0]
        if (bits.flat[:: bits.size // 16 + 1] == bits.flat[-1]).all() and (bits == bits.flat[0]).all()
        else None
    )


@dataclass(frozen=True)
class Sizes(Primitive):
    """A small tensor of symbolic sizes, such as a shape."""

    elements: tuple[Number, ...]
    type: ArrayType = field(repr=False)
    is_writable = False

    def infer(self) -> ArrayType:
        return self.type

    def evaluate(self, evaluator: Evaluator) -> Any:
        return np.reshape(list(map(evaluator.size, self.elements)), self.type.shape)

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        whole = View.new(*self.type)
        for at, size in enumerate(self.elements):
            lowering.store(View(whole.buffer, (), (), at), st.Apply("cast", (st.number(size),), value.dtype))
        return whole


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, 2..."""

    count: Number
    is_writable = False

    def infer(self) -> ArrayType:
        return ArrayType(INT64, (self.count,))

    def evaluate(self, evaluator: Evaluator) -> Any:
        return np.arange(evaluator.size(self.count))

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        return View.of(st.COUNTING, value.shape)
