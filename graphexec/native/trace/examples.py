"""Evaluate the array IR on NumPy while tracing: for the example inputs, or as symbolic sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from graphexec.arrays import primitives
from graphexec.arrays.primitives import UntraceableError
from graphexec.native.ir.primitives import Carried, Constant, Guard, Map, Reduce, Sizes
from graphexec.native.ir.sizes import SIZES_DIVERGE, Number, Size, Symbol, example, fits
from graphexec.native.ir.values import Block, Value
from graphexec.system.polling import poll

MAX_STATIC_SIZE = 16
# The example may not really reach a nested loop, so evaluating one may never end.
_MAX_NESTED_TURNS = 4096


def as_sizes(value: Value) -> Any:
    """Return a small Value that is known already as an array of ints and Sizes, and any other as None."""
    if value.dtype.kind not in "biu" or not is_small(value.shape):
        return None
    if isinstance(value.primitive, Sizes):
        return np.fromiter(value.primitive.elements, object).reshape(value.shape)
    return value.primitive.array.astype(object) if isinstance(value.primitive, Constant) else None


def is_small(shape: Sequence[Any]) -> bool:
    return not any(isinstance(size, Size) for size in shape) and math.prod(shape) <= MAX_STATIC_SIZE


def folded(value: Value) -> Any:
    """Do shape arithmetic now. Return the result as `as_sizes` would, or None if the code must compute it."""
    if not value.primitive.computes_sizes or value.dtype.kind not in "biu" or not is_small(value.shape):
        return None
    args = list(map(as_sizes, value.args))
    if any(each is None for each in args):
        return None
    try:
        result = value.primitive.evaluate(_Symbolic(), *args)
    except (TypeError, AttributeError, ArithmeticError, UntraceableError):  # NumPy cannot do it to a Size.
        return None
    result = result if isinstance(result, np.ndarray) else np.fromiter([result], object).reshape(())
    if value.dtype.kind == "b":
        is_inverted = isinstance(value.primitive, Map) and value.primitive.function == "invert"
        return None if is_inverted else result.astype(bool)  # Python's ~True is -2.
    return result if all(fits(each, value.dtype) for each in result.flat) else None


def _factors(value: Value) -> tuple[Value, ...]:
    """Return the operands of a sum of products, since the products themselves may be far too many to hold."""
    is_sum = isinstance(value.primitive, Reduce) and value.primitive.function == "add"
    return value.args[0].args if is_sum and value.args[0].primitive == Map("multiply", value.dtype) else ()


class _Symbolic:
    """Leaves sizes as they are. Shape arithmetic has no control flow."""

    def size(self, size: Number) -> Number:
        return size

    def bind(self, symbol: Symbol, size: int) -> None:
        raise TypeError

    def run(self, block: Block, parameters: Sequence[Value] = (), state: Sequence[Any] = ()) -> list[Any]:
        raise TypeError


@dataclass
class _Limits:
    slack: int
    largest_overflow: int = 0  # the largest size that outgrew its range
    turns_left: float = math.inf


class Examples:
    """The concrete value of each Value for the example inputs. One inside a loop has its first turn's.

    A run of a block gets an evaluator of its own, whose `outer` knows the values from outside that block.
    """

    def __init__(self, slack: int = 0, outer: Examples | None = None, block: Block | None = None) -> None:
        self.limits: _Limits = outer.limits if outer else _Limits(slack)
        self._outer, self._block = outer, block
        self._root: Examples = outer._root if outer else self
        self._known: dict[Value, Any] = {}

    def of(self, wanted: Value) -> Any:
        token = primitives.recorder.set(None)
        try:
            return self._of(wanted)
        finally:
            primitives.recorder.reset(token)

    def size(self, size: Number) -> Number:
        return example(size)

    def bind(self, symbol: Symbol, size: int) -> None:
        symbol.found = size
        if size > max(symbol.most, self.limits.slack // 2):
            self.limits.largest_overflow = max(self.limits.largest_overflow, size)
        elif not symbol.least <= size <= symbol.most:
            raise UntraceableError(SIZES_DIVERGE)

    def run(self, block: Block, parameters: Sequence[Value] = (), state: Sequence[Any] = ()) -> list[Any]:
        self.limits.turns_left -= block.repeats / 2  # A turn runs two blocks.
        if self.limits.turns_left < 0:
            raise UntraceableError("a size depends on a long loop, which may not be reached")
        inner = Examples(outer=self, block=block)
        inner._known.update(zip(parameters, state, strict=True))
        for value in block.values:
            if value.primitive.has_effect and not value.primitive.blocks:
                inner._of(value)
        return [inner._of(result) for result in block.results]

    def _holder(self, value: Value) -> dict[Value, Any] | None:
        if value in self._known:
            return self._known
        return self._outer._holder(value) if self._outer and value.block is not self._block else None

    def _of(self, wanted: Value) -> Any:
        pending = [wanted]
        while pending:
            poll()
            if self._holder(value := pending[-1]):
                pending.pop()
                continue
            args = (
                [value.primitive.first]
                if isinstance(value.primitive, Carried)
                else _factors(value) or value.args
            )
            if missing := [arg for arg in args if not self._holder(arg)]:
                pending += missing
            else:
                result = self._compute(value, list(map(self._found, args)))
                (self._root if value.block.parent is None else self)._known[value] = result
        return self._found(wanted)

    def _found(self, value: Value) -> Any:
        return (self._holder(value) or {})[value]

    def _compute(self, value: Value, args: list[Any]) -> Any:
        if _factors(value):
            return primitives.sum_of_products(args[0], args[1], range(len(value.shape), args[0].ndim))
        if value.primitive.blocks and self is self._root:
            self._prepare_to_run(value)
        result = value.primitive.evaluate(self, *args)
        return result if value.primitive.has_effect else np.asarray(result).astype(value.dtype, copy=False)

    def _prepare_to_run(self, flow: Value) -> None:
        """A loop may never end if a guard before it fails."""
        if flow.block.parent is None:
            for earlier in takewhile(lambda each: each is not flow, flow.block.values):
                if isinstance(earlier.primitive, Guard):
                    self._of(earlier)
        self.limits.turns_left = _MAX_NESTED_TURNS if flow.block.parent else math.inf
