"""The actor: an ordinary session, or a composed function, in a process that Ray placed."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

from graphexec.cluster import packing
from graphexec.cluster.joining import granted_cpus
from graphexec.cluster.requests import Failure, Request, can_be_pickled, pickled
from graphexec.errors import InvalidArgumentError, UnavailableError
from graphexec.runtime.report import Report
from graphexec.runtime.runnable import Resolved
from graphexec.runtime.session import Session
from graphexec.runtime.streams import Event, Stream


class Restarted:
    """The answer to a step that was not begun, because Ray has started the replica afresh."""


class Streaming(NamedTuple):
    """The answer of a streamed step that goes on, with its next event as a pickle if it has one."""

    event: bytes = b""


class Replica:
    """Its methods return their errors as a Failure, so an exception from Ray is always Ray's own."""

    def __init__(self) -> None:
        self._steps: dict[int, asyncio.Task[Any] | None] = {}
        self._streams: dict[int, tuple[Stream, bool]] = {}  # each with whether its results go as a pickle
        self._cpus = asyncio.Semaphore(granted_cpus())
        self._model: Any = None

    async def open(self, content: bytes) -> Failure | None:
        """Ray warns against large arguments to an actor that it may restart, so the model comes here."""
        try:
            self._model = self._model or packing.unpack(content)
        except Exception as error:
            return Failure(error)
        return None

    async def run(self, message: tuple[Any, ...]) -> Any:
        """Run a step. Values that come as one pickle go back as one."""
        if self._model is None:
            return Restarted()
        number, request, values, timeout, compile_now, watch = message
        self._steps[number] = asyncio.current_task()
        try:
            inputs = pickle.loads(values) if isinstance(values, bytes) else values
            executable, inputs = self._resolve(Request(*request), inputs)
            if watch is not None:
                stream = await Stream(partial(executable.run, inputs, timeout), _watch(watch)).__aenter__()
                self._streams[number] = stream, isinstance(values, bytes)
                return Streaming()
            # Steps that only compute share the replica's CPUs, so as not to use other actors' cores.
            plan = await executable.planned()
            async with self._cpus if plan.trusted and not plan.awaits else nullcontext():
                results = await executable.run(inputs, timeout, compile_now=compile_now)
            return self._outgoing(results, isinstance(values, bytes))
        except asyncio.CancelledError:
            return _stray_cancellation() if number in self._steps else None  # `stop` takes it out.
        except Exception as error:
            return Failure(error)
        finally:
            self._steps.pop(number, None)

    async def stop(self, number: int) -> None:
        """Cancel a step if it is running. Its `run` returns once it has cleaned up."""
        if task := self._steps.pop(number, None):
            task.cancel()

    async def read(self, number: int) -> Any:
        """Let a streamed step go on to its next event, or to its end."""
        if number not in self._streams:
            return Failure(UnavailableError("its replica died"))
        stream, as_pickle = self._streams[number]
        try:
            if (event := await anext(stream, None)) is not None:
                return Streaming(_pickled_event(event))
            return self._outgoing(stream.result, as_pickle)
        except asyncio.CancelledError:  # If `end_stream` cancelled it, the answer is ignored.
            return _stray_cancellation()
        except Exception as error:
            return Failure(error)

    async def end_stream(self, number: int) -> None:
        """Cancel what is left of a streamed step, and return once it has cleaned up."""
        if number in self._streams:
            await self._streams.pop(number)[0].__aexit__()

    async def explain(self, request: Request) -> Report | Failure:
        try:
            if not isinstance(self._model, Session):
                return cast(Report, self._model.explain())
            return (await self._resolve(request, ())[0].planned()).explain()
        except Exception as error:
            return Failure(error)

    async def close(self) -> None:
        await asyncio.gather(*(session.aclose() for session in packing.opened))

    def _resolve(self, request: Request, inputs: Sequence[Any]) -> Resolved:
        """A composed function has one input, which is its arguments, and one result."""
        if isinstance(self._model, Session):
            feeds, fetches, targets = request
            return self._model.engine.executable(list(fetches), feeds, targets), inputs
        return cast(Resolved, self._model.resolve(*inputs[0]))

    def _outgoing(self, results: Any, as_pickle: bool) -> Any:
        listed = results if isinstance(self._model, Session) else [results]
        return pickled(listed) if as_pickle else listed


def _stray_cancellation() -> Failure:
    return Failure(RuntimeError("an op raised CancelledError, though nobody cancelled the step"))


@lru_cache(16)
def _watch(content: bytes) -> Any:
    """Cached, because an executable reuses its instrumented plan only for the same function object."""
    return pickle.loads(content)


def _pickled_event(event: Event) -> bytes:
    """What cannot leave the replica, such as a connection or a table, goes as its repr."""
    try:
        return pickled(event)
    except InvalidArgumentError:
        return pickled(
            replace(event, outputs=tuple(x if can_be_pickled(x) else repr(x) for x in event.outputs))
        )
