"""Loops and branches on tracers. Each body becomes a Block, and each value that varies becomes a Value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from graphexec.arrays.primitives import (
    Composite,
    Shape,
    State,
    Tensor,
    UntraceableError,
    is_static,
    tensor_of,
)
from graphexec.errors import InvalidArgumentError
from graphexec.native.ir.primitives import Branch, Loop, Result
from graphexec.native.ir.sizes import example, most, symbols_of
from graphexec.native.ir.types import INT64, ArrayType, is_numeric
from graphexec.native.ir.values import Block, Value
from graphexec.native.trace.tracer import Tracer, current_trace, is_array

if TYPE_CHECKING:
    from graphexec.native.trace.recorder import Trace

Leaves = dict[int, list[Tensor]]  # the tensors in some slots of a state
_Axis = tuple[int, int, int]  # a slot, a tensor in it, and an axis of that


def loop(condition: Callable[..., Tensor], body: Callable[..., State], state: State) -> State:
    return _LoopTracer(current_trace(), condition, body).run(state)


class _LoopTracer:
    """Retraces the body to a fixed point, to find which slots of the state and which of their sizes change.

    Only those slots become tracers. A size that changes is carried too, and measured before each turn.
    """

    def __init__(self, trace: Trace, condition: Callable[..., Tensor], body: Callable[..., State]) -> None:
        self.trace, self.condition, self.body = trace, condition, body
        self.changed: dict[int, Any] = {}  # for each slot, something that the body has put there
        self.varying: list[_Axis] = []

    def run(self, state: State) -> State:
        # An outer loop traces this one again. Starting afresh would double the work at each level.
        name = getattr(self.body, "__self__", None), getattr(self.body, "__code__", None), self.trace.locate()
        known = self.trace.changing_slots.get((name, len(state)), ())
        self.changed = {slot: state[slot] for slot in known if is_array(state[slot])}
        results = self._until_fixed(state)
        self.trace.changing_slots[name, len(state)] = set(self.changed)
        return results

    def _until_fixed(self, state: State) -> State:
        while True:
            was_fixed = not self.varying
            try:
                if (results := self._attempt(state)) is not None:
                    return results
            except InvalidArgumentError:
                # The body may be invalid for the shapes of a loop that runs no turns.
                if self.trace.expect(self.condition(*state)):
                    raise
                return state
            if was_fixed and self._starts_small(state):
                # A state that changes size often starts empty or with one row, and then its first turn
                # takes other paths than later ones. So peel that turn.
                if not self.trace.expect(self.condition(*state)):
                    return state
                state = self.body(*state)

    def _starts_small(self, state: State) -> bool:
        first = self._first(state)
        return any(example(first[slot][at].shape[axis]) < 2 for slot, at, axis in self.varying)

    def _first(self, state: State) -> Leaves:
        return {slot: _flatten(state[slot], [self.changed[slot]]) for slot in sorted(self.changed)}

    def _attempt(self, state: State) -> State | None:
        trace = self.trace
        first = self._first(state)
        test, block = (Block(trace.block, repeats=True) for _ in range(2))
        made = len(trace.symbols.all)
        starts = self._with_sizes(first)
        with trace.inside(test):
            parameters = self._received(
                first, lambda at, shape: trace.carried(block, starts[at], shape), trace.measure
            )
            carried = _replaced(state, parameters)
            with trace.inside(block):
                after = self.body(*carried)
                last = {slot: _flatten(after[slot], [carried[slot]]) for slot in first}
                if self._learns(state, after, parameters, last, made):
                    return None
                block.results = [trace.traced(x).value for x in self._with_sizes(last)]
            test.results = [trace.traced(self.condition(*carried)).value]
        whole = trace.record_flow(Loop(test, block), starts, has_symbols=len(trace.symbols.all) > made)
        room = max((most(parameters[slot][at].shape[axis]) for slot, at, axis in self.varying), default=0)
        results = self._received(
            first,
            lambda at, shape: trace.record(Result(at, ArrayType(starts[at].dtype, shape)), whole),
            partial(trace.measure_lazily, room=room),
        )
        return _replaced(state, results)

    def _with_sizes(self, leaves: Leaves) -> list[Tensor]:
        """Return all that is carried: the sizes that vary, and then the tensors."""
        sizes = (tensor_of(leaves[slot][at].shape[axis], INT64) for slot, at, axis in self.varying)
        return [*sizes, *chain(*leaves.values())]

    def _received(
        self, like: Leaves, receive: Callable[[int, Shape], Tensor], measure: Callable[[Tensor], Any]
    ) -> Leaves:
        """Undo `_with_sizes`, given what makes the tensor at a position."""
        sizes = {axis: measure(receive(at, ())) for at, axis in enumerate(self.varying)}
        received: Leaves = {slot: [] for slot in like}
        places = [(slot, at) for slot, tensors in like.items() for at in range(len(tensors))]
        for position, (slot, at) in enumerate(places, len(sizes)):
            shape = tuple(sizes.get((slot, at, axis), size) for axis, size in enumerate(like[slot][at].shape))
            received[slot].append(receive(position, shape))
        return received

    def _learns(self, state: State, after: State, given: Leaves, last: Leaves, made: int) -> bool:
        """Record the slots and sizes that this turn newly changed, and say whether there were any."""
        if slots := {
            slot: x
            for slot, x in enumerate(after)
            if (len(last[slot]) > len(given[slot]) if slot in given else not _same(x, state[slot]))
        }:
            self.changed |= slots
            return True
        known, inner = len(self.varying), set(self.trace.symbols.all[made:])
        for slot in given:
            for at, (old, new) in enumerate(zip(given[slot], last[slot], strict=True)):
                if (old.dtype, old.ndim) != (new.dtype, new.ndim):
                    raise UntraceableError("a rank differs from one turn of a loop to another")
                for axis, (was, size) in enumerate(zip(old.shape, new.shape, strict=True)):
                    if (slot, at, axis) not in self.varying and (
                        example(was) != example(size) or symbols_of(size) & inner or was != size
                    ):
                        self.varying.append((slot, at, axis))
        return len(self.varying) > known


def branch(index: Tensor, branches: Sequence[Callable[[], State]]) -> State:
    trace = current_trace()
    blocks, made = tuple(Block(trace.block) for _ in branches), len(trace.symbols.all)
    outcomes = []
    for block, run in zip(blocks, branches, strict=True):
        with trace.inside(block):
            outcomes.append(run())
    choices = list(zip(*outcomes, strict=True))
    differing = [at for at, peers in enumerate(choices) if not all(_same(peers[0], x) for x in peers[1:])]
    differing = differing if len(branches) > 1 else list(range(len(choices)))
    for block, outcome in zip(blocks, outcomes, strict=True):
        with trace.inside(block):
            flat = {at: _flatten(outcome[at], choices[at]) for at in differing}
            block.results = [trace.traced(x).value for x in chain(*flat.values())]
    if not _are_alike([block.results for block in blocks], set(trace.symbols.all[made:])):
        chosen = int(trace.guess(index))
        return branches[chosen if 0 <= chosen < len(branches) else -1]()
    whole = trace.record_flow(Branch(blocks), [index], has_symbols=len(trace.symbols.all) > made)
    results = (trace.record(Result(at, x.type), whole) for at, x in enumerate(blocks[0].results))
    return _replaced(outcomes[0], _regrouped(flat, results))


def _are_alike(results: list[list[Value]], inner: set[Any]) -> bool:
    """Say whether the branches give the same types and shapes, with no size that is local to one."""
    outlines = [[(x.dtype, *map(example, x.shape)) for x in each] for each in results]
    shapes = [[x.shape for x in each] for each in results]
    return (
        outlines.count(outlines[0]) == len(outlines)
        and not symbols_of(shapes) & inner
        and shapes.count(shapes[0]) == len(shapes)
    )


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tracer) and isinstance(b, Tracer):
        return a.value is b.value
    if a is not b and is_numeric(a) and is_numeric(b) and is_static(a) and is_static(b):
        return bool((a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes()))
    return a is b


def _flatten(value: Any, peers: Sequence[Any]) -> list[Tensor]:
    if isinstance(value, Composite):
        return value.flatten(peers)
    if not is_array(value):
        raise UntraceableError("a loop or a branch chooses among values that are neither numbers nor strings")
    return [value]


def _regrouped(like: Leaves, tensors: Iterator[Tensor]) -> Leaves:
    return {slot: [next(tensors) for _ in old] for slot, old in like.items()}


def _replaced(state: State, leaves: Leaves) -> State:
    """Return the state with new tensors in the slots that were flattened."""
    new = list(state)
    for slot, tensors in leaves.items():
        new[slot] = state[slot].unflatten(tensors) if isinstance(state[slot], Composite) else tensors[0]
    return new
