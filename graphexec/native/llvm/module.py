"""Write the loop IR as one LLVM function, `@body`, which returns a Status or the number of a failed guard.

A large store is outlined into a function, which identical stores share and the thread pool can split. The
code counts its estimated cycles, and every few milliseconds takes the GIL to ask whether it should stop.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple, TypeAlias

from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import Size, Symbol, most
from graphexec.native.ir.statements import Statement
from graphexec.native.ir.types import BOOL, INT64
from graphexec.native.llvm import arithmetic, float_mode
from graphexec.native.llvm.access import Emitter, Point, Span
from graphexec.native.llvm.builder import ATTRIBUTES, SIZES, Code, Index, Linkage, Local, Reg
from graphexec.native.llvm.fused import AttentionNests, RowNests
from graphexec.native.llvm.memory import Memory
from graphexec.native.llvm.nests import Nest
from graphexec.native.llvm.packing import PackedTiling
from graphexec.native.llvm.products import Tiling
from graphexec.native.target import Target
from graphexec.system.polling import poll

# All in estimated cycles.
_OWN_FUNCTION = 400
_WORTH_THREADS = 12_000
_FIRST_POLL, _BETWEEN_POLLS = 2_000_000, 16_000_000
# A store that takes longer than this on each thread runs in slices, with a poll after each.
_SLICE = 64_000_000
# Code that takes less than this keeps the GIL, and runs without a Step around it.
_SHORT = 200_000

# LLVM's time grows faster than a function's length, so only this many stores are written in line.
_MOST_IN_LINE = 200


class Status(IntEnum):
    DONE = 0
    RAISED = 1
    NO_MEMORY = 2
    FIRST_GUARD = 3


@dataclass(frozen=True)
class CodeOptions:
    threads: int = 1
    flush_denormals: bool = True


AnyNest: TypeAlias = Nest | Tiling | PackedTiling | RowNests | AttentionNests


class _Part(NamedTuple):
    """An outlined store. One that `polls` counts its own cycles, and says whether the code should go on."""

    name: str
    cost: int
    polls: bool


class Module:
    def __init__(
        self,
        statements: Sequence[Statement],
        target: Target,
        options: CodeOptions,
        share: Callable[[], int],
        given: set[Symbol],
    ) -> None:
        """`share` gives the address of the thread pool's function of that name, starting the pool.

        `given` are the symbols that the inputs' shapes define.
        """
        self.target, self.options, self.threads, self._pool = target, options, options.threads, share
        self.guards: list[str] = []  # what each checks
        self.linkage = Linkage()
        self.code = Code(self.linkage)
        self.memory = Memory(statements, self.code, given)
        self.emitter = Emitter(self.code, self.memory.pointer, target)
        self.fuel = Local(self.code.literal(_FIRST_POLL))
        self._parts: dict[Hashable, _Part] = {}
        self._in_line = 0
        self.is_short = True
        self._total = 0
        self.block(statements)
        self.is_short &= self._total < _SHORT
        self.code.line(f"ret i32 {Status.DONE}")
        for status in Status.RAISED, *range(Status.FIRST_GUARD, Status.FIRST_GUARD + len(self.guards)):
            self.code.start(f"status{status}")
            self.code.line(f"ret i32 {status}")

    def text(self, pointers: Sequence[str]) -> str:
        """Return `@body`, which takes the thread's state, then these pointers."""
        parameters = ", ".join(f"ptr noalias {name}" for name in pointers)
        return (
            f"define internal i32 @body(ptr %thread, {parameters}) noinline {ATTRIBUTES} {self.code.text()}"
        )

    def block(self, statements: Sequence[Statement]) -> int:
        """Write statements, and return the cycles that they leave for the caller to count."""
        owed = 0
        for statement in statements:
            poll()
            owed += self.statement(statement)
            if owed > _FIRST_POLL:
                self.spend(owed)
                owed = 0
        return owed

    def statement(self, statement: Statement) -> int:
        match statement:
            case st.Guard(condition, reason):
                self.code.leave_unless(self.emitter.load(condition, Point()), self._failure(reason))
                return 1
            case st.Measure(count, symbol, reason):
                value = arithmetic.cast(self.emitter.load(count, Point()), INT64)
                define(symbol, value, otherwise=self._failure(reason))
                return 1
            case st.Loop():
                return self.loop(statement)
            case st.Branch():
                return self.branch(statement)
        return self.store(statement)

    def _failure(self, reason: str) -> str:
        """Return the label at which the code reports that this guard failed."""
        self.guards.append(reason)
        return f"status{Status.FIRST_GUARD + len(self.guards) - 1}"

    def loop(self, loop: st.Loop) -> int:
        test, body = loop.blocks
        with self.code.forever() as end:
            owed = self.block(test)
            self.code.leave_unless(self.emitter.load(loop.condition, Point()), end)
            self.spend(1 + owed + self.block(body))
        return owed

    def branch(self, branch: st.Branch) -> int:
        index, end = self.emitter.load(branch.condition, Point()), self.code.label()
        labels = [self.code.label() for _ in branch.blocks]
        cases = " ".join(f"{index.like(at)}, label %{label}" for at, label in enumerate(labels[:-1]))
        self.code.line(f"switch {index}, label %{labels[-1]} [{cases}]")
        self.code.start(labels[0])
        owed = 0
        for block, following in zip(branch.blocks, [*labels[1:], end], strict=True):
            owed = max(owed, self.block(block))
            self.code.jump(end, following)
        return owed

    def spend(self, cycles: int) -> None:
        self._spend(self.code, self.fuel.slot, cycles, f"status{Status.RAISED}")

    def _spend(self, code: Code, fuel: str, cycles: Index, if_raised: str) -> None:
        self.is_short = False
        code.store(left := code.load(fuel, INT64) - cycles, fuel)
        with code.when(left < 0):
            code.store(code.literal(_BETWEEN_POLLS), fuel)
            if "poll" not in self.linkage.declarations:
                self.linkage.declarations["poll"] = _poll_function(self.linkage)
            code.leave_unless(code.assign("call i1 @poll(ptr %thread)", BOOL), if_raised)

    def store(self, store: st.Writer) -> int:
        buffers = [buffer for buffer in st.buffers(store) if buffer.kind != "scratch"]
        if (part := self._parts.get(key := st.structure(store, buffers))) is None:
            nest = _nest(store, self.target)
            # Each that packs takes tens of kilobytes of stack, which would add up in one function.
            is_small = most(nest.cost) < _OWN_FUNCTION and not isinstance(nest, PackedTiling)
            if is_small and self._in_line < _MOST_IN_LINE:
                nest.emit(self.emitter)
                self._in_line, self._total = self._in_line + 1, self._total + most(nest.cost)
                return most(nest.cost)
            part = self._parts[key] = self._outline(nest, buffers)
        self._total += part.cost
        pointers = [f"ptr {self.emitter.pointer(buffer)}" for buffer in buffers] + [f"ptr {SIZES}"]
        if not part.polls:
            self.code.call("void", part.name, *pointers)
            return part.cost
        goes_on = self.code.call("i1", part.name, *pointers, "ptr %thread", f"ptr {self.fuel.slot}")
        self.code.leave_unless(Reg(self.code, goes_on, BOOL), f"status{Status.RAISED}")
        return 0

    def _outline(self, nest: AnyNest, buffers: list[st.Buffer]) -> _Part:
        name, cost = f"part{len(self._parts)}", most(nest.cost)
        names = {buffer: f"%p{at}" for at, buffer in enumerate(buffers)}
        pointers = [f"ptr {each}" for each in (*names.values(), SIZES)]
        parameters = ", ".join(each.replace("ptr", "ptr noalias") for each in pointers)
        is_shared = self.threads > 1 and most(nest.tasks) > 1 and cost > _WORTH_THREADS

        def write(code: Code, span: Span = None) -> None:
            nest.emit(Emitter(code, names.__getitem__, self.target), span)

        if not is_shared and cost < _SHORT:
            return _Part(self.code.helper(name, parameters, write), cost, polls=False)
        tasks = self.code.helper(
            f"{name}_tasks",
            f"{parameters}, i64 %start, i64 %stop",
            lambda code: write(code, _span(code) if most(nest.tasks) > 1 else None),
        )
        run = partial(self._run, tasks, pointers, nest.cost if is_shared else 0)
        if cost < _SHORT:
            self.code.helper(name, parameters, lambda code: run(code, 0, nest.tasks))
        else:
            head = f"define internal i1 @{name}({parameters}, ptr %thread, ptr %fuel) noinline {ATTRIBUTES}"
            self.linkage.declarations[name] = f"{head} {self._in_slices(nest, run)}"
        return _Part(name, cost, polls=cost >= _SHORT)

    def _in_slices(self, nest: AnyNest, run: Callable[[Code, Index, Index], None]) -> str:
        """Return the body of a function that runs a long store, with a poll after each slice."""
        code = Code(self.linkage)
        if most(nest.tasks) > 1 and most(nest.cost) > _SLICE * self.threads:
            tasks, cost = code.index(nest.tasks), code.index(nest.cost)
            slices = cost // (_SLICE * self.threads) + 1
            length = (tasks // (slices * self.threads) + 1) * self.threads
            for start in code.range(0, tasks, length):
                run(code, start, code.least(start + length, tasks))
                self._spend(code, "%fuel", cost // slices, "raised")
        else:
            run(code, 0, nest.tasks)
            self._spend(code, "%fuel", nest.cost, "raised")
        code.line("ret i1 true")
        code.start("raised")
        code.line("ret i1 false")
        return code.text()

    def _run(self, name: str, pointers: list[str], cost: int, code: Code, start: Index, stop: Index) -> None:
        """Run some tasks of an outlined store, on the pool if its cost is worth that."""
        span = str(code.index(start)), str(code.index(stop))
        if isinstance(cost, Size):
            with code.when(is_large := code.index(cost) > _WORTH_THREADS):
                self._share(code, name, pointers, span)
            with code.when(~is_large):
                code.call("void", name, *pointers, *span)
        elif cost:
            self._share(code, name, pointers, span)
        else:
            code.call("void", name, *pointers, *span)

    def _share(self, code: Code, name: str, pointers: list[str], span: tuple[str, str]) -> None:
        """Have the pool run a function. It passes one table of pointers, which a shim unpacks."""

        def write_shim(shim: Code) -> None:
            places = (shim.element("%table", INT64, at) for at in range(len(pointers)))
            unpacked = ["ptr " + shim.name(f"load ptr, ptr {place}") for place in places]
            float_mode.switch(shim, self.target, self.options.flush_denormals)
            shim.call("void", name, *unpacked, "i64 %start", "i64 %stop")

        table = code.allocate(f"[{len(pointers)} x ptr]")
        for at, pointer in enumerate(pointers):
            code.line(f"store {pointer}, ptr {code.element(table, INT64, at)}")
        task = code.helper(f"{name}_shim", "ptr %table, i64 %start, i64 %stop", write_shim)
        code.call("void", self._pool(), f"ptr @{task}", f"ptr {table}", *span, f"i64 {self.threads}")


def _span(code: Code) -> Span:
    return Reg(code, "%start", INT64), Reg(code, "%stop", INT64)


def _poll_function(linkage: Linkage) -> str:
    code = Code(linkage)
    code.call("void", "PyEval_RestoreThread", "ptr %thread")
    answer = code.call("ptr", "PyObject_CallNoArgs", f"ptr {code.pointer_to(id(poll))}")
    code.call("void", "Py_DecRef", f"ptr {answer}")
    code.call("ptr", "PyEval_SaveThread")
    code.line(f"ret {code.assign(f'icmp ne ptr {answer}, null', BOOL)}")
    return f"define internal i1 @poll(ptr %thread) noinline cold nounwind {code.text()}"


def define(symbol: Symbol, value: Reg, otherwise: str) -> None:
    """Give a symbol its value, or go to a label if that is out of its range."""
    value.code.leave_unless((value >= symbol.least) & (value <= symbol.most), otherwise)
    value.code.store(value, SIZES, symbol.number)


def _nest(store: st.Writer, target: Target) -> AnyNest:
    if isinstance(store, st.Attention):
        return AttentionNests(store, target)
    if isinstance(store, st.Rows):
        return RowNests(store, target)
    if isinstance(product := store.total, st.Product):
        return (Tiling if product.has_panels else PackedTiling)(store, product, target)
    return Nest(store, target)
