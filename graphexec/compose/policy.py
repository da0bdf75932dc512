"""How an op is run: its retries, time-out, limits and batches, and where its code runs."""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
import random
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, ExitStack, aclosing, nullcontext
from contextvars import Context, ContextVar
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from graphexec.compose.concurrent import Exceptions, check_exceptions
from graphexec.compose.durable import RecordedCall, own_recorded_call, recorded_call
from graphexec.compose.mistakes import TraceError
from graphexec.compose.op_batch import Batcher
from graphexec.compose.telemetry import try_span
from graphexec.errors import InvalidArgumentError
from graphexec.framework.waiting import Slots
from graphexec.runtime.execution.tasks import run_blocking
from graphexec.runtime.execution.workers import on_blocking_thread
from graphexec.runtime.mapping import check_concurrency
from graphexec.runtime.runnable import Runnable
from graphexec.runtime.streams import emit, report_retry, working_time_limit

logger = logging.getLogger(__name__)
logger.addHandler(logging.NullHandler())  # A retry is no news to a program that has set up no logging.

MAX_BACKOFF_SECONDS = 60.0
_jitter = random.SystemRandom()  # It leaves the user's sequence alone, and differs in each forked child.
_holding: ContextVar[frozenset[Slots]] = ContextVar("holding", default=frozenset())


@dataclass
class Policy:
    function: Callable[..., Any]
    retries: int = 0
    retry_on: Exceptions = Exception
    backoff: float = 0.1
    timeout: float | None = None
    concurrency: int | None = None
    limiter: AbstractAsyncContextManager[Any] | None = None
    executor: Executor | None = None
    batch: int | None = None
    max_wait: float = 0.005

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InvalidArgumentError(
                f"gx.op takes a function, not {self.function!r}; options go by keyword"
            )
        timeout = 0 if self.timeout is None else self.timeout
        for name, value, kind, noun in (
            ("retries", self.retries, Integral, "an integer"),
            ("backoff", self.backoff, Real, "a number"),
            ("max_wait", self.max_wait, Real, "a number"),
            ("timeout", timeout, Real, "a number"),
        ):
            if not (isinstance(value, kind) and value >= 0):
                raise InvalidArgumentError(f"{name} is {noun} and cannot be negative, but is {value!r}")
        check_concurrency(self.concurrency)
        check_exceptions(self.retry_on)
        self.slots = None if self.concurrency is None else Slots(self.concurrency)
        self.yields = inspect.isasyncgenfunction(self.function)
        self.is_async = isinstance(self.function, Runnable) or any(
            map(inspect.iscoroutinefunction, (self.function, type(self.function).__call__))
        )
        self.name = getattr(self.function, "__name__", type(self.function).__name__)
        self._check_placement()
        self._batcher = None if self.batch is None else Batcher(self.function, self.batch, self.max_wait)

    def _check_placement(self) -> None:
        if self.batch is not None and (self.yields or not isinstance(self.batch, Integral) or self.batch < 1):
            raise InvalidArgumentError(
                f"batch is an integer of at least 1, for a function that does not yield, not {self.batch!r}"
            )
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise InvalidArgumentError(f"executor is a concurrent.futures.Executor, not {self.executor!r}")
        if self.executor is not None and (self.is_async or self.yields):
            raise InvalidArgumentError(f"an executor runs plain functions, but {self.name} is async")

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process has slots of its own."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def call_outside(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return what the bare function would: a coroutine, an async generator, or a result."""
        running = self.call(*args, **kwargs)
        return _each_of(running) if self.yields else running if self.is_async else run_blocking(running)

    def call(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        return self.call_as(self.function, *args, **kwargs)

    def call_as(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """Run the function, or a copy of it whose closure has been filled in."""
        if self._batcher is not None:
            return self._batcher.call(self._retrying, function, args, kwargs)
        return self._retrying(function, *args, **kwargs)

    async def _retrying(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        work, delay = functools.partial(function, *args, **kwargs), self.backoff
        for attempt in range(self.retries):
            try:
                with try_span(self.name, attempt):
                    return await self._try(work)
            except TraceError:
                raise
            except self.retry_on as error:
                logger.warning(
                    "Try %d of %d of %r failed: %r", attempt + 1, self.retries + 1, self.name, error
                )
                await report_retry(error)
            await asyncio.sleep(delay * _jitter.uniform(0.5, 1))
            delay = min(2 * delay, max(MAX_BACKOFF_SECONDS, self.backoff))
        with try_span(self.name, self.retries) if self.retries else nullcontext():
            return await self._try(work)

    async def _try(self, work: functools.partial[Any]) -> Any:
        with ExitStack() as slot, ExitStack() as holding:
            # An op that calls itself goes on in the slot that it has, or it could wait for itself.
            if self.slots is not None and self.slots not in _holding.get():
                await self.slots.acquire()
                slot.callback(self.slots.release)
                holding.callback(_holding.reset, _holding.set(_holding.get() | {self.slots}))
            async with (
                nullcontext() if self.limiter is None else self.limiter,
                nullcontext() if self.timeout is None else working_time_limit(self.timeout),
            ):
                if self.yields or self.is_async:
                    return await (_emitted(work()) if self.yields else work())
                # A plain function cannot be interrupted, so it keeps its slot until it returns.
                if self.executor is not None:
                    return await _in_executor(self.executor, work, slot)
                return await _on_a_thread(work, slot.pop_all().close)


async def _emitted(items: Any) -> list[Any]:
    found = []
    async with aclosing(items):
        async for item in items:
            found.append(item)
            await emit(item)
    return found


async def _each_of(running: Awaitable[list[Any]]) -> AsyncIterator[Any]:
    for item in await running:
        yield item


async def _on_a_thread(work: Callable[[], Any], on_end: Callable[[], None]) -> Any:
    result: Awaitable[Any] | Any = await on_blocking_thread(work, on_end)
    return await result if inspect.iscoroutine(result) else result  # As from a lambda around an async def.


async def _in_executor(executor: Executor, work: functools.partial[Any], slot: ExitStack) -> Any:
    call, function = own_recorded_call(), work.func
    key = call and call._replace(step=None)
    # Pickle finds a function by its name, which a decorator has given to the op.
    named = sys.modules.get(getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "").split("."):
        named = getattr(named, name, None)
    unwraps = getattr(named, "__wrapped__", None) is function
    future = executor.submit(
        _run_there, named if unwraps else function, unwraps, key, work.args, work.keywords
    )
    on_end = slot.pop_all().close
    future.add_done_callback(lambda _: on_end())
    return await asyncio.wrap_future(future)


def _run_there(function: Any, unwraps: bool, key: RecordedCall | None, args: Any, kwargs: Any) -> Any:
    (context := Context()).run(recorded_call.set, key)
    try:
        return context.run(function.__wrapped__ if unwraps else function, *args, **kwargs)
    except StopIteration as error:  # An asyncio future cannot hold one, and would never end.
        raise RuntimeError("the op raised StopIteration") from error
