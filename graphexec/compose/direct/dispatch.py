"""Running the calls that a body recorded, each as soon as what it waits for is done."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from operator import attrgetter, itemgetter
from typing import Any, cast

from graphexec.compose.direct import roles, tracebacks
from graphexec.compose.direct.body import Body
from graphexec.compose.direct.containers import CannotCopyError, Entry
from graphexec.compose.direct.loans import Loans, changed_twice, originals
from graphexec.compose.direct.pending import Call, Pending, used_elsewhere
from graphexec.compose.direct.purity import only_reads
from graphexec.compose.direct.snapshot import Copy, Snapshot
from graphexec.compose.durable import Suspended
from graphexec.compose.mistakes import TraceError, mistake
from graphexec.compose.op import call_on_loop
from graphexec.compose.resource import closing_on_failure
from graphexec.compose.stand_ins import UNKNOWN
from graphexec.compose.static.builder import Names
from graphexec.errors import InternalError
from graphexec.framework.current import Effect
from graphexec.framework.operation import Operation
from graphexec.graph.attrs import listed
from graphexec.graph.function import Function
from graphexec.graph.node import Node, Output
from graphexec.runtime.execution.interceptor import Address, Interceptor, NodeCall, intercepting
from graphexec.runtime.execution.recursion import MAX_RECURSION
from graphexec.runtime.execution.scheduler import Dispatch, blame
from graphexec.runtime.execution.session_state import SessionState
from graphexec.runtime.planning.backend import Plan
from graphexec.runtime.planning.executable import Executable
from graphexec.runtime.report import Report

# Every so many nested bodies start a new task, whose stack is its own.
_BODIES_IN_A_TASK = 16
_AN_INPUT = Output("")


class BodyRun(Dispatch):
    _failed: int | None = None

    def __init__(self, body: Body) -> None:
        self._body, self._calls = body, body.calls
        self._is_plain = body.shared.instrumentation is None
        self._hints = list(map(attrgetter("name"), body.calls))
        self._names: Sequence[str] = ()
        self._terms = list(roles.describe(body.calls, sharing)) if (sharing := body.shared.sharing) else []
        self._suspended: dict[int, Suspended] = {}
        # For each method call: its object may keep the arguments, and change them in a later call.
        self._kept: list[tuple[Call, Sequence[Any], list[Entry]]] = []

    async def result(self) -> Any:
        body = self._body
        forks = body.forks or (body.order and body.order.has_edges) or not len(body.path) % _BODIES_IN_A_TASK
        try:
            await self.dispatch(body.first, forks)
            if self._suspended:
                raise self._suspension()
            if body.error is not None:
                raise body.error
            self._check_kept()
            for other in body.others_in_result():
                await _end_of(other)
            return body.result()
        except BaseException:
            if body.undo is not None and any(self._calls):
                body.undo.revert(self._failed)
            raise
        finally:
            for call in filter(None, self._calls):
                _release(call)
            self._kept = []
            body.fill_stored()
            vars(body).clear()

    def _suspension(self) -> Suspended:
        stops = (index for index, each in self._suspended.items() if each.questions or each.has_failed)
        self._failed = min(stops, default=None)
        for call in filter(None, self._calls):
            call.is_suspended = True
            if block := self._terms[call.index].block:
                block.check_may_pause()
        return Suspended.joining(self._suspended)

    def _check_kept(self) -> None:
        for call, positions, before in self._kept:
            call.positions = positions
            try:
                if changes := [change for entry in before for change in entry.changes()]:
                    self._body.loans.check_reads(call, changes)  # type: ignore[union-attr]
            finally:
                call.positions = ()

    async def run_unit(self, index: int) -> Any:
        call = self._calls[index]
        try:
            if call.snapshot is not None or call.context or call.others or call.op != "PyCall":
                return await self._run_checked(call)
            args = [each._call.value if type(each) is Pending else each for each in call.args]
            if call.keywords or not self._is_plain:
                return await self._start(call, args)
            result = call.function(*args)
            return await result if call.awaits else result
        except Suspended as suspended:
            self._suspended[index] = suspended.with_traceback(None)
            return None
        except (Exception, asyncio.CancelledError) as error:
            self._failed = index if self._failed is None and isinstance(error, Exception) else self._failed
            raise self._blamed(call, error)  # noqa: B904  (blame sets the cause)

    def finish(self, index: int, outputs: Any) -> list[int]:
        if index in self._suspended:
            return []
        calls, body = self._calls, self._body
        call, ready = calls[index], []
        call.value, successors = outputs, call.successors
        if body.order is not None:
            successors = [*successors, *body.order.released_by(call)]
        for successor in successors:
            calls[successor].waits_for -= 1
            if not calls[successor].waits_for:
                ready.append(successor)
        calls[index] = None
        _release(call)
        return ready

    async def _run_checked(self, call: Call) -> Any:
        """Run a call that was lent objects, or that needs more than its arguments' values."""
        for other in call.others:
            await _end_of(other)
        snapshot, loans = call.snapshot or Snapshot(call.args), cast(Loans, self._body.loans)
        changed = [change for changes in snapshot.stale.values() for change in changes]
        if changed and call.op == "PyCall" and not loans.may_touch(call, changed):
            snapshot.stale = {}  # It needs no copy of what it never reads.
        try:
            keeps = None if call.op == "PyCall" else self._body.shared.needs_stand_in
            args, copies = snapshot.restore(call.args, keeps)
        except CannotCopyError:
            raise changed_twice(call) from None
        if call.outer_state is not None:
            loans.check_outer_state(call)
        before, outer_state = originals(call), call.outer_state and call.outer_state.refreshed()
        with ExitStack() as stack:
            for variable, value in (call.context or {}).items():
                stack.callback(variable.reset, variable.set(value))
            result = await self._start(call, args)
        self._check_changes(call, before, copies)
        if outer_state and (changes := outer_state.changes()):
            loans.check_reads(call, changes, is_deep=False)
        return result

    def _check_changes(self, call: Call, before: list[Entry], copies: list[Copy]) -> None:
        loans = cast(Loans, self._body.loans)
        changes = [change for entry in before for change in entry.changes()]
        # While the call waited, another may have changed what they share.
        changes = changes if changes and loans.may_touch(call, changes, sets=True) else []
        try:
            changes += [change for copy in copies for change in copy.write_back()]
        except CannotCopyError:
            raise changed_twice(call) from None
        if changes:
            loans.check_reads(call, changes)
        if before and call.function is call_on_loop:
            self._kept.append((call, call.positions, [entry.refreshed() for entry in before]))

    async def _start(self, call: Call, args: list[Any]) -> Any:
        shared, count = self._body.shared, len(args) - len(call.keywords)
        keywords = dict(zip(call.keywords, args[count:], strict=True))
        if is_flow := call.op != "PyCall":
            keywords = {label: _callee(self._body, call, label, body) for label, body in keywords.items()}

        async def run(*_: Any, **callees: Any) -> Any:
            result = call.function(*args[:count], **keywords | callees)
            return await result if call.awaits else result

        if shared.instrumentation is None:
            return await run()
        inputs, bodies = args[:count] if is_flow else args, keywords if is_flow else {}
        operation = self._operation(call, run, len(inputs), bodies)
        seen = NodeCall(operation, inputs, shared.instrumentation.watch(operation.node))
        return (await seen.interceptor.intercept(seen))[0]

    def _operation(
        self, call: Call, run: Any = None, inputs: int = 0, bodies: Mapping[str, Any] | None = None
    ) -> Operation:
        """Describe a call as a node, under the name that it has in the function's picture."""
        self._names = self._names or list(map(Names().new, self._hints))
        name = self._names[call.index]
        attrs: dict[str, Any] = {roles.TERMS: self._terms[call.index]} if self._terms else {}
        node = Node(name, call.op, attrs=attrs | {"_reports": True} if call.reports else attrs)
        callees = tuple(each for value in bodies.values() for each in listed(value)) if bodies else ()
        layouts = tuple(range(inputs)), (0,)
        return Operation(
            node,
            run,
            (_AN_INPUT,) * inputs,
            (Output(name),),
            *layouts,
            keywords=bodies or {},
            callees=callees,
            awaits=True,
            effect=Effect.WRITES,
            trusted=False,
        )

    def _blamed(self, call: Call, error: BaseException) -> BaseException:
        if isinstance(error, TraceError):
            if "\n  at " not in error.message:
                return mistake(error.message, place=tracebacks.place_of(call.site))
            return error
        error = blame(self._operation(call), error, ())
        if isinstance(error, Exception):
            tracebacks.add_call_site(error, call.site)
        return error


