"""The loop nest of an elementwise store or a reduction, vectorised along one axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from graphexec.native.ir import statements as st
from graphexec.native.ir.elementwise import identity
from graphexec.native.ir.sizes import Size, bounds, most, usual
from graphexec.native.ir.statements import Store, View
from graphexec.native.ir.types import FLOAT32, FLOAT64
from graphexec.native.llvm import arithmetic
from graphexec.native.llvm.access import Emitter, Point, Span, expression_cost
from graphexec.native.llvm.builder import Code, Index, Local, Reg
from graphexec.native.llvm.products import MAX_RUNNING_SUM, unravel
from graphexec.native.target import Target

Loop = tuple[int, int]  # (count, axis)

# How many neighbouring windows are reduced together, so that they share their loads.
_WINDOWS_AT_ONCE = 4
_UNROLLED_WINDOW, _UNROLLED_RUN = 3, 4
# In estimated cycles. A task cannot be interrupted, so if one would be longer, another loop is split.
_LONG_TASK = 8_000_000
_ENOUGH_TASKS, _SHORT_TASK = 12, 256  # The second is in elements.


class Nest:
    """A store with no product in it. Its tasks are the turns of one loop, or of the outermost few.

    `outer` loops over the result and `inner` over what is reduced. Lanes run along the last of `outer`,
    or `across` the last of `inner` if memory is better laid out for that.
    """

    def __init__(self, store: Store, target: Target) -> None:
        self.store = store
        self.reduce = store.total if isinstance(store.total, st.Reduce) else None
        repeated = self.reduce.operand if self.reduce else store.value
        reads = st.views(repeated)
        self.outer = st.merged_axes(store.target.shape, store.views())
        self.inner = _reduced_loops(self.reduce, reads) if self.reduce else []
        if self.inner and self.outer and not store.in_order and _gathers(self.outer[-1], reads):
            self.outer.sort(key=lambda loop: -_gathers(loop, reads))  # Terms far outnumber results.
        self.across = bool(self.inner) and (
            not self.outer or _fit(self.inner[-1], reads) > _fit(self.outer[-1], reads)
        )
        self.together = _WINDOWS_AT_ONCE if self.inner and not self.across and len(self.outer) > 2 else 1
        self.lanes = target.lanes(
            max(part.dtype.itemsize for part in st.nodes(store.value) + st.nodes(repeated))
        )
        # Several vectors at once hide latency. A costly formula does so by itself.
        work = expression_cost(repeated)
        self.width = self.lanes * (1 if work > 100 else 2 if work > 8 or self.together > 1 else 4)
        if store.in_order and self.outer and not _runs_along_a_row(store.target, self.outer[-1]):
            self.lanes = self.width = 1
        gathered = sum(_gathers(loop, reads) for loop in (self.inner if self.across else self.outer)[-1:])
        elements = math.prod(count for count, _ in [*self.outer, *self.inner])
        self.cost = 4 + elements * (work + 1 + gathered * self.lanes) // self.lanes
        self.splits_rows = len(self.outer) == 1 and not self.across  # Its tasks are turns of the vector loop.
        if len(self.outer) > 1 and usual(self.cost) > _LONG_TASK * usual(self.outer[0][0]):
            self._split_longest_loop()
        self.shared = 1 if self.splits_rows else self._loops_to_share(elements)
        if not self.outer or store.in_order:
            self.tasks = 1
        elif self.splits_rows:
            self.tasks = -(-self.outer[-1][0] // self.width)
        else:
            self.tasks = math.prod(count for count, _ in self.outer[: self.shared])

    def _loops_to_share(self, elements: int) -> int:
        """The outermost loop may have few turns, as a batch of one has. Then tasks span the next ones too."""
        scalar = len(self.outer) - (0 if self.across else 1 if self.together == 1 else 2)
        counts, shared = [count for count, _ in self.outer], 1
        while (
            shared < scalar
            and bounds(math.prod(counts[:shared]))[0] < _ENOUGH_TASKS
            and usual(elements) >= _SHORT_TASK * usual(math.prod(counts[: shared + 1]))
        ):
            shared += 1
        return shared

    def _split_longest_loop(self) -> None:
        longest = max(self.outer, key=lambda loop: usual(loop[0]))
        if longest is self.outer[-1] and not self.across:
            self.splits_rows = True
        elif not self.store.in_order:
            self.outer.sort(key=lambda loop: loop is not longest)

    def emit(self, emitter: Emitter, span: Span = None) -> None:
        for points in self._points(emitter.code, span):
            if self.reduce is None:
                emitter.finish(self.store, points[0])
                continue
            reduction = _Reduction(emitter, self.reduce, self.width if self.across else 1)
            totals = [self._across(reduction, *points)] if self.across else self._beside(reduction, points)
            for point, total in zip(points, totals, strict=True):
                emitter.finish(self.store, point, total)

    def _points(self, code: Code, span: Span) -> Iterator[list[Point]]:
        """Loop over the result, yielding the points to do together."""
        if self.across or not self.outer:
            yield from ([point] for point in self._task_loops(code, self.outer, span))
        elif self.splits_rows:
            for row in _scalar_loops(code, self.outer[:-1], Point()):
                yield from ([point] for point in self._vector_loop(code, self.outer[-1], row, span))
        elif self.together == 1:
            for row in self._task_loops(code, self.outer[:-1], span):
                yield from ([point] for point in self._vector_loop(code, self.outer[-1], row))
        else:
            count, axis = self.outer[-2]
            for row in self._task_loops(code, self.outer[:-2], span):
                for index, size in code.runs(count, self.together):
                    for point in self._vector_loop(code, self.outer[-1], row.at(axis, index)):
                        yield [point.at(axis, shift) for shift in range(size)]

    def _task_loops(self, code: Code, loops: list[Loop], span: Span) -> Iterator[Point]:
        if span is None:
            yield from _scalar_loops(code, loops, Point())
            return
        for task in code.range(*span):
            yield from _scalar_loops(code, loops[self.shared :], unravel(Point(), task, loops[: self.shared]))

    def _vector_loop(self, code: Code, loop: Loop, point: Point, span: Span = None) -> Iterator[Point]:
        count, axis = loop
        is_short = isinstance(count, Size) and min(usual(count), most(count)) < self.lanes
        whole = 0 if is_short or most(count) < self.width else count // self.width * self.width
        start, stop = 0, whole
        if span and whole:
            start, stop = span[0] * self.width, (span[1] * self.width).intrinsic("smin", whole)
        for index in code.range(start, stop, self.width):
            yield point.at(axis, index).along(axis, self.width)
        if whole != count:
            with code.when(span[1].equals(self.tasks)) if span else nullcontext():
                for index, lanes in _pieces(code, whole, count, 1 if is_short else self.lanes, self.width):
                    yield point.at(axis, index).along(axis, lanes)

    def _beside(self, reduction: _Reduction, points: list[Point]) -> list[Reg]:
        """Vectorise over results: each lane accumulates its own."""
        totals = [reduction.start(point.lanes) for point in points]
        for step in _scalar_loops(
            reduction.code,
            self.inner,
            Point(),
            unroll=_UNROLLED_WINDOW if len(self.inner) > 1 else _UNROLLED_RUN,
        ):
            for total, point in zip(totals, points, strict=True):
                for axis, index in [*step.index.items(), *step.shifts.items()]:
                    point = point.at(axis, index)
                reduction.add(total, point)
        return [arithmetic.cast(total.get(), reduction.reduce.dtype) for total in totals]

    def _across(self, reduction: _Reduction, point: Point) -> Reg:
        """Vectorise over one result's terms, and combine the lanes at the end."""
        total = reduction.start(min(self.width, 1 << (most(self.inner[-1][0]) - 1).bit_length()))
        for row in _scalar_loops(reduction.code, self.inner[:-1], point):
            for inner in self._vector_loop(reduction.code, self.inner[-1], row):
                reduction.add(total, inner)
        return arithmetic.cast(reduction.collapse(total.get()), reduction.reduce.dtype)


