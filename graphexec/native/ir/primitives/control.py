"""Guards, loops and branches."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphexec.arrays import primitives
from graphexec.errors import InvalidArgumentError
from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import SIZES_DIVERGE, Size, Symbol, most, same
from graphexec.native.ir.statements import Buffer, Expression, View
from graphexec.native.ir.types import BOOL, ArrayType
from graphexec.native.ir.values import Block, Evaluator, Primitive, Value

if TYPE_CHECKING:
    from graphexec.native.lower.lowering import Lowering


@dataclass(frozen=True)
class _Statement(Primitive):
    """A primitive that runs for its effect, and has no elements."""

    has_effect = True
    is_hoistable = False

    def infer(self, *args: Value) -> ArrayType:
        return ArrayType(BOOL, ())


@dataclass(frozen=True)
class Guard(_Statement):
    """Exits the compiled code unless a scalar is true."""

    reason: str = field(compare=False)

    def evaluate(self, evaluator: Evaluator, holds: Any) -> Any:
        if not holds:
            raise InvalidArgumentError("the example fails a check")

    def lower(self, lowering: Lowering, value: Value) -> None:
        lowering.add(st.Guard(lowering.stored(value.args[0]), self.reason))


@dataclass(frozen=True)
class Assume(_Statement):
    """A guard that a size is not negative."""

    size: Size
    reason: str = field(compare=False, repr=False)

    def evaluate(self, evaluator: Evaluator) -> Any:
        if evaluator.size(self.size) < 0:
            raise primitives.UntraceableError(SIZES_DIVERGE)

    def lower(self, lowering: Lowering, value: Value) -> None:
        holds = st.Apply("greater_equal", (st.number(self.size), st.Literal(np.int64(0))), BOOL)
        lowering.add(st.Guard(lowering.fresh(holds, ()), self.reason))


@dataclass(frozen=True)
class Measure(_Statement):
    """Binds a symbol to the value of a scalar, and guards its range."""

    symbol: Symbol
    reason: str = field(compare=False, repr=False)

    def evaluate(self, evaluator: Evaluator, count: Any) -> Any:
        evaluator.bind(self.symbol, int(count))

    def lower(self, lowering: Lowering, value: Value) -> None:
        reason = f"{self.reason} is between {self.symbol.least} and {self.symbol.most}"
        lowering.add(st.Measure(lowering.stored(value.args[0]), self.symbol, reason))


@dataclass(frozen=True)
class Loop(_Statement):
    """Its operands are the initial state. Both blocks read the state through the body's parameters."""

    test: Block = field(repr=False)
    body: Block = field(repr=False)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.test, self.body

    def evaluate(self, evaluator: Evaluator, *first: Any) -> Any:
        state: Sequence[Any] = first
        while evaluator.run(self.test, self.body.parameters, state)[0]:
            state = evaluator.run(self.body, self.body.parameters, state)
        return state

    def lower(self, lowering: Lowering, value: Value) -> None:
        state = {slot: self._first_state(lowering, value, slot) for slot in lowering.fusion.live_slots(value)}
        for slot, buffer in state.items():
            lowering.held[self.body.parameters[slot]] = View.of(buffer, self.body.parameters[slot].shape)
        with lowering.block(self.test) as test:
            condition = lowering.stored(self.test.results[0])
        with lowering.block(self.body) as body:
            _advance(lowering, state, {slot: lowering.stored(self.body.results[slot]) for slot in state})
        lowering.add(st.Loop(condition, (test, body)))
        lowering.results[value] = state

    def _first_state(self, lowering: Lowering, loop: Value, slot: int) -> Buffer:
        first = loop.args[slot]
        shapes = [each.shape for each in (first, self.body.parameters[slot], self.body.results[slot])]
        if shapes.count(first.shape) == len(shapes):
            return lowering.writable(first, loop).buffer
        sizes = tuple(map(math.prod, shapes))
        buffer = Buffer(first.dtype, max(map(most, sizes)), holds=sizes)
        lowering.store(View.of(buffer, first.shape), lowering.of(first))
        return buffer


