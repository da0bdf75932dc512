"""A step: one run of a graph, from its start to its cleanup.

However a step ends, its tasks have been cancelled and awaited, its threads have stopped, and its
container has closed what it created, before the caller hears. The one exception is a user's blocking
function, which cannot be interrupted: the caller is released, and cleanup follows when it returns.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

import numpy as np

from graphexec.errors import CancelledError, OpError
from graphexec.framework.current import current_step
from graphexec.framework.resources import (
    Resource,
    ScopedStepContainer,
    close_all,
    closing_awaits,
)
from graphexec.limits import memory_limit
from graphexec.runtime.execution.alarm import Alarm, past_deadline
from graphexec.runtime.execution.session_state import SessionState
from graphexec.runtime.execution.tasks import detach, run_at_once, run_blocking, spawn, uninterrupted
from graphexec.system.forks import renewed_after_fork
from graphexec.system.polling import current_poller

T = TypeVar("T")

_creating_container = renewed_after_fork(threading.Lock())


class Step:
    """It is also the poller of whatever it runs on its caller's own thread."""

    # Most steps never change these, so they need not be set for each.
    error: BaseException | None = None  # why it failed, for resources to see as they close
    blocked: tuple[Future[Any], ...] = ()  # the threads that were still at work when it gave up on them
    _container: ScopedStepContainer | None = None
    _alarm: Alarm | None = None
    _stopped = _ended = _is_sync = False

    def __init__(
        self, session: SessionState, timeout: float | None = None, compile_now: bool = False
    ) -> None:
        self.session, self.timeout, self.compile_now = session, timeout, compile_now
        self.resources = session.resources
        self.deadline = None if timeout is None else time.monotonic() + timeout
        self.must_poll = timeout is not None

    @property
    def threads(self) -> int | None:
        return self.session.options.threads

    @property
    def container(self) -> ScopedStepContainer:
        if self._container is None:
            with _creating_container:
                if self._container is None:
                    self._container = ScopedStepContainer(closed=self._ended)
        return self._container

    async def run(self, work: Callable[..., Awaitable[T]], *inputs: Any) -> T:
        """Await the step's work, then clean up."""
        self.session.admit(self)
        self._alarm = Alarm(self.timeout)
        outer_step, outer_poller = current_step.set(self), current_poller.set(self)
        outer_limit = memory_limit.set(self.session.options.memory_limit)
        try:
            with self._alarm, np.errstate(all="ignore"):
                if self.must_poll:
                    self.poll()
                return await work(*inputs)
        except BaseException as error:
            self.error = error
            raise
        finally:
            try:
                if not self.blocked or all(thread.done() for thread in self.blocked):
                    await self.cleanup()
                else:
                    detach(self.cleanup())
            finally:
                memory_limit.reset(outer_limit)
                current_poller.reset(outer_poller)
                current_step.reset(outer_step)

    def run_sync(self, work: Callable[..., T], *inputs: Any) -> T:
        """Do work that awaits nothing on this thread, then clean up."""
        self._is_sync, context = True, copy_context()
        self.session.admit(self)
        try:
            return context.run(self._work_here, work, inputs)
        finally:
            if not self._ends_at_once():
                context.run(run_at_once, self.cleanup())

    async def run_inline(self, work: Callable[..., T], *inputs: Any) -> T:
        """As `run_sync`, on an event loop. Only its cleanup can suspend, so it needs no alarm."""
        context = copy_context()
        self.session.admit(self)
        try:
            return context.run(self._work_here, work, inputs)
        finally:
            if not self._ends_at_once():
                await uninterrupted(spawn(self.cleanup(), context))

    @np.errstate(all="ignore")
    def _work_here(self, work: Callable[..., T], inputs: tuple[Any, ...]) -> T:
        current_step.set(self)
        current_poller.set(self)
        memory_limit.set(self.session.options.memory_limit)
        try:
            return work(*inputs)
        except BaseException as error:
            self.error = error
            raise

    def _ends_at_once(self) -> bool:
        """End a step that succeeded and has nothing to close, as most do. Any other needs `cleanup`."""
        if self.blocked or self.error is not None:
            return False
        self._ended = True
        return self._container is None and self.session.release_if_open(self)

    async def cleanup(self) -> None:
        """Close what the step created, newest first. Cancellation cannot cut this short."""
        for thread in self.blocked:
            with suppress(asyncio.CancelledError):  # From a loop that is shutting down, and waits for us.
                if not thread.done():
                    await uninterrupted(asyncio.wrap_future(thread))
        self._ended = True
        try:
            if self._container is not None:
                await close_resources(self._container.take_all(), self.error, blocking=self._is_sync)
        finally:
            # The last step of a session that has closed also closes that session's resources.
            if resources := self.session.release(self):
                await close_resources(resources, self.error, blocking=self._is_sync)
            self.error = None  # Its traceback holds the step, and that cycle would hold the feeds.

    def stop(self) -> None:
        """End the step because its session is closing. Safe from any thread."""
        self._stopped = self.must_poll = True
        if self._alarm is not None:
            self._alarm.ring(self._reason())

    def poll(self) -> None:
        if self._stopped or (self.deadline is not None and time.monotonic() >= self.deadline):
            raise self._reason()

    def expect_delay(self) -> None:
        """The caller's own thread may block."""

    def _reason(self) -> OpError:
        if self._stopped:
            return CancelledError("the session was closed while the step ran")
        return past_deadline(self.timeout)


def running_step() -> Step | None:
    step = current_step.get(None)
    return step if isinstance(step, Step) else None


async def close_resources(
    resources: list[Resource], error: BaseException | None = None, blocking: bool = False
) -> None:
    """Close each, newest first. If `blocking`, this never suspends, and so needs no event loop.

    `error` is what the step failed with. It stays the one that is raised.
    """

    async def close() -> None:
        try:
            await close_all(resources)
        except Exception as failure:
            if error is None:
                raise
            error.add_note(f"Closing a resource then failed too: {failure!r}")

    if not closing_awaits(resources):
        await close()
    elif blocking:
        run_blocking(close())
    else:
        await uninterrupted(close())


def close_blocking(resources: list[Resource]) -> None:
    run_at_once(close_resources(resources, blocking=True))