class _Reduction:
    def __init__(self, emitter: Emitter, reduce: st.Reduce, ways: int) -> None:
        """`ways` is how many running totals share the terms of one result."""
        self.emitter, self.code, self.reduce = emitter, emitter.code, reduce
        self.identity = identity(reduce.function, reduce.dtype)
        is_long = most(math.prod(reduce.reduced)) > 2 * MAX_RUNNING_SUM * ways
        self.dtype = (
            FLOAT64 if is_long and (reduce.function, reduce.dtype) == ("add", FLOAT32) else reduce.dtype
        )

    def start(self, lanes: int) -> Local:
        return Local(self.code.literal(self.identity, self.dtype, lanes))

    def add(self, total: Local, point: Point) -> None:
        so_far = total.get()
        match self.reduce:
            case st.Reduce("add", st.Apply("multiply" | "square", factors)) if self._may_fuse(so_far, point):
                first, last = (self._term(factors[at], point) for at in (0, -1))
                total.set(first.fma(last, so_far))
            case _:
                value = self._term(self.reduce.operand, point)
                if point.lanes < so_far.lanes:
                    value = value.shuffled(
                        [min(lane, point.lanes) for lane in range(so_far.lanes)], self.identity
                    )
                total.set(self._combine(so_far, value))

    def _term(self, expression: st.Expression, point: Point) -> Reg:
        return arithmetic.cast(self.emitter.evaluate(expression, point), self.dtype)

    def _may_fuse(self, so_far: Reg, point: Point) -> bool:
        return so_far.dtype.kind == "f" and point.lanes == so_far.lanes

    def collapse(self, total: Reg) -> Reg:
        while half := total.lanes // 2:
            total = self._combine(
                total.shuffled(list(range(half))), total.shuffled(list(range(half, 2 * half)))
            )
        return total

    def _combine(self, a: Reg, b: Reg) -> Reg:
        return arithmetic.apply(self.reduce.function, [a, b], self.dtype)


