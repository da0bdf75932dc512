"""The backend that stands in for the array primitives while a function runs on tracers.

Whatever has no tracer among its inputs is simply computed, so shape arithmetic and work on weights
disappear. Whatever does not depend on a loop's state is recorded outside that loop.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphexec.framework import primitives
from graphexec.framework.cell import Cell
from graphexec.framework.current import poll
from graphexec.framework.handles import ResourceHandle
from graphexec.framework.primitives import Composite, Shape, State, Tensor, UntraceableError, is_static
from graphexec.native import arithmetic, dense, evaluation, forms, sizes, strings
from graphexec.native.code import is_half
from graphexec.native.evaluation import MAX_STATIC_SIZE
from graphexec.native.sizes import NeedsNumberError, Number, Size, Symbol, same, symbols_of
from graphexec.native.target import Target
from graphexec.native.tracer import Opaque, Tracer, apply_ufunc
from graphexec.native.values import Block, Reindex, Value

# These must stay where they are: behind a guard, or in the order of their failures.
_PINNED = ("guard", "take", "put", "loop", "branch", "result")
_ALWAYS_TRACED = ("loop", "read", "room", "static")
_FROM_DATA = "the shape of its result depends on data"
_LARGEST_MEASURE = 1 << 31
# Memory is planned for the largest sizes. Beyond these, that would waste too much.
_SPARE_BYTES, _SPARE_FACTOR = 16 << 20, 64


class Extent(NamedTuple):
    """The sizes to accept along some axes, each given as (input, axis), which must all agree."""

    axes: Sequence[tuple[int, int]]
    least: int
    most: int


@dataclass(frozen=True)
class Latitude:
    """How far the code's inputs may differ from the examples.

    A size that depends on data may be twice the example's, or `slack` if that is more. Where `static` must
    give a real number, the code guesses that it stays the example's. `guessed` numbers the calls that do.
    """

    extents: Sequence[Extent] = ()
    slack: int = 32
    guessed: Container[int] = field(default_factory=frozenset)
    may_read_data: bool = True


def is_numeric(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic | Tracer) and (
        x.dtype in arithmetic.TYPES or is_half(x.dtype)
    )


def is_lasting_handle(x: Any) -> bool:
    """Say whether it names a variable, which code can be made for."""
    return isinstance(x, ResourceHandle) and issubclass(x.kind, Cell) and x.owned is None


class Trace:
    """`on_change` is called if a variable that the trace took for a weight is later replaced."""

    def __init__(self, target: Target, latitude: Latitude, on_change: Callable[[], None] | None) -> None:
        self.target, self.latitude, self.on_change = target, latitude, on_change
        self.root = self.block = Block()
        self.examples: list[Any] = []
        self.shapes: list[Shape] = []  # of the inputs
        self.cells: dict[Cell, Any] = {}  # the volatile ones, which are the last inputs
        self.hashed: set[int] = set()  # the string inputs, which the code sees as their hashes
        self.ledger = sizes.Ledger(lambda size: self._keep(self.root, "assume", (), bool, (), size))
        self.measured: dict[Symbol, int] = {}  # each with the number of the call that made it
        self.reads_data = False  # If so, inputs of the right shapes may still not suit the code.
        self.made_room = False
        self._calls = itertools.count()
        self._values = evaluation.Examples()
        self._constants: dict[Any, Value] = {}
        self._measures: dict[Value, Size] = {}
        self._axes: dict[tuple[int, int], Size] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = primitives.backend.set(self)
        try:
            yield
        finally:
            primitives.backend.reset(token)

    def input(self, example: Any) -> Any:
        position = len(self.examples)
        self.examples.append(example)
        given = example.shape if isinstance(example, np.ndarray) else ()
        self.shapes.append(tuple(self._input_size((position, axis), size) for axis, size in enumerate(given)))
        if not is_numeric(example):
            return example if is_lasting_handle(example) else Opaque(position)
        return self._input(position, example)

    def _input_size(self, axis: tuple[int, int], size: int) -> Number:
        for axes, least, most in self.latitude.extents:
            if axis in axes and axis not in self._axes:
                self._axes |= dict.fromkeys(axes, self.ledger.symbol(size, max(size, most // 2), least, most))
        return self._axes.get(axis, size)

    def _input(self, position: int, elements: Any) -> Tensor:
        if same(math.prod(shape := self.shapes[position]), 0):
            return self._empty(shape, elements.dtype)
        value = Value("input", (), elements.dtype, shape, position, self.root)
        self._values.known[value] = np.asarray(elements)
        return Tracer(value)

    def arrays(self) -> dict[int, Any]:
        """Return, by position, the examples of the inputs that the code checks and reads."""
        return {at: x for at, x in enumerate(self.examples) if is_numeric(x) or at in self.hashed}

    def traced(self, x: Tensor) -> Tracer:
        if isinstance(x, Tracer):
            return x
        if not is_numeric(x):
            raise UntraceableError(f"machine code cannot hold {getattr(x, 'dtype', type(x).__name__)}")
        key = (x.dtype, x.shape, x.tobytes()) if x.size <= MAX_STATIC_SIZE else id(x)
        if key not in self._constants:
            self._constants[key] = Value("constant", (), x.dtype, x.shape, np.asarray(x), self.root)
        return Tracer(self._constants[key])

    def record(self, op: str, args: Sequence[Tensor], dtype: Any, shape: Shape, params: Any = None) -> Tensor:
        poll()
        if same(math.prod(shape), 0):
            return self._empty(shape, dtype)
        values = tuple(self.traced(x).value for x in args)
        if self.ledger.symbols:
            if (
                known := evaluation.folded(Value(op, values, np.dtype(dtype), shape, params, self.root))
            ) is not None:
                return self._of_sizes(known, dtype)
            if op not in ("view", "reshape"):
                _check_spare(math.prod(shape) * np.dtype(dtype).itemsize)
        home = self.block if op in _PINNED else self._outermost(values) if values else self.root
        return Tracer(self._keep(home, op, values, dtype, shape, params))

    def _keep(
        self, home: Block, op: str, args: tuple[Value, ...], dtype: Any, shape: Shape, params: Any
    ) -> Value:
        key = (op, args, dtype, shape, params)
        for block in self.block.outwards():
            if key in block.known:
                return block.known[key]
        home.known[key] = Value(op, args, np.dtype(dtype), shape, params, home)
        home.values.append(home.known[key])
        return home.known[key]

    def _empty(self, shape: Shape, dtype: Any) -> Tensor:
        if not symbols_of(shape):
            return np.empty(shape, dtype)
        nothing = self.traced(np.zeros((), dtype)).value
        return Tracer(
            self._keep(self.root, "view", (nothing,), dtype, shape, Reindex((), ((0, 0),) * len(shape)))
        )

    def _of_sizes(self, elements: Any, dtype: Any) -> Tensor:
        if not symbols_of(listed := tuple(elements.flat)):
            return elements.astype(dtype)
        return Tracer(self._keep(self.root, "sizes", (), dtype, elements.shape, listed))

    def _outermost(self, args: Sequence[Value]) -> Block:
        """Leave every loop that the arguments are outside of, but no branch, which may not be taken."""
        parents = {arg.block.parent for arg in args}
        return next(block for block in self.block.outwards() if not block.repeats or block.parent in parents)

    def apply(self, on_numpy: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given, name = (*args, *kwargs.values()), on_numpy.__name__
        is_symbolic = self.ledger.symbols and symbols_of(given)
        if name not in _ALWAYS_TRACED and all(map(is_static, given)) and not is_symbolic:
            return on_numpy(*args, **kwargs)
        return (getattr(self, name, None) or getattr(forms, name))(*args, **kwargs)

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Tensor:
        return apply_ufunc(ufunc, method, inputs, options)

    def static(self, x: Tensor) -> Any:
        call = next(self._calls)
        if is_static(x):
            return x.tolist()
        if (known := evaluation.as_sizes(x.value)) is not None:
            return known.tolist()
        if not evaluation.is_small(x.shape):
            raise (
                NeedsNumberError(symbols_of(x.shape)) if symbols_of(x.shape) else UntraceableError(_FROM_DATA)
            )
        if x.dtype.kind not in "iu" or call in self.latitude.guessed:
            return self._guess(x).tolist()
        elements = (self._measure(x[place], call, None) for place in np.ndindex(x.shape))
        return np.fromiter(elements, object).reshape(x.shape).tolist()

    def measure(self, count: Tensor, limit: Number | None = None) -> Number:
        """As `static`, for a count that can never be above `limit`."""
        call = next(self._calls)
        if not isinstance(count, Tracer) or count.value.op == "sizes":
            return self.static(count)
        return int(self._guess(count)) if call in self.latitude.guessed else self._measure(count, call, limit)

    def _measure(self, x: Tracer, call: int, limit: Number | None) -> Number:
        if x.value not in self._measures:
            if not 0 <= (example := int(self._example(x))) < _LARGEST_MEASURE:
                return int(self._guess(x))
            most = (
                max(1 << (2 * example).bit_length(), self.latitude.slack)
                if limit is None
                else sizes.most(limit)
            )
            self._measures[x.value] = self.ledger.symbol(example, example, 0, most)
            self.measured[symbol := self.ledger.symbols[-1]] = call
            self._keep(self.root, "measure", (x.value,), bool, (), symbol)
        return self._measures[x.value]

    def _guess(self, x: Tracer) -> Any:
        example = self._example(x)
        with self._inside(self.root):
            self.require(x == example)
        return example

    def _example(self, x: Tracer) -> Any:
        if x.value.block is not self.root or not self.latitude.may_read_data:
            raise UntraceableError(_FROM_DATA)
        self.reads_data = True
        return self._values.of(x.value)

    def room(self, needed: Number) -> Number:
        if not self.latitude.may_read_data:
            raise UntraceableError(_FROM_DATA)
        self.reads_data = self.made_room = True
        return needed + self.latitude.slack

    def require(self, condition: Tensor, problem: Any = None, status: Any = None) -> None:
        self.record("guard", [self.traced(condition).all()], bool, ())

    def read(self, cell: Cell) -> Tensor:
        if not (cell.volatile and is_numeric(value := cell.value)):
            return cell.watch(self.on_change) if self.on_change else cell.value
        if cell not in self.cells:
            self.cells[cell] = self.input(value)
        return self.cells[cell]

    def fingerprints(self, x: Opaque) -> Tensor:
        strings.hash_function()
        self.hashed.add(x.position)
        return self._input(x.position, primitives.fingerprints(self.examples[x.position]))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return dense.matmul(a, b)

    def loop(self, condition: Callable[..., Tensor], body: Callable[..., State], state: State) -> State:
        """Trace the body until it is known which parts of the state change. Only those become tracers."""
        changed: dict[int, Any] = {}  # for each, something that the body has put there
        while True:
            first = {slot: _flatten(state[slot], [changed[slot]]) for slot in sorted(changed)}
            block = Block(self.block, repeats=True)
            leaves = [leaf for tensors in first.values() for leaf in tensors]
            block.parameters = [
                Value("carried", (), x.dtype, x.shape, at, block) for at, x in enumerate(leaves)
            ]
            carried = _replaced(state, first, map(Tracer, block.parameters))
            with self._inside(block):
                after = body(*carried)
                flat = {at: _flatten(after[at], [carried[at]]) for at in first}
                fresh = {
                    at: x
                    for at, x in enumerate(after)
                    if (len(flat[at]) > len(first[at]) if at in first else not _same(x, state[at]))
                }
                if not fresh:
                    self._finish(block, list(itertools.chain(*flat.values())), leaves)
                    break
            changed |= fresh
        with self._inside(test := Block(self.block, repeats=True)):
            test.results = [self.traced(condition(*carried)).value]
        return _replaced(state, first, self._results("loop", leaves, (test, block), leaves))

    def branch(self, index: Tensor, branches: Sequence[Callable[[], State]]) -> State:
        blocks = tuple(Block(self.block) for _ in branches)
        outcomes = []
        for block, run in zip(blocks, branches, strict=True):
            with self._inside(block):
                outcomes.append(run())
        choices = list(zip(*outcomes, strict=True))
        differing = [at for at, peers in enumerate(choices) if not all(_same(peers[0], x) for x in peers[1:])]
        differing = differing if len(branches) > 1 else list(range(len(choices)))
        leaves: list[Tensor] = []
        for block, outcome in zip(blocks, outcomes, strict=True):
            with self._inside(block):
                flat = {at: _flatten(outcome[at], choices[at]) for at in differing}
            tensors = [leaf for group in flat.values() for leaf in group]
            self._finish(block, tensors, leaves := leaves or tensors)
        return _replaced(outcomes[0], flat, self._results("branch", [index], blocks, leaves))

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def _finish(self, block: Block, results: Sequence[Tensor], like: Sequence[Tensor]) -> None:
        if [(x.dtype, x.shape) for x in results] != [(x.dtype, x.shape) for x in like]:
            raise UntraceableError("a shape differs from one turn of a loop, or one branch, to another")
        block.results = [self.traced(x).value for x in results]

    def _results(
        self, op: str, args: Sequence[Tensor], blocks: tuple[Block, ...], like: Sequence[Tensor]
    ) -> Iterator[Tensor]:
        whole = self.record(op, args, bool, (), blocks)
        return iter([self.record("result", [whole], x.dtype, x.shape, at) for at, x in enumerate(like)])


def _check_spare(size: Number) -> None:
    if sizes.most(size) > max(_SPARE_BYTES, _SPARE_FACTOR * sizes.usual(size)):
        raise NeedsNumberError(symbols_of(size))


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tracer) and isinstance(b, Tracer):
        return a.value is b.value
    if a is not b and is_numeric(a) and is_numeric(b) and is_static(a) and is_static(b):
        return bool((a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes()))
    return a is b


def _flatten(value: Any, peers: Sequence[Any]) -> list[Tensor]:
    if isinstance(value, Composite):
        return value.flatten(peers)
    if not is_numeric(value):
        raise UntraceableError("a loop or a branch chooses among values that are not arrays of plain numbers")
    return [value]


def _replaced(state: State, slots: dict[int, list[Tensor]], leaves: Iterator[Tensor]) -> State:
    """Return the state with new tensors in the slots that were flattened."""
    new = list(state)
    for slot, old in slots.items():
        tensors = [next(leaves) for _ in old]
        new[slot] = state[slot].unflatten(tensors) if isinstance(state[slot], Composite) else tensors[0]
    return new
