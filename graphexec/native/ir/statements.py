"""The loop IR: stores into buffers, with guards, loops and branches around them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from graphexec.arrays.primitives import Shape
from graphexec.native.ir.sizes import Size, Symbol, exact_quotient, most, same_shape


@dataclass(eq=False)
class Buffer:
    dtype: np.dtype[Any]
    size: int
    kind: str = "temporary"  # or "input", "output", "constant", "counting", or "scratch" in a fused statement
    source: Any = None  # an input's or output's position, or a constant's array
    holds: tuple[Any, ...] = ()  # If its size is only a bound, the sizes that it must really hold.

    @property
    def nbytes(self) -> int:
        """An upper bound on its size."""
        return max(most(self.size), 0) * self.dtype.itemsize


# It takes no memory: each of its elements is its own position.
COUNTING = Buffer(np.dtype(np.int64), 1 << 63, "counting")


@dataclass(frozen=True)
class View:
    """Element i lies at `offset + i . strides`, plus `step * indices[i]` if it has indices."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Any = 0
    indices: View | None = None
    step: int = 0

    @classmethod
    def of(cls, buffer: Buffer, shape: Shape) -> View:
        return cls(buffer, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @classmethod
    def new(cls, dtype: np.dtype[Any], shape: Shape, kind: str = "temporary", source: Any = None) -> View:
        return cls.of(Buffer(dtype, math.prod(shape), kind, source), shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def is_whole(self) -> bool:
        """Say whether it is all of its buffer, in order."""
        runs = [(size, self.strides[axis]) for size, axis in merged_axes(self.shape, [self])]
        return self.indices is None and runs == [(self.buffer.size, 1)] * (self.buffer.size != 1)

    def reindexed(self, shape: Shape, starts: Sequence[int], axes: Sequence[tuple[int, int]]) -> View:
        """Apply a `Reindex`."""
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = tuple(step * self.strides[axis] if step else 0 for axis, step in axes)
        indices = self.indices and self.indices.reindexed(shape, starts, axes)
        return View(self.buffer, shape, strides, offset, indices, self.step)

    def part(self, axis: int, start: int, size: int) -> View:
        every, shape = range(len(self.shape)), (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return self.reindexed(
            shape, [start * (each == axis) for each in every], [(each, 1) for each in every]
        )

    def spread(self, shape: Shape, axis: int = 0) -> View:
        """Broadcast to a shape in which its own axes start at `axis`."""
        own = [(each, 1) for each in range(len(self.shape))]
        axes = [(0, 0)] * axis + own + [(0, 0)] * (len(shape) - axis - len(own))
        return self.reindexed(shape, [0] * len(own), axes)

    def reshaped(self, shape: Shape) -> View:
        """Raises NeedsCopyError where no strides would do."""
        if same_shape(shape, self.shape) and self.indices is None and 1 not in shape:
            return self
        runs = [[size, self.strides[axis]] for size, axis in merged_axes(self.shape, [self])]
        if len(runs) < 2:  # It may take any shape, even one that is written with other symbols.
            runs = [[math.prod(shape), runs[0][1] if runs else 0]]
        strides = []
        for size in reversed(shape):
            if size in (0, 1):
                strides.append(0)
                continue
            if not runs or (rest := exact_quotient(runs[-1][0], size)) is None:
                raise NeedsCopyError
            strides.append(runs[-1][1])
            runs[-1:] = [[rest, runs[-1][1] * size]] * (rest != 1)
        return replace(
            self,
            shape=shape,
            strides=tuple(strides[::-1]),
            indices=self.indices and self.indices.reshaped(shape),
        )


class NeedsCopyError(Exception):
    """No strides express a reshape of this view."""


def number(size: Any) -> View:
    """Return a size as an int64 scalar."""
    return View(COUNTING, (), (), size)


def merged_axes(
    shape: Shape, views: Sequence[View], axes: Sequence[int] | None = None
) -> list[tuple[int, int]]:
    """Return the fewest loops, as (count, axis to step along), that visit these axes in every view."""
    loops: list[tuple[int, int]] = []
    for axis in range(len(shape)) if axes is None else axes:
        if shape[axis] == 1:
            continue
        if loops and all(view.strides[loops[-1][1]] == shape[axis] * view.strides[axis] for view in views):
            loops[-1] = loops[-1][0] * shape[axis], axis
        else:
            loops.append((shape[axis], axis))
    return loops


@dataclass(frozen=True, eq=False)
class Literal:
    value: np.generic

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype


@dataclass(frozen=True, eq=False)
class Apply:
    function: str
    args: tuple[Expression, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Reduce:
    """Reduces an operand over `shape + reduced` to `shape`."""

    function: str
    operand: Expression
    shape: Shape
    reduced: Shape
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Product:
    a: View
    b: View
    batch_axes: int
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def has_panels(self) -> bool:
        """Say whether b is [*batch, panel, depth, width], and not [*batch, depth, column]."""
        return len(self.b.shape) == self.batch_axes + 3


# An element's formula. Every View in it has the shape of the whole.
Expression: TypeAlias = View | Literal | Apply | Reduce | Product


def nodes(expression: Expression) -> list[Expression]:
    """Return each subexpression once, without looking into reductions and products."""
    found, seen = [expression], {id(expression)}
    for node in found:
        for arg in node.args if isinstance(node, Apply) else ():
            if id(arg) not in seen:
                seen.add(id(arg))
                found.append(arg)
    return found


def totals(expression: Expression) -> list[Reduce | Product]:
    return [node for node in nodes(expression) if isinstance(node, Reduce | Product)]


def views(expression: Expression) -> list[View]:
    direct = [node for node in nodes(expression) if isinstance(node, View)]
    return direct + [view.indices for view in direct if view.indices]


def rewritten(expression: Expression, change: Callable[[Any], Expression], kind: Any = View) -> Expression:
    """Return an expression with its leaves of one kind changed. What was shared stays shared."""
    done: dict[int, Expression] = {}

    def visit(node: Expression) -> Expression:
        if id(node) not in done:
            if isinstance(node, Apply):
                done[id(node)] = Apply(node.function, tuple(map(visit, node.args)), node.dtype)
            else:
                done[id(node)] = change(node) if isinstance(node, kind) else node
        return done[id(node)]

    return visit(expression)


@dataclass(frozen=True, eq=False)
class Store:
    """One loop nest. Its value holds at most one reduction or product; the rest is that one's epilogue."""

    target: View
    value: Expression
    in_order: bool = False  # One element may depend on, or overwrite, an earlier one.

    @property
    def total(self) -> Reduce | Product | None:
        return next(iter(totals(self.value)), None)

    @property
    def product(self) -> Product:
        total = self.total
        assert isinstance(total, Product)
        return total

    @property
    def outer_views(self) -> list[View]:
        return views(self.target) + views(self.value)

    def views(self) -> list[View]:
        match self.total:
            case Reduce(operand=operand):
                return self.outer_views + views(operand)
            case Product(a=a, b=b):
                return [*self.outer_views, a, b]
        return self.outer_views


@dataclass(frozen=True, eq=False)
class Rows:
    """Stores that run a row at a time, so that each reads what the last wrote while it is in cache."""

    count: int
    stores: tuple[Store, ...]  # whose first axis is the row

    def views(self) -> list[View]:
        return [view for store in self.stores for view in store.views()]


@dataclass(frozen=True, eq=False)
class Attention:
    """Two products with rows between them, which run a block of rows at a time. The scores are scratch."""

    scoring: Store
    rows: Rows
    mixing: Store

    @property
    def stores(self) -> tuple[Store, ...]:
        return self.scoring, *self.rows.stores, self.mixing

    def views(self) -> list[View]:
        return [view for store in self.stores for view in store.views()]


@dataclass(frozen=True, eq=False)
class Guard:
    """Exits the compiled code unless the condition holds. `reason` says what is checked."""

    condition: View
    reason: str


@dataclass(frozen=True, eq=False)
class Measure:
    """Binds a symbol to a value. A value outside its range fails as a guard does."""

    condition: View
    symbol: Symbol
    reason: str


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `test`, then `body` if the condition holds, until it does not."""

    condition: View
    blocks: tuple[list[Statement], ...]


@dataclass(frozen=True, eq=False)
class Branch:
    condition: View  # the index of the block to run; out of range, the last
    blocks: tuple[list[Statement], ...]


Writer: TypeAlias = Store | Rows | Attention
Statement: TypeAlias = Writer | Guard | Measure | Loop | Branch


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        for block in statement.blocks if isinstance(statement, Loop | Branch) else ():
            yield from walk(block)


def blocks_in(statements: list[Statement]) -> list[list[Statement]]:
    """Return this list of statements, and every one that is nested in it."""
    nested = (each.blocks for each in walk(statements) if isinstance(each, Loop | Branch))
    return [statements, *itertools.chain(*nested)]


def stores_of(statement: Statement) -> Sequence[Store]:
    if isinstance(statement, Store):
        return [statement]
    return statement.stores if isinstance(statement, Rows | Attention) else ()


def buffers(statement: Statement) -> list[Buffer]:
    """Return the buffers that a statement itself touches, leaving out those of its blocks."""
    touched = statement.views() if isinstance(statement, Writer) else [statement.condition]
    return list(dict.fromkeys(view.buffer for view in touched if view.buffer is not COUNTING))


def rehomed(node: Any, homes: Mapping[Buffer, Buffer]) -> Any:
    """Return a store, or a part of one, with other buffers in the place of some."""
    match node:
        case Store(target, value):
            return replace(node, target=rehomed(target, homes), value=rehomed(value, homes))
        case View(buffer, indices=indices):
            return replace(
                node, buffer=homes.get(buffer, buffer), indices=indices and rehomed(indices, homes)
            )
        case Reduce(operand=operand):
            return replace(node, operand=rehomed(operand, homes))
        case Product(a, b):
            return replace(node, a=rehomed(a, homes), b=rehomed(b, homes))
        case Apply():
            return rewritten(node, lambda leaf: rehomed(leaf, homes), View | Reduce | Product)
    return node


def structure(store: Writer, parameters: Sequence[Buffer]) -> Hashable:
    """Return a key that is equal for stores which differ only in the buffers that they are given."""
    numbers = {id(buffer): at for at, buffer in enumerate(parameters)}

    def of(node: Any) -> Hashable:
        match node:
            case int() | str() | np.dtype() | None:
                return node
            case tuple():
                return tuple(map(of, node))
            case Size():
                return node.key
            case np.generic():
                return node.dtype, node.tobytes()
            case Buffer(dtype, size, kind):
                return numbers.setdefault(id(node), len(numbers)), dtype, of(size), kind == "scratch"
            case Apply() if id(node) in numbers:
                return numbers[id(node)]
            case Apply():
                numbers[id(node)] = len(numbers)
        return type(node), *map(of, vars(node).values())

    return of(store)