def _reduced_loops(reduce: st.Reduce, reads: list[View]) -> list[Loop]:
    shape = reduce.shape + reduce.reduced
    axes = sorted(
        range(len(reduce.shape), len(shape)),
        key=lambda axis: -sum(abs(usual(view.strides[axis])) for view in reads),
    )
    return st.merged_axes(shape, reads, axes)


def _runs_along_a_row(target: View, loop: Loop) -> bool:
    return (
        target.indices is not None and bool(target.strides[loop[1]]) and not target.indices.strides[loop[1]]
    )


def _gathers(loop: Loop, reads: Sequence[View]) -> int:
    """Count the views that a vector along this loop would have to read a lane at a time."""
    _, axis = loop
    return sum(
        view.strides[axis] not in (0, 1) or bool(view.indices and view.indices.strides[axis])
        for view in reads
    )


def _fit(loop: Loop, reads: Sequence[View]) -> tuple[int, int]:
    """Rank a loop as the one to vectorise."""
    return -_gathers(loop, reads), usual(loop[0])


def _scalar_loops(code: Code, loops: Sequence[Loop], point: Point, unroll: int = 1) -> Iterator[Point]:
    if not loops:
        yield point
        return
    (count, axis), *rest = loops
    for index in code.range(0, count, unroll=unroll):
        yield from _scalar_loops(code, rest, point.at(axis, index), unroll=unroll if len(rest) < 3 else 1)


def _pieces(code: Code, start: int, stop: int, lanes: int, width: int) -> Iterator[tuple[Index, int]]:
    """Split what a loop of this width leaves into whole registers, and the rest. Yields (index, lanes)."""
    if isinstance(count := stop - start, Size):
        whole = stop // lanes * lanes if 1 < lanes < width else start
        yield from ((index, lanes) for index in (code.range(start, whole, lanes) if whole != start else ()))
        yield from code.leftovers(whole, stop, lanes)
        return
    for length in [lanes << bit for bit in (1, 0) if count // lanes >> bit & 1] + [count % lanes]:
        if length:
            yield start, length
            start += length