def _release(call: Call) -> None:
    """A frame leads to its stand-ins, and those back to it."""
    call.site = call.args = call.positions = ()  # type: ignore[assignment]
    call.snapshot = call.outer_state = call.function = call.body = None
    if call.ended is not None and not call.ended.done():
        call.ended.set_result(None)


async def _end_of(other: Call) -> None:
    """Wait for a call that another body made, perhaps on another event loop."""
    other.ended = other.ended or Future()
    if other.body is not None:
        await asyncio.shield(asyncio.wrap_future(other.ended))
    if other.is_suspended:
        raise Suspended
    if other.value is UNKNOWN:
        raise TraceError(used_elsewhere().message.splitlines()[0])


class _Callee:
    """A branch or a loop's body, as If, Case, While and For call it. Each call runs its Python again."""

    recursive = False
    gave_op_result = False  # which is a Python object, and is not stacked even if it is an array

    def __init__(self, outer: Body, call: Call, label: str, python: Any) -> None:
        self.shared, self.python, self.name = outer.shared, python, f"{call.name}_{label}"
        if len(outer.path) > MAX_RECURSION:
            raise RecursionError(f"branches and loops are nested more than {MAX_RECURSION:,} deep")
        self._within = outer.path
        self._noun = {"PyMap": "item", "While": "turn", "For": "turn"}.get(call.op)
        self._turns = 0

    @property
    def function(self) -> Function:
        return Function(self.name, (), (), ())

    async def __call__(self, *args: Any) -> Any:
        turn, self._turns = self._turns, self._turns + 1
        if self.shared.sharing is not None and not only_reads(self.python):
            self.shared.sharing.touch([self.python, *args])
        try:
            body = Body(self.shared, self.python, args, {}, self._noun != "item", self._within)
            self.gave_op_result |= body.gives_op_result
            if self.shared.sharing is None:
                return await BodyRun(body).result()
            async with closing_on_failure():  # While it is suspended, others may need its connections.
                return await BodyRun(body).result()
        except Exception as error:
            if self._noun and not isinstance(error, TraceError):
                error.add_note(f"In {self._noun} {turn}, counting from 0")
            raise


def _callee(outer: Body, call: Call, label: str, body: Any) -> Any:
    if type(body) is tuple:
        return tuple(_Callee(outer, call, label, each) for each in body)
    return _Callee(outer, call, label, body)


class _NoPlan(Plan):
    def __call__(self, *inputs: Any) -> Awaitable[Sequence[Any]]:
        raise InternalError("a body is dispatched, not planned")

    def explain(self) -> Report:
        return Report.of("Its calls are dispatched as the body makes them.")


class DirectExecutable(Executable):
    """Its values are a Body, and that one's arguments by name. It needs no plan."""

    def __init__(self, session: SessionState) -> None:
        self.session, self.pack, self._region = session, itemgetter(0), None
        self._plans = {None: _NoPlan()}

    async def results(self, values: Sequence[Any], interceptor: Interceptor | None = None) -> Sequence[Any]:
        body, arguments = values
        if interceptor is None:
            return [await BodyRun(body).result()]
        body.shared.instrumentation = interceptor.instrumentation
        with intercepting(interceptor, Address(), {Output(name): value for name, value in arguments}):
            return [await BodyRun(body).result()]
