"""One run of a body: the calls that it makes are recorded, and then dispatched as they become ready."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, MethodType
from typing import Any

from graphexec.compose import nests
from graphexec.compose.direct import control
from graphexec.compose.direct.loans import Loans
from graphexec.compose.direct.ordering import Access, Order, Targets, Uses
from graphexec.compose.direct.outer_variables import OuterVariables
from graphexec.compose.direct.pending import ATOMS, Call, Pending, has_async_methods, used_elsewhere
from graphexec.compose.direct.purity import only_reads
from graphexec.compose.direct.sharing import Sharing
from graphexec.compose.direct.snapshot import Snapshot
from graphexec.compose.direct.tensor_graphs import TensorGraphs
from graphexec.compose.direct.undo import Undo, stores_after
from graphexec.compose.mistakes import TraceError
from graphexec.compose.op import policy_of
from graphexec.compose.recording import Kernel, Recorder
from graphexec.compose.stand_ins import NAME_IN_ERRORS, UNKNOWN, needed_by
from graphexec.compose.static.build import constant_array
from graphexec.compose.watch import Watch, history_of
from graphexec.compose.wrapper import can_inline, is_wrapper
from graphexec.runtime.batching import Batched
from graphexec.runtime.execution.interceptor import Instrumentation
from graphexec.runtime.runnable import BoundStep, Runnable
from graphexec.runtime.signature import Signature


@dataclass
class Shared:
    """What all the bodies of one step share."""

    graphs: TensorGraphs
    instrumentation: Instrumentation | None = None
    sharing: Sharing | None = None  # only in a durable run
    clean: dict[int, Any] = field(default_factory=dict)  # for Snapshot
    outer_variables: dict[int, tuple[OuterVariables, Any]] = field(default_factory=dict)  # by kernel

    def needs_stand_in(self, value: Any) -> bool:
        """A body cannot await, and a journal must see all that is done with a resource."""
        return has_async_methods(value) or (self.sharing is not None and id(value) in self.sharing.handles)

    def admitted(self, value: Any) -> Any:
        return Pending.of(value) if type(value) not in ATOMS and self.needs_stand_in(value) else value


class Body(Recorder):
    """Making one runs the function. An error of its own is kept, to come out after the calls before it.

    With `fills`, results also replace the stand-ins that the function stored in its arguments or its closure.
    """

    flow = control
    restores_closures = True
    error: Exception | None = None
    forks = False
    order: Order | None = None  # It is made once some call does more with an object than take it.
    loans: Loans | None = None
    undo: Undo | None = None
    _stores: tuple[Any, Any] = None, ()  # the last call's site, and the stores that follow it
    _prefix = ""
    _waits_for: Sequence[Call] = ()

    def __init__(
        self,
        shared: Shared,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        fills: bool = True,
        within: tuple[int, ...] = (),
    ) -> None:
        self.shared = shared
        self.path = (*within, next(_numbers))  # It sorts bodies as Python would run them.
        self.calls: list[Any] = []
        self.first: list[int] = []
        self._stand_ins: list[Any] = []
        self._reach = [function, *args, *kwargs.values()] if fills else []
        self._function = function
        if code := _code_of(function):
            self.watch = Watch.if_needed(history_of(code), self._stand_ins, (function, *args))
        copy_context().run(self._record, function, args, kwargs)

    def _record(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._result = None
        admitted = self.shared.admitted
        given = [*map(admitted, args)], kwargs and {name: admitted(x) for name, x in kwargs.items()}
        try:
            self._result = self.run_body(function, *given)
        except TraceError:
            raise
        except Exception as error:
            if self.calls and NAME_IN_ERRORS in str(error):
                raise needed_by(error) from error
            self.error = error
        finally:
            self.is_open, self._site, self._stores = False, None, (None, ())
            self._stand_ins = list(map(weakref.ref, self._stand_ins))
            if self.undo is not None:
                self.undo.seal()
                if self.first_mistake is not None:
                    self.undo.revert(None)
        if self.loans is not None:
            self.loans.seal(self.calls)

    @property
    def gives_op_result(self) -> bool:
        result = self._result
        last = result[-1] if type(result) is tuple and result else result
        return type(last) is Pending and last._call.reports

    def others_in_result(self) -> list[Call]:
        """Return the calls of other bodies whose stand-ins the function returned."""
        result = self._result
        self._returned = (
            None if type(result) is Pending or type(result) in ATOMS else self._snapshot([result])
        )
        calls = self._returned.calls if self._returned else [result._call] if type(result) is Pending else ()
        return [self._waitable(call) for call in calls if call.value is UNKNOWN]

    def result(self) -> Any:
        """Once every call has ended, return what the function did, with results in place of stand-ins."""
        if self._returned is not None:
            return self._returned.restore([self._result])[0][0]
        return self._result._call.value if type(self._result) is Pending else self._result

    def fill_stored(self) -> None:
        """A stand-in that something still holds may have been stored where the function could reach."""
        self._result = self._returned = self.loans = self.undo = None
        if self._reach and any(each() is not None for each in self._stand_ins):
            Snapshot(self._reach, {}).restore(self._reach)

    # Recording

    def add(
        self,
        name: str,
        function: Any,
        args: Sequence[Any],
        access: Access = Uses.give,
        targets: Targets | None = None,
        keywords: Sequence[str] = (),
        op: str = "PyCall",
    ) -> Call:
        """Record a call. `access` says how it uses its arguments, and `targets` what more it does to some."""
        site = self.call_site()
        call = Call(self, len(self.calls), self._prefix + name, function, args, site)
        if keywords:
            call.keywords, call.op = keywords, op
        for each in args:
            if type(each) is Pending:
                self._depend(call, each._call)
            elif type(each) not in ATOMS:
                self._lend(call)
                break
        for source in self._waits_for:
            self._depend(call, source)
        if self.order is not None or access is not Uses.give or (targets and targets[0]):
            self._order().add(call, access, targets)
        if not call.waits_for:
            self.forks |= bool(self.first)
            self.first.append(call.index)
        if (context := copy_context()) != self.context:
            call.context = {key: x for key, x in context.items() if self.context.get(key, UNKNOWN) is not x}
        if site is not self._stores[0]:
            self._stores = site, stores_after(site)
        if self._stores[1]:
            self.undo = self.undo or Undo()
            self.undo.note(call.index, self._stores[1])
        self.calls.append(call)
        return call

    def _order(self) -> Order:
        self.order = self.order or Order(self.calls)
        return self.order

    def _snapshot(self, values: Sequence[Any]) -> Snapshot:
        """Large data that held no stand-in still holds none, unless this body can store one."""
        snapshot = Snapshot(values)
        if self.calls and snapshot.large():
            return Snapshot(values, self.shared.clean if only_reads(self._function) else {})
        return snapshot

    def _lend(self, call: Call) -> None:
        """Note the real objects that a call is given, and wait for the stand-ins inside them."""
        self.loans = self.loans or Loans(self._function, self.shared.clean)
        self.loans.lend(call)
        sources = call.snapshot.calls
        # A shared object may hold other calls' stand-ins, in a part that this call has no use for.
        others = {each for each in sources if each.body is not self and each.value is UNKNOWN}
        others -= {each._call for each in call.args if type(each) is Pending}
        if others and not self.loans.may_touch(call, call.snapshot.holding(others)):
            sources = [each for each in sources if each not in others]
        for source in sources:
            self._depend(call, source)

    def watch_outer_state(self, call: Call, variables: OuterVariables) -> None:
        if variables:
            self.loans = self.loans or Loans(self._function, self.shared.clean)
            self.loans.share(call, variables)

    def _waitable(self, other: Call) -> Call:
        """Only a body that Python would have run to its end by now can be waited for with no deadlock."""
        path = getattr(other.body, "path", None)
        if other.value is UNKNOWN and (path is None or path > self.path or path == self.path[: len(path)]):
            raise used_elsewhere()
        return other

    def _depend(self, call: Call, source: Call) -> None:
        if source.value is not UNKNOWN:
            return
        if source.body is not self:
            call.others = [*call.others, self._waitable(source)]
            return
        if not source.successors:
            source.successors = [call.index]
            call.waits_for += 1
        elif source.successors[-1] != call.index:
            source.successors.append(call.index)
            self.forks, call.waits_for = True, call.waits_for + 1
        for gate in source.gates:
            self._depend(call, gate)

    def result_of(self, call: Call) -> Any:
        self._stand_ins.append(stand_in := Pending(call))
        return stand_in

    def call(
        self, name: str, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any], reports: bool = True
    ) -> Any:
        call = (
            self.add(name, kernel, (*args, *kwargs.values()), keywords=tuple(kwargs))
            if kwargs
            else self.add(name, kernel, args)
        )
        call.reports = reports
        if variables := (self.shared.outer_variables.get(id(kernel)) or self._outer_variables(call))[0]:
            self.watch_outer_state(call, variables)
        return self.result_of(call)

    def _outer_variables(self, call: Call) -> tuple[OuterVariables, Any]:
        """An op that a body made is new each time, so only the others are worth remembering."""
        function = call.python()[0]
        found = OuterVariables([function], into_ops=True), call.function
        if call.reports and not call.is_local_op and type(call.function) is not partial:
            self.shared.outer_variables[id(call.function)] = found
        return found

    # What is done to stand-ins

    def read(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        """Record an operator, or another short function that changes nothing."""
        call = self.add(name, function, args, Uses.read_whole)
        call.awaits = False
        return self.result_of(call)

    def read_part(self, name: str, function: Callable[..., Any], whole: Pending, key: Any) -> Any:
        call = self.add(name, function, (whole, key), Uses.read_part)
        call.awaits, call.root = False, whole._call.root or whole._call
        call.path = (*whole._call.path, key) if type(key) in ATOMS else whole._call.path
        return self.result_of(call)

    def write(self, name: str, function: Callable[..., Any], target: Any, *args: Any) -> Any:
        """Record a short function that changes its first argument."""
        call = self.add(name, function, (target, *args), targets=([target], Uses.write))
        call.awaits, call.has_effect = False, True
        return self.result_of(call)

    def call_method(
        self, kernel: Kernel, method: Pending, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        given = (method, *args, *kwargs.values())
        call = self.add("call", kernel, given, Uses.give, ([method], Uses.write), tuple(kwargs))
        if method._call.value is not UNKNOWN:
            self.watch_outer_state(call, OuterVariables([method._call.value], into_ops=True))
        return self.result_of(call)

    def is_in_use(self, stand_in: Pending) -> bool:
        """Say whether a call that has been recorded may yet change what a stand-in stands for."""
        if self.shared.sharing is not None and id(stand_in._call.value) in self.shared.sharing.handles:
            return True
        return bool(self.calls) and self._order().is_in_use(stand_in._call)

    def can_act_now(self, target: Pending, args: Sequence[Any]) -> bool:
        return not (self._waits_for or self.is_in_use(target) or Snapshot(args).calls)

    # The rest of Recorder

    def call_runnable(self, runnable: Runnable, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(runnable, "name", "step")
        if can_inline(runnable) and not runnable.is_static:
            with self.named(name):
                return self.in_scope(runnable.python, args, kwargs)
        result = self.call(name, partial(_run, runnable), args, kwargs)
        leaves, build = nests.split(_form_of_results(runnable), lambda each: isinstance(each, _Part))
        return build(result if not each.keys else self.read("output", each.of, result) for each in leaves)

    def tensor_op(
        self, name: str, build: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], is_pure: bool
    ) -> Any:
        graphs = self.shared.graphs
        if is_pure and not self._snapshot([args, kwargs]).calls:
            executable, values = graphs.of_op(name, build, args, kwargs)
            return executable.run_sync(values)

        async def run(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            executable, values = graphs.of_op(name, build, args, kwargs)
            results = await executable.results(values)
            return executable.pack(results)

        handles = [] if is_pure else [each for each in (*args, *kwargs.values()) if type(each) is Pending]
        call = self.add(name, run, (args, kwargs), targets=(handles, Uses.write))
        call.has_effect = not is_pure
        return self.result_of(call)

    def convert(self, value: Any, dtype: Any) -> Any:
        if self._snapshot([value]).calls:
            return self.read("tensor", _as_array, value, dtype)
        return _as_array(value, dtype)

    @contextmanager
    def waiting_for(self, values: Sequence[Any]) -> Iterator[None]:
        calls = [each for call in self._snapshot(values).calls for each in (call, *call.gates)]
        outer, self._waits_for = self._waits_for, [*self._waits_for, *calls]
        try:
            yield
        finally:
            self._waits_for = outer

    def mark(self) -> int:
        return len(self.calls)

    def since(self, mark: int) -> list[Any]:
        return list(map(Pending, self.calls[mark:]))

    def delayed(self, result: Any, until: Any) -> Any:
        for call in self._snapshot([result]).calls:
            if call.body is self:
                call.gates = (*call.gates, until._call)
        return result

    @contextmanager
    def named(self, prefix: str) -> Iterator[None]:
        outer, self._prefix = self._prefix, f"{self._prefix}{prefix}/"
        try:
            yield
        finally:
            self._prefix = outer


_numbers = itertools.count()


def _code_of(function: Any) -> CodeType | None:
    """Return the code that a body starts with, or None if it is an op or has no Python code."""
    if is_wrapper(function):
        return _code_of(function.python)
    if isinstance(function, MethodType | partial):
        return _code_of(function.func if isinstance(function, partial) else function.__func__)
    return None if type(function) is Pending or policy_of(function) else getattr(function, "__code__", None)


def _run(runnable: Runnable, /, *args: Any, **kwargs: Any) -> Any:
    return runnable._run(args, kwargs)


def _as_array(value: Any, dtype: Any) -> Any:
    array = constant_array(value, dtype).copy()
    return array if array.dtype.hasobject else array[()]


class _Part:
    """The way from a model's whole result to one of its outputs."""

    def __init__(self, *keys: Any) -> None:
        self.keys = keys

    def of(self, result: Any) -> Any:
        return result[self.keys[0]]


def _form_of_results(runnable: Runnable) -> Any:
    """A signature's dict, or a bound step's list, is at hand at once, with a stand-in for each output."""
    if isinstance(signature := runnable.signature if isinstance(runnable, Batched) else runnable, Signature):
        return {key: _Part(key) for key in signature.outputs}
    if isinstance(runnable, BoundStep):
        form = runnable.executable.pack([None] * len(runnable.executable.entry.results))
        if (children := nests.children(form)) is not None:
            return nests.maker(form)(list(map(_Part, children)))
    return _Part()
