"""Run a step with a listener on every node, those inside functions and loops too.

A tapped step has a plan of its own, in which nothing is folded, merged or compiled, so other runs pay
nothing. Unlike a stream's reader, a listener is called at once, once the node's clock has stopped.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphexec.analysis.provenance import Provenance
from graphexec.errors import InvalidArgumentError
from graphexec.framework.operation import Operation
from graphexec.graph.node import Output
from graphexec.runtime.execution.interceptor import Address, Instrumentation, Interceptor, NodeCall
from graphexec.runtime.planning.executable import Executable
from graphexec.runtime.runnable import Runnable
from graphexec.runtime.session import Fetches, Session, as_feeds


@dataclass(slots=True)
class Ran:
    """One run of one node. `calls` counts the runs of each of its functions, by attr."""

    operation: Operation
    address: Address
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    start: float  # from the start of the step
    end: float
    seconds: float  # without the time that listeners took meanwhile
    calls: Mapping[str, int]

    @property
    def name(self) -> str:
        return self.address.prefix + self.operation.node.name


class Listener:
    """Hears of a tapped run, from one thread at a time."""

    instrumentation = Instrumentation(watch=lambda node: True, suspends=False)

    def given(self, address: Address, tensor: Output, value: Any) -> None:
        """The step was fed a value, or a function was passed one."""

    def ran(self, ran: Ran) -> None:
        """A node has finished."""

    def failed(self, ran: Ran, error: BaseException) -> None:
        """A node raised, or was cancelled. The error goes on to whoever called it."""


class Subject(NamedTuple):
    """What is to be run, with the values of its feeds."""

    executable: Executable
    values: Sequence[Any]
    timeout: float | None
    provenance: Provenance | None = None

    @classmethod
    def of(cls, target: Session | Runnable, args: Sequence[Any], kwargs: dict[str, Any]) -> Subject:
        """A session takes the arguments of its `run`, and anything else its own."""
        if isinstance(target, Session):
            return cls._of_session(target, *args, **kwargs)
        if not isinstance(target, Runnable):
            raise InvalidArgumentError(
                "expected a Session, a bound step, a signature or a gx.function, "
                f"but got {type(target).__name__}"
            )
        executable, values = target.resolve(args, kwargs)
        return cls(executable, values, target.timeout, Provenance.of_call(target, executable))

    @classmethod
    def _of_session(
        cls,
        session: Session,
        fetches: Fetches = (),
        feeds: Any = None,
        *,
        targets: Iterable[str] = (),
        timeout: float | None = None,
    ) -> Subject:
        feeds = as_feeds(feeds)
        executable = session.engine.executable(fetches, feeds, targets)
        return cls(executable, list(feeds.values()), timeout, Provenance.of(session.graph))


class _Overhead(threading.local):
    """The time that this thread has spent in listeners."""

    seconds = 0.0


class Tap(Interceptor):
    """One run of a step, for one listener."""

    def __init__(self, subject: Subject, listener: Listener) -> None:
        self.subject, self._listener = subject, listener
        self.instrumentation = listener.instrumentation
        self._lock, self._overhead = threading.Lock(), _Overhead()
        self.start = self.seconds = 0.0

    async def run(self) -> Any:
        """Run the step, and return what it returns."""
        executable, values, timeout, _ = self.subject
        try:
            return await executable.run(values, timeout, interceptor=self)
        finally:
            self.seconds = time.perf_counter() - self.start if self.start else 0.0

    def entered(self, address: Address, arguments: Mapping[Output, Any]) -> None:
        for tensor, value in arguments.items():
            self._tell(self._listener.given, address, tensor, value)
        if address.outer is None:
            self.start = time.perf_counter()

    async def intercept(self, call: NodeCall) -> Sequence[Any]:
        earlier, start = self._overhead.seconds, time.perf_counter()
        try:
            outputs = await call.proceed()
        except BaseException as error:
            if call.operation.awaits or isinstance(error, Exception):  # Else it may start again on a worker.
                self._tell(self._listener.failed, self._ran(call, (), start, earlier), error)
            raise
        self._tell(self._listener.ran, self._ran(call, outputs, start, earlier))
        return outputs

    def intercept_plain(self, operation: Operation, inputs: Sequence[Any], address: Address) -> Sequence[Any]:
        start = time.perf_counter() - self.start
        try:
            outputs = operation.call(inputs)
        except Exception as error:
            end = time.perf_counter() - self.start
            ran = Ran(operation, address, inputs, (), start, end, end - start, {})
            self._tell(self._listener.failed, ran, error)
            raise
        end = time.perf_counter() - self.start
        self._tell(self._listener.ran, Ran(operation, address, inputs, outputs, start, end, end - start, {}))
        return outputs

    def _ran(self, call: NodeCall, outputs: Sequence[Any], start: float, earlier: float) -> Ran:
        end = time.perf_counter()
        overhead = 0.0 if call.operation.awaits else self._overhead.seconds - earlier
        times = start - self.start, end - self.start, end - start - overhead
        return Ran(call.operation, call.address, call.inputs, outputs, *times, call.turns)

    def _tell(self, method: Callable[..., None], *news: Any) -> None:
        start = time.perf_counter()
        with self._lock:
            method(*news)
        self._overhead.seconds += time.perf_counter() - start
