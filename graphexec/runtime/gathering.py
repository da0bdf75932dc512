"""Gathering concurrent requests into a batch, for `Batched` and for ops that take a list.

A batch takes requests until it is full, or until its first has waited long enough and its turn has come. If
it fails, it is run again in halves, until the error has one owner.
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import Context
from typing import Any, NamedTuple

from graphexec.runtime.execution.alarm import Alarm
from graphexec.runtime.execution.tasks import cancel_and_wait, spawn
from graphexec.system.polling import poll


class Request(NamedTuple):
    inputs: Any
    size: int
    reply: asyncio.Future[Any]  # its result or its error, either as a value; cancelled if its caller leaves

    def answer(self, outcome: Any) -> None:
        if not self.reply.done():
            self.reply.set_result(outcome)


class Batch(ABC):
    """It stays in `gathering`, under `key`, for as long as it takes requests."""

    turn: AbstractAsyncContextManager[Any] = nullcontext()  # It is held while the batch runs.

    def __init__(self, gathering: dict[Hashable, Any], key: Hashable, max_size: int, max_wait: float) -> None:
        self._gathering, self._key, self._max_size = gathering, key, max_size
        self._requests: list[Request] = []
        self.size = self._callers = 0
        self.loop, self._is_due = asyncio.get_running_loop(), asyncio.Event()
        self._timer = self.loop.call_later(max_wait, self._is_due.set)
        self._task = spawn(self.serve(), Context())  # It belongs to no one caller, so it takes no context.
        self._task.add_done_callback(self.end)
        gathering[key] = self

    @abstractmethod
    async def run(self, group: Sequence[Request]) -> Any:
        """Return the results for these requests together, or None to start again."""

    @abstractmethod
    def hand_out(self, group: Sequence[Request], results: Any) -> None:
        """Answer each request with its part of what `run` returned."""

    def caller_left(self) -> None:  # noqa: B027
        """One caller gave up, and others still wait."""

    def seal(self) -> None:
        """Take no more requests."""
        if self._gathering.get(self._key) is self:
            self._is_due.set()
            self._timer.cancel()
            del self._gathering[self._key]

    async def join(self, inputs: Any, size: int = 1, timeout: float | None = None) -> Any:
        """Add a request, and return its own result. The last caller to leave ends the batch's task."""
        self._requests.append(request := Request(inputs, size, self.loop.create_future()))
        self.size += size
        self._callers += 1
        if self.size == self._max_size:
            self.seal()
        try:
            with nullcontext() if timeout is None else Alarm(timeout):
                outcome = await request.reply
        finally:
            self._callers -= 1
            if not self._callers:
                self.seal()
                await cancel_and_wait([self._task])
            elif request.reply.cancelled():
                self.caller_left()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    async def serve(self) -> None:
        await self._is_due.wait()
        async with self.turn:
            self.seal()
            await self.serve_group(self._requests)

    async def serve_group(self, group: Sequence[Request]) -> None:
        while group := [request for request in group if not request.reply.done()]:
            try:
                results = await self.run(group)
            except Exception as error:
                poll()  # If the session has closed, no request is to blame.
                if len(group) == 1:
                    return group[0].answer(error)
                break
            if results is not None:
                self.hand_out(group, results)
        if group:
            await self.serve_halves(group[: len(group) // 2], group[len(group) // 2 :])
        return None

    async def serve_halves(self, *halves: Sequence[Request]) -> None:
        for half in halves:
            await asyncio.sleep(0)
            await self.serve_group(half)

    def end(self, task: asyncio.Task[None]) -> None:
        """Whatever ended the whole batch, even before its task began, reaches those who still wait."""
        self.seal()
        for request in self._requests:
            if task.cancelled():
                request.reply.cancel()
            else:
                request.answer(task.exception())
