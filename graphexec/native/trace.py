"""The backend that stands in for the array primitives while a function runs on tracers.

Whatever has no tracer among its inputs is simply computed, so shape arithmetic and work on weights
disappear. Whatever does not depend on a loop's state is recorded outside that loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphexec.framework import primitives
from graphexec.framework.cell import Cell
from graphexec.framework.current import poll
from graphexec.framework.primitives import (
    Composite,
    Padding,
    Shape,
    State,
    Tensor,
    UntraceableError,
    is_static,
)
from graphexec.limits import check_size
from graphexec.native import arithmetic, dense, strings
from graphexec.native.target import Target
from graphexec.native.tracer import Opaque, Tracer, elementwise, fold_last
from graphexec.native.values import Block, Value

# These must stay where they are: behind a guard, or in the order of their failures.
_PINNED = ("guard", "take", "put", "loop", "branch", "result")
_ALWAYS_TRACED = ("loop", "read")
MAX_STATIC_SIZE = 16


class NeedsValuesError(UntraceableError):
    """Tracing could go on if it knew the values of these inputs, which look like shapes or flags."""

    def __init__(self, positions: set[int]) -> None:
        super().__init__("it needs the values of its inputs")
        self.positions = positions


def is_numeric(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic | Tracer) and x.dtype in arithmetic.TYPES


def may_be_known(x: Any) -> bool:
    """Say whether an input looks like a shape or a flag, so that code could be made for its very value."""
    return is_numeric(x) and x.dtype.kind in "bi" and x.size <= MAX_STATIC_SIZE


def sources_of(x: Any) -> set[int]:
    """Return the inputs that a tracer is computed from, if they all may be known. Otherwise, none."""
    values = [x.value] if isinstance(x, Tracer) else []
    seen = set(values)
    for value in values:
        if value.op in ("carried", "result") or (value.op == "input" and not may_be_known(Tracer(value))):
            return set()
        values += [arg for arg in dict.fromkeys(value.args) if arg not in seen]
        seen.update(value.args)
    return {value.params for value in values if value.op == "input"}


class Trace:
    """`on_change` is called if a variable that the trace took for a weight is later replaced."""

    def __init__(self, target: Target, on_change: Callable[[], None] | None) -> None:
        self.target = target
        self.on_change = on_change
        self.root = self.block = Block()
        self.examples: list[Any] = []
        self.cells: dict[Cell, Any] = {}  # the volatile ones, which are the last inputs
        self.hashed: set[int] = set()  # the string inputs, which the code sees as their hashes
        self._constants: dict[Any, Value] = {}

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
        if not is_numeric(example):
            return Opaque(position)
        if not example.size:
            return np.empty(example.shape, example.dtype)
        return Tracer(Value("input", (), example.dtype, example.shape, position, self.root))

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
        if 0 in shape:
            return np.empty(shape, dtype)
        values = tuple(self.traced(x).value for x in args)
        key = (op, values, dtype, shape, params)
        for block in self.block.outwards():
            if key in block.known:
                return Tracer(block.known[key])
        home = self.block if op in _PINNED else self._outermost(values)
        home.known[key] = Value(op, values, np.dtype(dtype), shape, params, home)
        home.values.append(home.known[key])
        return Tracer(home.known[key])

    def _outermost(self, args: Sequence[Value]) -> Block:
        """Leave every loop that the arguments are outside of, but no branch, which may not be taken."""
        parents = {arg.block.parent for arg in args}
        return next(block for block in self.block.outwards() if not block.repeats or block.parent in parents)

    def apply(self, on_numpy: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if on_numpy.__name__ not in _ALWAYS_TRACED and all(map(is_static, (*args, *kwargs.values()))):
            return on_numpy(*args, **kwargs)
        return getattr(self, on_numpy.__name__)(*args, **kwargs)

    def static(self, x: Tracer) -> Any:
        if positions := sources_of(x):
            raise NeedsValuesError(positions)
        raise UntraceableError("the shape of its result depends on data")

    def require(self, condition: Tensor, problem: Any = None, status: Any = None) -> None:
        self.record("guard", [self.traced(condition).all()], bool, ())

    def read(self, cell: Cell) -> Tensor:
        if not (cell.volatile and is_numeric(value := cell.value)):
            return cell.watch(self.on_change) if self.on_change else cell.value
        if cell not in self.cells:
            self.cells[cell] = self.input(value)
        return self.cells[cell]

    def fingerprints(self, x: Opaque) -> Tensor:
        example = self.examples[x.position]
        if not example.size:
            raise UntraceableError("it has no strings to hash")
        strings.hash_function()
        self.hashed.add(x.position)
        return Tracer(Value("input", (), np.dtype(np.uint64), example.shape, x.position, self.root))

    def take(self, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        if is_static(indices) and indices.ndim == 0:
            primitives.check_indices(indices, x.shape[axis])
            return x[(*[slice(None)] * axis, int(indices))]
        primitives.check_indices(indices, x.shape[axis])
        check_size(shape := (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
        return self.record("take", [x, indices], x.dtype, shape, axis)

    def put(self, x: Tensor, index: Tensor, row: Tensor) -> Tensor:
        primitives.check_indices(index, len(x))
        return self.record(
            "put", [x, index, np.broadcast_to(row, x.shape[1:]).astype(x.dtype)], x.dtype, x.shape
        )

    def pad(self, x: Tensor, padding: Padding, value: Tensor = None) -> Tensor:
        amounts = tuple((int(before), int(after)) for before, after in padding)
        check_size(
            shape := tuple(size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)), x.dtype
        )
        fill = x.dtype.type(0) if value is None else value
        if not x.size:
            return np.broadcast_to(fill, shape)
        return x if shape == x.shape else self.record("pad", [x, fill], x.dtype, shape, amounts)

    def windows(
        self, x: Tracer, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
    ) -> Tensor:
        shape, steps = primitives.window_view(x.shape, (1,) * x.ndim, sizes, strides, dilations)
        space = range(1, x.ndim - 1)
        return x.view_as(shape, list(zip([0, *space, *space, x.ndim - 1], steps, strict=True)))

    def sum_of_products(self, a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
        if not (a.size and b.size):
            return primitives.sum_of_products(np.zeros(a.shape, a.dtype), np.zeros(b.shape, b.dtype), axes)
        products = elementwise("multiply", [a, b], a.dtype, stored=False)
        kept = [axis for axis in range(products.ndim) if axis not in axes]
        check_size([products.shape[axis] for axis in kept], a.dtype)
        return fold_last("add", products.transpose([*kept, *axes]), len(axes), in_stages=False)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return dense.matmul(a, b, self.target)

    def conv(self, x: Tensor, weights: Tensor, strides: Shape, dilations: Shape, padding: Padding) -> Tensor:
        return dense.conv(x, weights, strides, dilations, padding, self.target)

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
                fresh = {at: x for at, x in enumerate(after) if at not in changed and not _same(x, state[at])}
                if not fresh:
                    self._finish(
                        block, [leaf for at in first for leaf in _flatten(after[at], [carried[at]])], leaves
                    )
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
