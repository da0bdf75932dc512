"""The trace: it records the array IR while a function runs on tracers.

An operation with no tracer among its inputs is computed at once, which folds shape arithmetic and work on
weights. One that does not depend on a loop's state is hoisted out of that loop.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from graphexec.arrays import primitives
from graphexec.arrays.cell import Cell, read
from graphexec.arrays.primitives import Shape, Tensor, UntraceableError, is_static
from graphexec.errors import OpError
from graphexec.framework.handles import ResourceHandle
from graphexec.framework.resources import STEP_PREFIX
from graphexec.native.ir import sizes
from graphexec.native.ir.primitives import Assume, Carried, Constant, Guard, Input, Measure, Reindex, Sizes
from graphexec.native.ir.sizes import NeedsNumberError, Number, Size, Symbol, same, symbols_of
from graphexec.native.ir.types import ArrayType, is_numeric
from graphexec.native.ir.values import Block, Primitive, Value
from graphexec.native.target import Target
from graphexec.native.trace import examples
from graphexec.native.trace.array_primitives import ON_TRACERS
from graphexec.native.trace.examples import MAX_STATIC_SIZE
from graphexec.native.trace.tracer import Opaque, Tracer, apply_ufunc, is_array
from graphexec.system.polling import poll

T = TypeVar("T")

# These are traced even where their arguments are all known.
_ALWAYS_TRACED = (primitives.loop, read, primitives.room, primitives.static)
_FROM_DATA = "the shape of its result depends on data"
_LARGEST_MEASURE = 1 << 31
# Memory is planned for the largest sizes that data may give. Beyond these, that would waste too much.
_SPARE_BYTES, _SPARE_FACTOR = 16 << 20, 64


class AxisRange(NamedTuple):
    """The sizes to accept along some axes, each given as (input, axis), which must all agree."""

    axes: Sequence[tuple[int, int]]
    least: int
    most: int
    usual: int = 0  # what to tune for, if not the middle


@dataclass(frozen=True)
class ShapePolicy:
    """How far the code's inputs may differ from the examples.

    A size that depends on data is bounded by twice the example's, or by `slack` if that is more. `guessed`
    numbers the calls of `static` that are specialized instead: a guard checks that they equal the example's.
    With `has_ample_slack`, loops are not run on the example to see how far their sizes grow.
    """

    ranges: Sequence[AxisRange] = ()
    slack: int = 32
    guessed: Container[int] = field(default_factory=frozenset)
    may_read_data: bool = True
    has_ample_slack: bool = False


def is_lasting_handle(x: Any) -> bool:
    """Say whether it names a resource of the session, so that code can be specialized to this handle."""
    return isinstance(x, ResourceHandle) and x.owned is None and not x.container.startswith(STEP_PREFIX)


class Trace:
    """The recording of one call. `on_change` is called if a cell that it treated as constant is replaced.

    `locate` names whatever is being traced at that moment, for the reasons that guards give. Unless the
    model `is_heavy`, more of its weights are copied into a faster layout.
    """

    def __init__(
        self,
        target: Target,
        policy: ShapePolicy,
        on_change: Callable[[], None] | None = None,
        locate: Callable[[], str] = lambda: "the function",
        precision: str = "float32",
        is_heavy: bool = True,
    ) -> None:
        self.precision, self.is_heavy = precision, is_heavy
        self.target, self.policy, self.on_change, self.locate = target, policy, on_change, locate
        self.root = self.block = Block()
        self.examples: list[Any] = []
        self.shapes: list[Shape] = []  # of the inputs
        self.given: set[Symbol] = set()  # the symbols in those
        self.cells: dict[Cell, Any] = {}  # the volatile ones, which are the last inputs
        self.arrays: dict[int, Any] = {}  # by position, the examples of the inputs that the code reads
        self.symbols = sizes.SymbolTable(self._assume)
        self.measured: dict[Symbol, int] = {}  # each with the number of the call that made it
        self.reads_data = False  # If so, inputs of the right shapes may still not suit the code.
        self.made_room = False
        self.failed_in_block = False  # A loop or a branch raised, which the examples may not reach.
        self._calls = itertools.count()
        self._values = examples.Examples(policy.slack)
        self._constants: dict[Any, Value] = {}
        self._derived: dict[Hashable, tuple[Any, Any]] = {}
        self._measures: dict[tuple[Value, Block], Size] = {}
        self._homes: dict[Symbol, Block] = {}  # of those that are measured inside a loop or a branch
        self._open: list[Block] = []  # the loops and branches that are being recorded
        self._axes: dict[tuple[int, int], Size] = {}
        self.changing_slots: dict[Hashable, set[int]] = {}  # of each loop, as its last tracing found them

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = primitives.recorder.set(self)
        try:
            yield
        finally:
            primitives.recorder.reset(token)

    def input(self, example: Any) -> Any:
        position = len(self.examples)
        self.examples.append(example)
        given = example.shape if isinstance(example, np.ndarray) else ()
        self.shapes.append(tuple(self._input_size((position, axis), size) for axis, size in enumerate(given)))
        self.given |= symbols_of(self.shapes[-1])
        if not is_array(example):
            return example if is_lasting_handle(example) else Opaque(position)
        self.arrays[position] = example
        if same(math.prod(shape := self.shapes[position]), 0):
            return self._empty(shape, example.dtype)
        return Tracer(Value(Input(position, ArrayType(example.dtype, shape), example), (), self.root))

    def _input_size(self, axis: tuple[int, int], size: int) -> Number:
        for axes, least, most, usual in self.policy.ranges:
            if axis in axes and axis not in self._axes:
                self._axes |= dict.fromkeys(
                    axes, self.symbols.symbol(size, usual or max(size, most // 2), least, most)
                )
        return self._axes.get(axis, size)

    @property
    def largest_overflow(self) -> int:
        """The largest size that a loop reached in the example, of those that outgrew their range."""
        return self._values.limits.largest_overflow

    @property
    def has_loop_open(self) -> bool:
        return any(block.repeats for block in self._open)

    def traced(self, x: Tensor) -> Tracer:
        if isinstance(x, Tracer):
            return x
        key = _identity(x) if isinstance(x, np.ndarray | np.generic) else None
        if key not in self._constants:
            if not is_array(x):
                raise UntraceableError(f"machine code cannot hold {getattr(x, 'dtype', type(x).__name__)}")
            self._constants[key] = Value(Constant(np.asarray(x)), (), self.root)
        return Tracer(self._constants[key])

    def derived(self, derive: Callable[..., T], weights: Any, *args: Hashable) -> T:
        """Call a function of some weights just once, though a loop's body is traced several times."""
        if (key := (derive, _identity(weights), args)) not in self._derived:
            self._derived[key] = derive(weights, *args), weights  # While they live, the key is theirs.
        return cast(T, self._derived[key][0])

    def record(self, primitive: Primitive, *args: Tensor) -> Tensor:
        poll()
        value = Value(primitive, tuple([self.traced(x).value for x in args]), self.root)
        if same(math.prod(value.shape), 0):
            return self._empty(value.shape, value.dtype)
        if self.symbols.all:
            if (known := examples.folded(value)) is not None:
                return self._of_sizes(known, value.dtype)
            if not (isinstance(primitive, Reindex) and all(step for _, step in primitive.axes)):  # a slice
                _check_spare(value.shape, value.dtype, [each.shape for each in value.args], self.given)
        sizes = [value.shape, *vars(primitive).values()]
        home = self._outermost(value.args, sizes) if primitive.is_hoistable else self.block
        return Tracer(self._keep(home, primitive, *value.args))

    def _keep(self, home: Block, primitive: Primitive, *args: Value) -> Value:
        """Add a value to a block, unless an equal one is in scope already."""
        key = primitive, args
        for block in self.block.outwards():
            if (twin := block.known.get(key)) is not None:
                return twin
        home.values.append(value := Value(primitive, args, home))
        home.known[key] = value
        return value

    def _empty(self, shape: Shape, dtype: Any) -> Tensor:
        if not symbols_of(shape):
            return np.empty(shape, dtype)
        zero = self.traced(primitives.zeros((), np.dtype(dtype))).value
        return Tracer(
            self._keep(self._outermost((), shape), Reindex(shape, (), ((0, 0),) * len(shape)), zero)
        )

    def _of_sizes(self, elements: Any, dtype: Any) -> Tensor:
        if not symbols_of(listed := tuple(elements.flat)):
            return elements.astype(dtype)
        return Tracer(
            self._keep(self._outermost((), listed), Sizes(listed, ArrayType(dtype, elements.shape)))
        )

    def _outermost(self, args: Sequence[Value], sizes: Any) -> Block:
        """Return where to hoist to: out of loops that these do not depend on, but never out of a branch."""
        symbols = symbols_of(sizes) if self._homes else ()
        homes = [self._homes[each] for each in symbols if each in self._homes]
        if any(home not in self._open for home in homes):
            raise UntraceableError("a size is needed outside the loop or the branch that measures it")
        if not (args or homes):
            return self.root
        parents = {block.parent for block in (*homes, *(arg.block for arg in args))}
        return next(block for block in self.block.outwards() if not block.repeats or block.parent in parents)

    def apply(self, primitive: Any, *args: Any, **kwargs: Any) -> Any:
        given = *args, *kwargs.values()
        is_known = all(map(is_static, given)) and not (self.symbols.all and symbols_of(given))
        on_numpy = is_known and primitive not in _ALWAYS_TRACED
        return (primitive.__wrapped__ if on_numpy else ON_TRACERS[primitive])(*args, **kwargs)

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Tensor:
        return apply_ufunc(ufunc, method, inputs, options)

    def static(self, x: Tensor) -> Any:
        call = next(self._calls)
        if is_static(x):
            return x.tolist()
        if (known := examples.as_sizes(x.value)) is not None:
            return known.tolist()
        if symbols := symbols_of(x.shape):
            raise NeedsNumberError(symbols)
        if not examples.is_small(x.shape):
            raise UntraceableError(_FROM_DATA)
        if x.dtype.kind not in "iu":
            return self.guess(x).tolist()
        elements = (self._measure(x[place], call, None) for place in np.ndindex(x.shape))
        return np.fromiter(elements, object).reshape(x.shape).tolist()

    def measure(self, count: Tensor, limit: Number | None = None) -> Number:
        """As `static`, for a count that can never be above `limit`."""
        if not isinstance(count, Tracer) or isinstance(count.value.primitive, Sizes):
            return self.static(count)
        return self._measure(count, next(self._calls), limit)

    def measure_lazily(self, count: Tensor, limit: Number | None = None, room: int = 0) -> Number:
        """As `measure`, for the result of much work. With ample slack, its example is found on demand.

        With no `limit`, it is then bounded by the slack, or by `room` if that is more.
        """
        if not (
            self.policy.has_ample_slack and isinstance(count, Tracer) and count.value.block is self.block
        ):
            return self.measure(count, limit)
        most = max(self.policy.slack, room) if limit is None else sizes.most(limit)
        usual = most // 2 if limit is None else sizes.usual(limit)
        size = self.symbols.symbol(lambda: int(self._example(count)), usual, 0, most)
        self._keep(self.block, Measure(self.symbols.all[-1], f"a size in {self.locate()}"), count.value)
        self.reads_data = True
        if self.block is not self.root:
            self._homes[self.symbols.all[-1]] = self.block
        return size

    def _measure(self, x: Tracer, call: int, limit: Number | None) -> Number:
        example, is_outside = int(self._example(x)), x.value.block is self.root
        if (is_outside and call in self.policy.guessed) or not 0 <= example < _LARGEST_MEASURE:
            return int(self.guess(x))
        home = self.root if is_outside else self.block
        if (x.value, home) not in self._measures:
            ample = max(1 << (2 * example).bit_length(), self.policy.slack)
            most = ample if limit is None else sizes.most(limit)
            usual = max(example, most // 2) if home.repeats else example
            self._measures[x.value, home] = self.symbols.symbol(example, usual, 0, most)
            symbol = self.symbols.all[-1]
            self._keep(home, Measure(symbol, f"a size in {self.locate()}"), x.value)
            if is_outside:
                self.measured[symbol] = call
            else:
                self._homes[symbol] = home
        return self._measures[x.value, home]

    def guess(self, x: Tracer) -> Any:
        """Return a tensor's elements in the example, and guard that they stay the same."""
        if x.value.block is not self.root:
            raise UntraceableError(_FROM_DATA)
        example = self._example(x)
        with self.inside(self.root):
            self.guard(_is_identical(x, example), "a value that was taken for a constant")
        return example

    def expect(self, condition: Tensor) -> bool:
        """As `guess`, for a condition, which may be inside a loop or a branch."""
        if is_static(condition):
            return bool(condition)
        holds = bool(self._example(condition))
        self.guard(condition == holds, "whether a loop starts")
        return holds

    def _example(self, x: Tracer) -> Any:
        if not self.policy.may_read_data:
            raise UntraceableError(_FROM_DATA)
        self.reads_data = True
        return self._values.of(x.value)

    def _assume(self, size: Size) -> None:
        self._keep(self._outermost((), [size]), Assume(size, f"{size} >= 0 in {self.locate()}"))

    def room(self, needed: Number) -> Number:
        if not self.policy.may_read_data:
            raise UntraceableError(_FROM_DATA)
        self.reads_data = self.made_room = True
        # The size may be one that a loop's last attempt, or another branch, measured.
        is_local = any(symbol in self._homes for symbol in symbols_of(needed))
        return (sizes.most(needed) if is_local else needed) + self.policy.slack

    def guard(self, condition: Tensor, what: str) -> None:
        self.record(Guard(f"{what} in {self.locate()}"), self.traced(condition).all())

    def read(self, cell: Cell) -> Tensor:
        if not (cell.volatile and is_numeric(value := cell.value)):
            return cell.watch(self.on_change) if self.on_change else cell.value
        if cell not in self.cells:
            self.cells[cell] = self.input(value)
        return self.cells[cell]

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        self._open.append(block)
        try:
            yield
        except OpError:
            self.failed_in_block = True
            raise
        finally:
            self.block = outer
            self._open.pop()

    def carried(self, block: Block, first: Tensor, shape: Shape) -> Tracer:
        """Give a loop's body another parameter."""
        carried = Carried(len(block.parameters), ArrayType(first.dtype, shape), self.traced(first).value)
        block.parameters.append(Value(carried, (), block))
        return Tracer(block.parameters[-1])

    def record_flow(self, flow: Primitive, args: Sequence[Tensor], has_symbols: bool) -> Tensor:
        whole = self.record(flow, *args)
        if has_symbols and self.block is self.root and not self.policy.has_ample_slack:
            self._values.of(whole.value)  # Sizes were bounded from the first turn, so check every turn.
        return whole


def _identity(x: Any) -> Hashable:
    """Return a key for a constant: its elements if it is small, and otherwise where they lie."""
    return x.dtype, x.shape, x.tobytes() if x.size <= MAX_STATIC_SIZE else (x.ctypes.data, x.strides)


def _is_identical(x: Tracer, example: Any) -> Tensor:
    """As `==`, except that a NaN is like a NaN, and 0.0 is unlike -0.0."""
    if x.dtype.kind not in "fV":
        return x == example
    return ((x == example) & (1 / x == 1 / example)) | ((x != x) & (example != example))


def _check_spare(shape: Shape, dtype: np.dtype[Any], sources: Sequence[Shape], given: set[Symbol]) -> None:
    """Refuse a result whose memory would be far above its usual size, and above its sources'.

    Memory follows the `given` sizes, which are the inputs'. It is planned for the top of any other's range.
    """
    if symbols_of(shape) <= given:
        return
    planned, *allowed = (sizes.usual(sizes.bound_in(math.prod(each), given)) for each in (shape, *sources))
    if planned > max(_SPARE_BYTES // dtype.itemsize, _SPARE_FACTOR * sizes.usual(math.prod(shape)), *allowed):
        raise NeedsNumberError(symbols_of(shape))
