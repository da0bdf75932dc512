"""Turn the array IR into the loop IR. Each primitive lowers itself, with the tools here.

Each value is held as an Expression. A fused one stays a formula until its reader stores it; any other
is stored at once, and is a View from then on. Views and reshapes only change strides.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from graphexec.arrays.primitives import Shape
from graphexec.native.ir import statements as st
from graphexec.native.ir.statements import Buffer, Expression, NeedsCopyError, Statement, View
from graphexec.native.ir.values import Block, Value
from graphexec.native.lower.fusion import Fusion
from graphexec.system.polling import poll


def lower(root: Block) -> list[Statement]:
    lowering = Lowering(Fusion(root))
    with lowering.block(root) as statements:
        for position, value in enumerate(root.results):
            view = lowering.stored(value)
            if view.is_whole and view.buffer.kind == "temporary":
                view.buffer.kind, view.buffer.source = "output", position
            else:
                lowering.store(View.new(value.dtype, value.shape, "output", position), view)
    return statements


class Lowering:
    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.held: dict[Value, Expression] = {}
        self.results: dict[Value, dict[int, Buffer]] = {}  # of each loop and branch, by slot
        self.copied: set[Value] = set()  # the reshapes that no strides could express
        self.statements: list[Statement] = []

    @contextmanager
    def block(self, block: Block) -> Iterator[list[Statement]]:
        """Lower a block. What is stored inside the `with` goes at its end."""
        outer, self.statements = self.statements, []
        for value in filter(self.fusion.live.__contains__, block.values):
            poll()
            if (expression := value.primitive.lower(self, value)) is not None:
                is_free = value in self.fusion.fused or value.primitive.is_view
                self.held[value] = (
                    expression if is_free or _is_plain(expression) else self.fresh(expression, value.shape)
                )
        yield self.statements
        self.statements = outer

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)

    def of(self, value: Value) -> Expression:
        if value not in self.held:  # Inputs and constants are lowered at their first use.
            expression = value.primitive.lower(self, value)
            assert expression is not None
            self.held[value] = expression
        return self.held[value]

    def stored(self, value: Value) -> View:
        """Return a value as a view of memory, storing it if need be."""
        expression = self.of(value)
        if isinstance(expression, st.Literal):
            cell = View.new(value.dtype, (), "constant", np.asarray(expression.value))
            return replace(cell, shape=value.shape, strides=(0,) * len(value.shape))
        if isinstance(expression, View) and _is_plain(expression) and expression.buffer is not st.COUNTING:
            return expression
        return self.fresh(expression, value.shape)

    def without_reductions(self, value: Value) -> Expression:
        """Return a value as a formula that holds no reduction or product."""
        return self.stored(value) if st.totals(self.of(value)) else self.of(value)

    def fresh(self, expression: Expression, shape: Shape) -> View:
        self.store(target := View.new(expression.dtype, shape), expression)
        return target

    def writable(self, value: Value, writer: Value) -> View:
        """Return a value in a buffer that `writer` may change: its own if possible, else a copy."""
        view = self.of(value)
        is_own = value.primitive.is_writable or value in self.copied
        if isinstance(view, View) and view.is_whole and is_own and self.fusion.may_overwrite(value, writer):
            return view
        return self.fresh(view, value.shape)

    def store(self, target: View, expression: Expression) -> None:
        """Store an expression, as the epilogue of its last reduction or product if shapes allow."""
        if totals := st.totals(expression):
            expression = self._computed_first(expression, totals[:-1], target.shape)
            with suppress(NeedsCopyError):
                shape = totals[-1].shape
                expression, target = (
                    st.rewritten(expression, lambda view: view.reshaped(shape)),
                    target.reshaped(shape),
                )
                totals = []
            expression = self._computed_first(expression, totals[-1:], target.shape)
        self.statements.append(st.Store(target, expression))

    def _computed_first(
        self, expression: Expression, totals: list[st.Reduce | st.Product], shape: Shape
    ) -> Expression:
        done: dict[Expression, Expression] = {
            total: View.of(self.fresh(total, total.shape).buffer, shape) for total in totals
        }
        return st.rewritten(expression, lambda total: done.get(total, total), st.Reduce | st.Product)


def _is_plain(expression: Expression) -> bool:
    return isinstance(expression, View) and expression.indices is None