def _advance(lowering: Lowering, state: dict[int, Buffer], new: dict[int, View]) -> None:
    """Copy the new state into place. A part that aliases the old state goes through a temporary."""
    moved = {slot: view for slot, view in new.items() if not (view.buffer is state[slot] and view.is_whole)}
    moved = _not_made_in_place(lowering.statements, state, moved)
    old = set(state.values())
    safe = {
        slot: lowering.fresh(view, view.shape) if view.buffer in old else view for slot, view in moved.items()
    }
    for slot, view in safe.items():
        lowering.store(View.of(state[slot], view.shape), view)


def _not_made_in_place(
    body: list[st.Statement], state: dict[int, Buffer], new: dict[int, View]
) -> dict[int, View]:
    """Have the body make a new part where the old one lies, if it is done with that. Returns the others."""
    uses = defaultdict(list)
    for at, statement in enumerate(body):
        for buffer in (buffer for inner in st.walk([statement]) for buffer in st.buffers(inner)):
            uses[buffer].append(at)
    made = {each.target.buffer for each in body if isinstance(each, st.Store)} - set(state.values())
    sources = Counter(buffer for view in new.values() for buffer in {each.buffer for each in st.views(view)})

    def suits(old: Buffer, view: View) -> bool:
        steps = [body[at] for at in uses[view.buffer]]
        return (
            view.is_whole
            and view.buffer in made
            and (sources[view.buffer], sources[old]) == (1, 0)
            and same(view.buffer.size, old.size)
            and all(isinstance(each, st.Store) for each in steps)
            and max(uses[old], default=-1) < uses[view.buffer][0]
        )

    homes = {view.buffer: state[slot] for slot, view in new.items() if suits(state[slot], view)}
    for at in {at for buffer in homes for at in uses[buffer]}:
        body[at] = st.rehomed(body[at], homes)
    return {slot: view for slot, view in new.items() if view.buffer not in homes}


@dataclass(frozen=True)
class Branch(_Statement):
    """Runs the block that its operand numbers, or the last if that is out of range."""

    choices: tuple[Block, ...] = field(repr=False)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.choices

    def evaluate(self, evaluator: Evaluator, index: Any) -> Any:
        return primitives.branch(index, [partial(evaluator.run, block) for block in self.choices])

    def lower(self, lowering: Lowering, value: Value) -> None:
        index, like = lowering.stored(value.args[0]), self.choices[0].results
        results = {slot: View.new(*like[slot].type) for slot in lowering.fusion.live_slots(value)}
        blocks = []
        for block in self.choices:
            with lowering.block(block) as statements:
                for slot, target in results.items():
                    lowering.store(target, lowering.of(block.results[slot]))
            blocks.append(statements)
        lowering.add(st.Branch(index, tuple(blocks)))
        lowering.results[value] = {slot: view.buffer for slot, view in results.items()}


@dataclass(frozen=True, eq=False)
class Carried(Primitive):
    """A loop-carried value, as the body sees it. Outside a run of the loop, it has its initial value."""

    slot: int
    type: ArrayType = field(repr=False)
    first: Value = field(repr=False)

    def infer(self) -> ArrayType:
        return self.type

    def evaluate(self, evaluator: Evaluator, first: Any) -> Any:
        return first

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        return lowering.held[value]


@dataclass(frozen=True)
class Result(Primitive):
    """One result of a loop or a branch."""

    slot: int
    type: ArrayType = field(repr=False)
    is_hoistable = False

    def infer(self, whole: Value) -> ArrayType:
        return self.type

    def evaluate(self, evaluator: Evaluator, whole: Any) -> Any:
        return whole[self.slot]

    def lower(self, lowering: Lowering, value: Value) -> Expression:
        return View.of(lowering.results[value.args[0]][self.slot], value.shape)
