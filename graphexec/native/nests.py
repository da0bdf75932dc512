"""The loop nest of an elementwise store or a reduction, vectorised along one axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from graphexec.native import arithmetic
from graphexec.native import statements as st
from graphexec.native.code import INT64, Code, Index, Reg, Variable
from graphexec.native.statements import Buffer, Expression, Store, View
from graphexec.native.target import Target

Loops = Sequence[tuple[int, int]]  # (count, axis)
Span = tuple[Index, Index] | None  # which of a store's tasks to do; None for all


@dataclass(frozen=True)
class Place:
    """Where a nest has got to: an index for some axes, and a run of lanes along one of them."""

    index: Mapping[int, Index]
    axis: int | None = None
    lanes: int = 1

    def at(self, axis: int, index: Index) -> Place:
        return replace(self, index={**self.index, axis: index})

    def stride(self, view: View | None) -> int:
        return 0 if view is None or self.axis is None or self.lanes == 1 else view.strides[self.axis]

    def each_lane(self) -> list[Place]:
        assert self.axis is not None
        return [Place({**self.index, self.axis: self.index[self.axis] + lane}) for lane in range(self.lanes)]


@dataclass(frozen=True)
class Scope:
    """A function being written, and the pointers through which it reaches buffers."""

    code: Code
    pointer: Callable[[Buffer], str]
    target: Target

    def offset(self, view: View, place: Place) -> Index:
        offset: Index = view.offset
        for axis, index in place.index.items():
            offset = offset + index * view.strides[axis] if view.strides[axis] else offset
        if view.indices is not None:
            offset += arithmetic.cast(self.load(view.indices, Place(place.index)), INT64) * view.step
        return offset

    def load(self, view: View, place: Place) -> Reg:
        stride = place.stride(view)
        if place.stride(view.indices) or stride not in (0, 1):
            return self.code.vector([self.load(view, lane) for lane in place.each_lane()])
        value = self.code.load(
            self.pointer(view.buffer), view.dtype, self.offset(view, place), place.lanes if stride else 1
        )
        return value if stride else value.splat(place.lanes)

    def store(self, view: View, place: Place, value: Reg) -> None:
        if place.lanes == 1 or place.stride(view) == 1:
            self.code.store(value, self.pointer(view.buffer), self.offset(view, place))
            return
        for at, lane in enumerate(place.each_lane()):
            self.store(view, lane, value.lane(at))

    def evaluate(self, expression: Expression, place: Place, total: Reg | None = None) -> Reg:
        done: dict[int, Reg] = {}

        def visit(node: Expression) -> Reg:
            if id(node) in done:
                return done[id(node)]
            match node:
                case View():
                    value = self.load(node, place)
                case st.Literal():
                    value = self.code.literal(node.value, node.dtype, place.lanes)
                case st.Apply():
                    value = arithmetic.apply(node.function, list(map(visit, node.args)), node.dtype)
                case _:
                    assert total is not None
                    value = total
            return done.setdefault(id(node), value)

        return visit(expression)

    def finish(self, store: Store, place: Place, total: Reg | None = None) -> None:
        self.store(store.target, place, self.evaluate(store.value, place, total))


def expression_cost(expression: Expression) -> int:
    return sum(
        arithmetic.cost(node.function, node.dtype) if isinstance(node, st.Apply) else isinstance(node, View)
        for node in st.nodes(expression)
    )


class Nest:
    """A store with no product in it. Its tasks are the turns of its outermost loop."""

    def __init__(self, store: Store, target: Target) -> None:
        self.store = store
        self.fold = store.total if isinstance(store.total, st.Fold) else None
        operands = st.views(self.fold.operand) if self.fold else []
        shape = store.target.shape
        self.outer = st.merged_axes(shape, store.outer_views + operands)
        self.inner = _reduced_loops(self.fold, operands) if self.fold else []
        # Lanes run across what is reduced if its memory is better laid out for that than the result's.
        self.across = bool(self.inner) and (
            not self.outer or _fit(self.inner[-1], operands) > _fit(self.outer[-1], operands)
        )
        parts = st.nodes(store.value) + (st.nodes(self.fold.operand) if self.fold else [])
        self.lanes = target.lanes(max(2, *(part.dtype.itemsize for part in parts)))
        repeated = expression_cost(self.fold.operand if self.fold else store.value)
        # Several vectors at once hide latency. A costly formula has enough to do without.
        self.width = self.lanes * (4 if repeated < 8 else 2 if repeated < 100 else 1)
        reduced = math.prod(count for count, _ in self.inner)
        strided = sum(
            _fit((self.inner if self.across else self.outer or [(1, 0)])[-1], [view])[0]
            for view in operands or store.outer_views
            if view.shape
        )
        per_element = (repeated * reduced + 1) / self.lanes - strided * reduced
        self.cost = 4 + int(math.prod(shape) * per_element)
        self.block = self.width if len(self.outer) == 1 and not self.across else 1
        self.tasks = max(self.outer[0][0] // self.block, 1) if self.outer else 1

    def emit(self, scope: Scope, span: Span = None) -> None:
        for place in self._places(scope.code, span):
            scope.finish(self.store, place, self._total(scope, place) if self.fold else None)

    def _places(self, code: Code, span: Span) -> Iterator[Place]:
        if self.across or not self.outer:
            yield from _scalar_loops(code, self.outer, Place({}), span)
        elif len(self.outer) == 1:
            yield from self._vector_loop(code, self.outer[0], Place({}), span)
        else:
            for place in _scalar_loops(code, self.outer[:-1], Place({}), span):
                yield from self._vector_loop(code, self.outer[-1], place)

    def _vector_loop(
        self, code: Code, loop: tuple[int, int], place: Place, span: Span = None
    ) -> Iterator[Place]:
        count, axis = loop
        whole = count - count % self.width
        start, stop = (
            (0, whole) if span is None or not whole else (span[0] * self.width, span[1] * self.width)
        )
        for index in code.range(start, stop, self.width):
            yield Place({**place.index, axis: index}, axis, self.width)
        if whole < count:
            with code.when(code.index(span[1] if span else self.tasks).equals(self.tasks)):
                for lanes in _pieces(count - whole, self.lanes):
                    yield Place({**place.index, axis: whole}, axis, lanes)
                    whole += lanes

    def _total(self, scope: Scope, place: Place) -> Reg:
        assert self.fold is not None
        code, name, dtype = scope.code, self.fold.function, self.fold.dtype
        identity = arithmetic.identity(name, dtype)
        if not self.across:
            total = Variable(code.literal(identity, dtype, place.lanes))
            for inner in _scalar_loops(code, self.inner, place, unroll=3):
                total.set(self._combined(scope, total.get(), inner))
            return total.get()
        lanes = min(self.width, 1 << (self.inner[-1][0] - 1).bit_length())
        total = Variable(code.literal(identity, dtype, lanes))
        for row in _scalar_loops(code, self.inner[:-1], place):
            for inner in self._vector_loop(code, self.inner[-1], row):
                total.set(self._combined(scope, total.get(), inner))
        halved = total.get()
        while lanes := lanes // 2:
            halves = [halved.shuffled(list(range(start, start + lanes))) for start in (0, lanes)]
            halved = arithmetic.apply(name, halves, dtype)
        return halved

    def _combined(self, scope: Scope, total: Reg, place: Place) -> Reg:
        assert self.fold is not None
        name, operand = self.fold.function, self.fold.operand
        is_dot = (
            name == "add" and isinstance(operand, st.Apply) and operand.function in ("multiply", "square")
        )
        if (
            is_dot
            and isinstance(operand, st.Apply)
            and total.dtype.kind == "f"
            and place.lanes == total.lanes
        ):
            factors = [scope.evaluate(arg, place) for arg in operand.args]
            return factors[0].fma(factors[-1], total)
        value = scope.evaluate(operand, place)
        if place.lanes < total.lanes:
            picks = [min(lane, place.lanes) for lane in range(total.lanes)]
            value = value.shuffled(picks, arithmetic.identity(name, total.dtype))
        return arithmetic.apply(name, [total, value], total.dtype)


def _reduced_loops(fold: st.Fold, operands: list[View]) -> Loops:
    shape = fold.shape + fold.reduced
    axes = sorted(
        range(len(fold.shape), len(shape)),
        key=lambda axis: -sum(abs(view.strides[axis]) for view in operands),
    )
    return st.merged_axes(shape, operands, axes)


def _fit(loop: tuple[int, int], operands: Sequence[View]) -> tuple[int, int]:
    """Rank a loop as the one to vectorise: by how few operands must be gathered, then by its length."""
    count, axis = loop
    return -sum(view.strides[axis] not in (0, 1) for view in operands), count


def _scalar_loops(
    code: Code, loops: Loops, place: Place, span: Span = None, unroll: int = 1
) -> Iterator[Place]:
    if not loops:
        yield place
        return
    (count, axis), *rest = loops
    for index in code.range(*(span or (0, count)), unroll=unroll):
        yield from _scalar_loops(code, rest, place.at(axis, index), unroll=unroll)


def _pieces(count: int, lanes: int) -> list[int]:
    """Split what a vector loop leaves into vectors that fill whole registers, and one that does not."""
    whole = [lanes << bit for bit in (1, 0) if count // lanes >> bit & 1]
    return whole + [count % lanes] * bool(count % lanes)
