"""One hook round each node's call, through which streams, analyses, spans and the journal see a step.

An intercepted step has a plan of its own, in which the watched nodes are not folded, merged or compiled.
So other steps pay nothing.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from graphexec.compiler.tf1.nesting import Nested
from graphexec.framework.current import Effect
from graphexec.framework.operation import Operation
from graphexec.graph.node import Node, Output
from graphexec.runtime.execution.placement import Placement
from graphexec.runtime.execution.scheduler import compute
from graphexec.runtime.execution.tasks import run_at_once

Watch: TypeAlias = Callable[[Node], bool]


class Frame(NamedTuple):
    """One call on the way to a node: the caller, which of its functions, and which turn, from 0."""

    node: str
    function: str
    turn: int


class Address(NamedTuple):
    """Where a function is running. `prefix` goes before its nodes' names, as "while/body/" does."""

    path: tuple[Frame, ...] = ()
    prefix: str = ""
    function: str = ""
    outer: Address | None = None


class Instrumentation(NamedTuple):
    """What an interceptor needs of a plan. Interceptors that need the same share that plan.

    It sees the nodes that `watch` accepts, and all that await. Only if it `suspends` may it wait for
    anything but `proceed`, and then each watched node becomes a coroutine.
    """

    watch: Watch
    suspends: bool


class NodeCall:
    """One run of one node. `turns` counts the calls that it makes of each of its functions, by attr."""

    inner: Sequence[Interceptor] = ()  # those of a chain that have yet to see it

    def __init__(
        self,
        operation: Operation,
        inputs: Sequence[Any],
        is_watched: bool,
        placement: Placement | None = None,
    ) -> None:
        self.operation, self.inputs, self.is_watched = operation, inputs, is_watched
        self.interceptor, self.address = _position.get()
        self.turns: dict[str, int] = {}
        self._placement = placement
        # The kernel's keywords, if any is a function. An interceptor may call these, or wrap them.
        keywords = operation.keywords.items() if operation.callees else ()
        self.functions = {name: self._counted(value, name) for name, value in keywords}

    @property
    def place(self) -> str:
        """Its name after the turns that lead to it, as in "map/body#3/fetch". Timing plays no part in it."""
        frames = [f"{node}/{function}#{turn}/" for node, function, turn in self.address.path]
        return "".join(frames) + self.operation.name

    async def proceed(self) -> Sequence[Any]:
        """Run the node's kernel, and return its outputs."""
        if self.inner:
            following, *self.inner = self.inner
            return await following.intercept(self)
        operation = replace(self.operation, keywords=self.functions) if self.functions else self.operation
        if self._placement is not None:
            return await compute(operation, self._placement, self.inputs)
        return await operation.call_async(self.inputs) if operation.awaits else operation.call(self.inputs)

    def _counted(self, value: Any, label: str) -> Any:
        if isinstance(value, tuple):
            return tuple(self._counted(item, f"{label}[{index}]") for index, item in enumerate(value))
        is_callee = any(value is callee for callee in self.operation.callees)
        return _CountedCallee(value, self, label) if is_callee else value


class Interceptor(ABC):
    """Sees one step. Nodes on different threads may call it at once."""

    instrumentation: Instrumentation
    depth = 0  # In a chain, the deepest is nearest to the kernel.

    @abstractmethod
    async def intercept(self, call: NodeCall) -> Sequence[Any]:
        """Return the node's outputs, usually from `await call.proceed()`."""

    def intercept_plain(self, operation: Operation, inputs: Sequence[Any], address: Address) -> Sequence[Any]:
        """As `intercept`, for a node that awaits nothing and calls no function. An override saves time."""
        return run_at_once(self.intercept(NodeCall(operation, inputs, is_watched=True)))

    def entered(self, address: Address, arguments: Mapping[Output, Any]) -> None:  # noqa: B027
        """The step was given its feeds, or a function its arguments."""


class _Chain(Interceptor):
    """The outermost decides what is instrumented, so the others may rely only on seeing nodes that await."""

    def __init__(self, members: Sequence[Interceptor]) -> None:
        self.members = sorted(members, key=lambda each: each.depth)
        self.instrumentation = self.members[0].instrumentation

    async def intercept(self, call: NodeCall) -> Sequence[Any]:
        call.inner = self.members
        return await call.proceed()

    def entered(self, address: Address, arguments: Mapping[Output, Any]) -> None:
        for member in self.members:
            member.entered(address, arguments)


def chained(others: Interceptor | None, added: Interceptor) -> Interceptor:
    if others is None:
        return added
    return _Chain([*(others.members if isinstance(others, _Chain) else [others]), added])


_position: ContextVar[tuple[Interceptor, Address]] = ContextVar("position")


@contextmanager
def intercepting(
    interceptor: Interceptor, address: Address, arguments: Mapping[Output, Any]
) -> Iterator[None]:
    """Have an interceptor see the instrumented nodes that run in this block, which are at this address."""
    interceptor.entered(address, arguments)
    token = _position.set((interceptor, address))
    try:
        yield
    finally:
        _position.reset(token)


def current_interceptor() -> Interceptor:
    return _position.get()[0]


def instrument(operation: Operation, instrumentation: Instrumentation) -> Operation:
    """Return an operation that goes through the running step's interceptor."""
    is_watched = instrumentation.watch(operation.node)
    if not (is_watched or operation.awaits):
        return operation
    awaits = operation.awaits or instrumentation.suspends
    placement = Placement([operation]) if awaits and not operation.awaits else None

    def run(*inputs: Any) -> Any:
        call = NodeCall(operation, inputs, is_watched, placement)
        return call.interceptor.intercept(call) if awaits else run_at_once(call.interceptor.intercept(call))

    def run_plain(*inputs: Any) -> Sequence[Any]:
        interceptor, address = _position.get()
        return interceptor.intercept_plain(operation, inputs, address)

    function = run if awaits or operation.callees else run_plain
    return operation.running(function, awaits=awaits, effect=Effect.WRITES, traceable=False)


class _CountedCallee:
    """Stands for a function, as a control-flow kernel sees it, and gives each call of it an address."""

    def __init__(self, callee: Any, caller: NodeCall, label: str) -> None:
        self._callee, self._label, self._caller = callee, label, caller.operation.name
        self._interceptor, self._address, self._turns = caller.interceptor, caller.address, caller.turns
        self._turns[label] = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._callee, name)

    def sync(self, *inputs: Any) -> Any:
        with intercepting(self._interceptor, *self._next_turn(inputs)):
            return self._callee.sync(*inputs)

    async def __call__(self, *inputs: Any) -> Any:
        with intercepting(self._interceptor, *self._next_turn(inputs)):
            return await self._callee(*inputs)

    def _next_turn(self, inputs: Sequence[Any]) -> tuple[Address, dict[Output, Any]]:
        turns, outer, function = self._turns, self._address, self._callee.function
        path = (*outer.path, Frame(self._caller, self._label, turns[self._label]))
        turns[self._label] += 1
        if isinstance(function, Nested):  # The nodes of a TF1 loop have their names in the graph.
            return Address(path, outer.prefix, outer.function, outer), {}
        arguments = {
            Output(node.name): value for node, value in zip(function.arguments, inputs, strict=False)
        }
        return Address(path, self._prefix(outer), function.name, outer), arguments

    def _prefix(self, outer: Address) -> str:
        address: Address | None = outer
        while self._callee.recursive and address is not None:  # Every depth of a recursion shares one name.
            if address.function == self._callee.name:
                return address.prefix
            address = address.outer
        return f"{outer.prefix}{self._caller}/{self._label}/"
