"""The actor: an ordinary session, or a composed function, in a process that Ray placed."""

from __future__ import annotations

import asyncio
import copy
import pickle
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from graphexec.cluster import parcel
from graphexec.cluster.joining import granted_cpus
from graphexec.cluster.requests import Failure, Request, pickled
from graphexec.runtime.call import Call
from graphexec.runtime.lanes import on_worker
from graphexec.runtime.session import Session


class Restarted:
    """The answer to a step that was not begun, because Ray has started the replica afresh."""


class Replica:
    """Its methods return their errors as a Failure, so an exception from Ray is always Ray's own."""

    def __init__(self) -> None:
        self._steps: dict[int, asyncio.Task[Any] | None] = {}
        self._cpus = asyncio.Semaphore(granted_cpus())
        self._model: Any = None

    async def open(self, content: bytes) -> Failure | None:
        """Ray warns against large arguments to an actor that it may restart, so the parcel comes here."""
        try:
            self._model = self._model or parcel.unpack(content)
        except Exception as error:
            return Failure(error)
        return None

    async def run(self, message: tuple[Any, ...]) -> Any:
        """Run a step. Values that come as one pickle go back as one."""
        if self._model is None:
            return Restarted()
        number, request, values, timeout, compile_now = message
        self._steps[number] = asyncio.current_task()
        try:
            inputs = pickle.loads(values) if isinstance(values, bytes) else values
            call = await self._call(Request(*request), inputs)
            # Steps that only compute take turns, or they would spread over cores that are others'.
            async with self._cpus if call.plan.trusted and not call.plan.awaits else nullcontext():
                results = await call.run(inputs, timeout, compile_now)
            return pickled(results) if isinstance(values, bytes) else results
        except asyncio.CancelledError:
            if number in self._steps:  # Not by `stop`.
                return Failure(RuntimeError("an op raised CancelledError, though nobody cancelled the step"))
            return None
        except Exception as error:
            return Failure(error)
        finally:
            self._steps.pop(number, None)

    async def stop(self, number: int) -> None:
        """Cancel a step if it is running. Its `run` returns once it has cleaned up."""
        if task := self._steps.pop(number, None):
            task.cancel()

    async def explain(self, request: Request) -> str | Failure:
        try:
            model = self._model
            explained = (await self._call(request, ())).plan if isinstance(model, Session) else model
            return str(explained.explain())
        except Exception as error:
            return Failure(error)

    async def close(self) -> None:
        await asyncio.gather(*(session.aclose() for session in parcel.opened))

    async def _call(self, request: Request, values: Sequence[Any]) -> Call:
        """Return the call that gives the step's results as a flat list, planned off the event loop."""
        model = self._model
        if isinstance(model, Session):
            return await model.engine.call_aside(list(request.fetches), request.feeds, request.targets)
        count = len(values) - len(request.feeds)
        trace, _ = model._traced(values[:count], dict(zip(request.feeds, values[count:], strict=True)))
        call: Call = copy.copy(trace.call or await on_worker(lambda: trace.plan(model._session), polls=False))
        call.pack = list
        return call
