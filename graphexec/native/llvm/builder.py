"""Write the text of an LLVM function, with Python's operators and loops.

No instruction carries a fast-math or no-wrap flag, so NaN, infinity and overflow behave as in NumPy.
"""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from graphexec.native.ir.sizes import Quotient, Size, Symbol, bounds, usual
from graphexec.native.ir.types import BOOL, BYTE, INT64, DType, is_half

Index: TypeAlias = Any  # an int, a Size or a Reg

SIZES = "%sizes"  # Where a function finds the value of each symbol.
ADDRESSES = "addresses"
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "no-builtins" "denormal-fp-math"="dynamic,dynamic"'


def type_name(dtype: DType, lanes: int = 1) -> str:
    scalar = {"b1": "i1", "f4": "float", "f8": "double"}.get(dtype.str[1:], f"i{8 * dtype.itemsize}")
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


class Linkage:
    """What the functions of one module share: declarations, helpers, and a table of addresses.

    The text of a module holds no address of this process, so that another process can load its code. Whoever
    loads it fills in the table.
    """

    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.addresses: dict[int, int] = {}  # each with its place in the table

    def text(self) -> str:
        table = f"@{ADDRESSES} = global [{len(self.addresses) + 1} x i64] zeroinitializer"
        return "\n".join([table, *filter(None, self.declarations.values())])


def _arithmetic(
    floating: str, signed: str, unsigned: str | None = None, swapped: bool = False
) -> Callable[[Reg, Any], Reg]:
    def method(self: Reg, other: Any) -> Reg:
        instruction = {"f": floating, "i": signed}.get(self.dtype.kind, unsigned or signed)
        a, b = (self.like(other), self) if swapped else (self, self.like(other))
        dtype = BOOL if "cmp" in instruction else self.dtype
        return self.code.compute(f"{instruction} {a}, {b.name}", dtype, self.lanes)

    return method


