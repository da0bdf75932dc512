"""The interface that bound steps, signatures, saved functions and composed functions share."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, Self, TypeAlias

from graphexec.errors import InvalidArgumentError
from graphexec.runtime.execution.interceptor import Watch
from graphexec.runtime.mapping import DEFAULT_CONCURRENCY, Inputs, Results, map_in_order
from graphexec.runtime.planning.executable import Executable
from graphexec.runtime.report import Report
from graphexec.runtime.streams import Stream

Resolved: TypeAlias = tuple[Executable, Sequence[Any]]


class CallRecorder(Protocol):
    """It is current while the body of a composed function runs."""

    is_open: bool
    first_mistake: Any

    def call_runnable(self, runnable: Runnable, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...


call_recorder: ContextVar[CallRecorder | None] = ContextVar("call_recorder", default=None)


class Runnable(ABC):
    """Something that runs as a step: `await f(...)`, `f.sync(...)` or `f.stream(...)`."""

    timeout: float | None = None  # in seconds, as `with_options` set it
    _watch: Watch | None = None
    concurrency: int = DEFAULT_CONCURRENCY  # the default for `map`

    @abstractmethod
    def resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        """Return the executable for these arguments, and the values of its feeds. It plans nothing."""

    @abstractmethod
    def explain(self) -> Report:
        """Describe the regions: what was compiled, how many calls it served, and why the rest were not."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return a coroutine that runs the step. Inside a `gx.function`, record a call of it."""
        if (recorder := call_recorder.get()) is not None and recorder.is_open:
            return recorder.call_runnable(self, args, kwargs)
        return self._run(args, kwargs)

    async def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        executable, values = self.resolve(args, kwargs)
        return await executable.run(values, self.timeout)

    def sync(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run and wait. Needs no event loop, and also works inside one."""
        executable, values = self.resolve(args, kwargs)
        return executable.run_sync(values, self.timeout)

    def stream(self, /, *args: Any, **kwargs: Any) -> Stream:
        """Run with `async with`, and read each node's result as it lands."""
        executable, values = self.resolve(args, kwargs)
        return Stream(partial(executable.run, values, self.timeout), self._watch)

    def map(self, inputs: Inputs, *, concurrency: int | None = None, progress: bool = False) -> Results:
        """Yield the result for each input, in order, to `async for`. A tuple is one call's arguments.

        At most `concurrency` inputs, 16 by default, are read ahead of the results that were taken. A call's
        error is raised in its turn. That, or closing the generator, cancels the calls that are running.
        """
        return map_in_order(self, inputs, self.concurrency if concurrency is None else concurrency, progress)

    async def warm(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run once, effects and all, and return once inputs of these shapes have been compiled for.

        With none of the inputs that it needs, it compiles for the sizes that they declare, and returns None.
        """
        if not (args or kwargs) and (needy := self._needing_inputs()):
            for executable in needy:
                await executable.warm(self.timeout)
            return None
        executable, values = self.resolve(args, kwargs)
        return await executable.run(values, self.timeout, compile_now=True)

    def _needing_inputs(self) -> Sequence[Executable]:
        """Return its executables, unless it can be called with no arguments."""
        return ()

    def with_options(self, *, timeout: float | None = None, watch: Watch | None = None) -> Self:
        """Return a twin with a time-out in seconds, or a choice of the nodes that `stream` reports."""
        twin = copy.copy(self)
        twin.timeout = self.timeout if timeout is None else timeout
        twin._watch = watch or self._watch
        return twin


class BoundStep(Runnable):
    """What `Session.bind` returns. It takes its feeds by position."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        executable.plan()

    def __repr__(self) -> str:
        return f"<BoundStep({', '.join(f'{spec.name}: {spec}' for spec in self.executable.feeds)})>"

    def resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        if kwargs:
            raise InvalidArgumentError(f"{self!r} takes its feeds by position, not by keyword")
        return self.executable, args

    def _needing_inputs(self) -> Sequence[Executable]:
        return [self.executable] if self.executable.feeds else []

    def explain(self) -> Report:
        return self.executable.plan().explain()