@dataclass(frozen=True, eq=False)
class Reg:
    """A scalar or a vector in a register. `//` and `%` round towards zero."""

    code: Code
    name: str
    dtype: DType
    lanes: int = 1

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def like(self, value: Any) -> Reg:
        if isinstance(value, Reg | Size):
            return self.code.index(value)
        return self.code.literal(value, self.dtype, self.lanes)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swapped=True)
    __floordiv__, __mod__ = _arithmetic("", "sdiv", "udiv"), _arithmetic("frem", "srem", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__ = (
        _arithmetic("fcmp olt", "icmp slt", "icmp ult"),
        _arithmetic("fcmp ole", "icmp sle", "icmp ule"),
    )
    __gt__, __ge__ = (
        _arithmetic("fcmp ogt", "icmp sgt", "icmp ugt"),
        _arithmetic("fcmp oge", "icmp sge", "icmp uge"),
    )
    equals, differs = _arithmetic("fcmp oeq", "icmp eq"), _arithmetic("fcmp une", "icmp ne")

    def __neg__(self) -> Reg:
        instruction = f"fneg {self}" if self.dtype.kind == "f" else f"sub {self.like(0)}, {self.name}"
        return self.code.compute(instruction, self.dtype, self.lanes)

    def __invert__(self) -> Reg:
        return self ^ self.like(~self.dtype.type(0))

    def select(self, then: Any, otherwise: Any) -> Reg:
        model = then if isinstance(then, Reg) else otherwise
        return self.code.compute(
            f"select {self}, {model.like(then)}, {model.like(otherwise)}", model.dtype, self.lanes
        )

    def convert(self, instruction: str, dtype: Any) -> Reg:
        dtype = np.dtype(dtype)
        return self.code.compute(f"{instruction} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def intrinsic(self, name: str, *others: Any) -> Reg:
        """Call an LLVM intrinsic whose operands and result all have this type."""
        return self.like_call(f"llvm.{name}.{self.suffix}", self, *map(self.like, others))

    def like_call(self, function: str, *args: Reg) -> Reg:
        return Reg(self.code, self.code.call(self.type, function, *map(str, args)), self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        scalar = f"f{8 * self.dtype.itemsize}" if self.dtype.kind == "f" else type_name(self.dtype)
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def fma(self, factor: Any, addend: Any) -> Reg:
        return self.intrinsic("fmuladd", factor, addend)

    def any(self) -> Reg:
        if self.lanes == 1:
            return self
        return Reg(self.code, self.code.call("i1", f"llvm.vector.reduce.or.{self.suffix}", str(self)), BOOL)

    def as_pointer(self) -> str:
        return self.code.name(f"inttoptr {self} to ptr")

    def lane(self, at: int) -> Reg:
        return self if self.lanes == 1 else self.code.compute(f"extractelement {self}, i32 {at}", self.dtype)

    def shuffled(self, picks: list[int], other: Any = 0) -> Reg:
        """Return a vector of these lanes, where those past our own are `other`'s."""
        if len(picks) == 1:
            return self.lane(picks[0])
        if self.lanes == 1:
            return self.code.vector([self if pick == 0 else self.like(other) for pick in picks])
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.code.compute(f"shufflevector {self}, {self.like(other)}, {mask}", self.dtype, len(picks))

    def splat(self, lanes: int) -> Reg:
        if lanes == 1:
            return self
        first = self.code.compute(
            f"insertelement {type_name(self.dtype, lanes)} poison, {self}, i32 0", self.dtype, lanes
        )
        return first.shuffled([0] * lanes)


class Local:
    """A mutable variable, as a loop needs. LLVM promotes it to SSA registers."""

    def __init__(self, first: Reg) -> None:
        self.first = first
        self.slot = first.code.allocate(first.type)
        self.set(first)

    def get(self) -> Reg:
        return self.first.code.assign(
            f"load {self.first.type}, ptr {self.slot}", self.first.dtype, self.first.lanes
        )

    def set(self, value: Reg) -> None:
        self.first.code.line(f"store {value}, ptr {self.slot}")


class Code:
    """The body of one function.

    Within a basic block, what has been computed or loaded once is not written again.
    """

    def __init__(self, linkage: Linkage) -> None:
        self.linkage = linkage
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self._numbers = itertools.count()
        self._known: dict[str, str] = {}
        self._loaded: dict[str, str] = {}

    def text(self) -> str:
        return "\n".join(["{", *self.prologue, *self.lines, "}"])

    def line(self, text: str) -> None:
        self.lines.append("  " + text)

    def name(self, instruction: str) -> str:
        self.line(f"{(name := f'%v{next(self._numbers)}')} = {instruction}")
        return name

    def assign(self, instruction: str, dtype: DType, lanes: int = 1) -> Reg:
        return Reg(self, self.name(instruction), dtype, lanes)

    def compute(self, instruction: str, dtype: DType, lanes: int = 1) -> Reg:
        """As `assign`, for an instruction whose result depends on its operands alone."""
        return Reg(self, self._once(self._known, instruction), dtype, lanes)

    def _once(self, names: dict[str, str], instruction: str) -> str:
        if instruction not in names:
            names[instruction] = self.name(instruction)
        return names[instruction]

    def allocate(self, kind: str, alignment: int = 0) -> str:
        name = f"%s{next(self._numbers)}"
        self.prologue.append(f"  {name} = alloca {kind}" + f", align {alignment}" * bool(alignment))
        return name

    def address(self, location: int) -> Reg:
        """Return the address of something in this process that outlives the code."""
        place = self.linkage.addresses.setdefault(location, len(self.linkage.addresses))
        return self.compute(f"load i64, ptr getelementptr (i64, ptr @{ADDRESSES}, i64 {place})", INT64)

    def pointer_to(self, location: int) -> str:
        return self._once(self._known, f"inttoptr {self.address(location)} to ptr")

    def helper(self, name: str, parameters: str, write: Callable[[Code], None]) -> str:
        """Define a function with no result, unless the module has it already. Returns its name."""
        if name not in self.linkage.declarations:
            write(code := Code(self.linkage))
            code.line("ret void")
            head = f"define internal void @{name}({parameters}) noinline {ATTRIBUTES}"
            self.linkage.declarations[name] = f"{head} {code.text()}"
        return name

    def least(self, a: Index, b: Index) -> Index:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.index(a).intrinsic("smin", b)

    def prefetch(self, pointer: str) -> None:
        """Start to bring a line into the second-level cache. Any address will do."""
        self.call("void", "llvm.prefetch.p0", f"ptr {pointer}", "i32 0", "i32 2", "i32 1")

    def call(self, result: str, function: str | int, *args: str) -> str:
        """Call a function by its name, declaring it, or by its address."""
        if isinstance(function, str):
            types = ", ".join(arg[: arg.index(">") + 1] if arg[0] == "<" else arg.split()[0] for arg in args)
            self.linkage.declarations.setdefault(function, f"declare {result} @{function}({types})")
        if not str(function).startswith("llvm."):
            self._loaded = {}
        callee = f"@{function}" if isinstance(function, str) else self.pointer_to(function)
        call = f"call {result} {callee}({', '.join(args)})"
        if result != "void":
            return self.name(call)
        self.line(call)
        return ""

    def literal(self, value: Any, dtype: DType = INT64, lanes: int = 1) -> Reg:
        if is_half(dtype):
            text = str(np.array(value, dtype).view(np.int16))
        elif dtype.kind == "f":
            text = "0x" + struct.pack(">d", float(dtype.type(value))).hex()
        else:
            text = str(bool(value)).lower() if dtype.kind == "b" else str(int(value))
        return Reg(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)

    def index(self, value: Index) -> Reg:
        if not isinstance(value, Size):
            return value if isinstance(value, Reg) else self.literal(value)
        terms = [
            [*map(self._factor, term), *[times] * (times != 1 or not term)]
            for term, times in value.terms.items()
        ]
        return self.index(reduce(operator.add, (reduce(operator.mul, factors) for factors in terms)))

    def _factor(self, factor: Symbol | Quotient) -> Reg:
        if isinstance(factor, Symbol):
            return self.load(SIZES, INT64, factor.number)
        top, bottom = self.index(factor.top), self.index(factor.bottom)
        if bounds(factor.bottom)[0] < 1:  # Results are allocated before the guard that refuses this.
            bottom = bottom.intrinsic("smax", 1)
        if bounds(factor.top)[0] >= 0:
            return self.compute(f"udiv {top}, {bottom.name}", INT64)
        return (top - (top % bottom + bottom) % bottom) // bottom

    def vector(self, scalars: list[Reg]) -> Reg:
        if len(scalars) == 1:
            return scalars[0]
        vector = Reg(self, "poison", scalars[0].dtype, len(scalars))
        for at, scalar in enumerate(scalars):
            vector = self.compute(f"insertelement {vector}, {scalar}, i32 {at}", vector.dtype, vector.lanes)
        return vector

    def element(self, pointer: str, dtype: DType, offset: Index) -> str:
        if isinstance(offset, int) and not offset:
            return pointer
        return self._once(
            self._known, f"getelementptr {type_name(_in_memory(dtype))}, ptr {pointer}, {self.index(offset)}"
        )

    def load(self, pointer: str, dtype: DType, offset: Index = 0, lanes: int = 1) -> Reg:
        kind, at = _in_memory(dtype), self.element(pointer, dtype, offset)
        name = self._once(self._loaded, f"load {type_name(kind, lanes)}, ptr {at}, align {dtype.itemsize}")
        value = Reg(self, name, kind, lanes)
        return value.differs(0) if dtype == BOOL else value

    def store(self, value: Reg, pointer: str, offset: Index = 0) -> None:
        self._loaded = {}
        value = value.convert("zext", BYTE) if value.dtype == BOOL else value
        self.line(
            f"store {value}, ptr {self.element(pointer, value.dtype, offset)}, align {value.dtype.itemsize}"
        )

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._known, self._loaded = {}, {}

    def jump(self, label: str, then_start: str | None = None) -> None:
        self.line(f"br label %{label}")
        self.start(then_start or self.label())

    def leave_unless(self, condition: Reg, label: str) -> None:
        self.line(f"br {condition}, label %{(onwards := self.label())}, label %{label}")
        self.start(onwards)

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        self.leave_unless(condition, end := self.label())
        yield
        self.jump(end, end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the block. Yields the label that ends it."""
        top, end = self.label(), self.label()
        self.jump(top, top)
        yield end
        self.jump(top, end)

    def range(self, start: Index, stop: Index, step: Index = 1, unroll: int = 1) -> Iterator[Index]:
        """Loop in the generated code, or here in Python if there are no more than `unroll` turns."""
        if (
            all(isinstance(each, int) for each in (start, stop, step))
            and len(range(start, stop, step)) <= unroll
        ):
            yield from range(start, stop, step)
            return
        counter = Local(self.index(start))
        with self.forever() as end:
            self.leave_unless((index := counter.get()) < stop, end)
            yield index
            counter.set(index + step)

    def vectors(self, count: Reg, lanes: int, total: Index = None) -> Iterator[tuple[Index, int]]:
        """Cover `range(count)` with whole vectors, and then the rest. Yields (start, lanes).

        `total`, if it is an int, leaves the same rest as any `count` that leaves one.
        """
        whole = count & -lanes
        yield from ((start, lanes) for start in self.range(0, whole, lanes))
        if not isinstance(total, int):
            yield from self.leftovers(whole, count, lanes)
        elif rest := total % lanes:
            yield from ((start, rest) for start in self.range(whole, count, rest))

    def leftovers(self, start: Index, stop: Index, lanes: int) -> Iterator[tuple[Index, int]]:
        """Cover less than a vector, of a length that is not known. A wide one's rest goes in fours first."""
        if lanes > 8:
            first, start = start, self.index(stop) & -4
            yield from ((index, 4) for index in self.range(first, start, 4))
        yield from ((index, 1) for index in self.range(start, stop))

    def runs(self, count: int, length: int) -> Iterator[tuple[Index, int]]:
        """Cover `range(count)` with a loop over whole runs, and then the rest. Yields (start, length)."""
        whole = count // length * length if isinstance(count, int) or usual(count) >= length else 0
        yield from ((start, length) for start in self.range(0, whole, length))
        if isinstance(rest := count - whole, Size):
            yield from ((start, 1) for start in self.range(whole, count))
        elif rest:
            yield whole, rest


def _in_memory(dtype: DType) -> DType:
    return BYTE if dtype == BOOL else dtype
