"""The step that is running, as kernels see it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, Protocol

from graphexec.framework.forks import delaying_forks
from graphexec.framework.resources import ResourceMgr, ScopedStepContainer
from graphexec.graph.dtypes import DType

POLL_SECONDS = 0.02


class Effect(IntEnum):
    """What running a kernel may do beyond computing its outputs. A greater effect allows less."""

    PURE = 0  # May be folded, merged with its twin, or run twice.
    READS = 1  # Depends on state and changes none, so it may be run twice.
    WRITES = 2  # Runs exactly once.


class Function(Protocol):
    """What a kernel receives for a func attr: a function of the library, ready to run."""

    name: str
    input_types: tuple[DType, ...]
    output_types: tuple[DType, ...]
    awaits: bool
    effect: Effect
    traceable: bool
    trusted: bool
    branches: list[Function] | None  # the functions that it may call, or None if it may loop
    seconds: float  # how long `sync` last took, or a guess

    def __call__(self, *inputs: Any) -> Awaitable[Sequence[Any]]: ...

    def sync(self, *inputs: Any) -> Sequence[Any]:
        """Run a function that awaits nothing."""


class Step(Protocol):
    """One run of a graph, shared by every function that it calls."""

    @property
    def resources(self) -> ResourceMgr: ...

    @property
    def container(self) -> ScopedStepContainer: ...


class Lane(Protocol):
    """Where synchronous work is running: the caller's thread, the event loop or a worker."""

    alert: bool  # While this is false, polling can be skipped.

    def poll(self) -> None:
        """Raise if the work must stop."""

    def expect_delay(self) -> None:
        """Say that a long wait comes next, so that the work can leave the event loop first."""


current_step: ContextVar[Step] = ContextVar("current_step")
current_lane: ContextVar[Lane] = ContextVar("current_lane")


def poll() -> None:
    """Raise if the step was cancelled or timed out. Long synchronous work calls this often."""
    if (lane := current_lane.get(None)) is not None and lane.alert:
        lane.poll()


def expect_delay() -> None:
    """Say that a long wait comes next, so that the work can leave the event loop first."""
    if (lane := current_lane.get(None)) is not None:
        lane.expect_delay()


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """Hold a lock that may take long to get, staying stoppable meanwhile.

    A fork waits until it is released, since such long work takes the locks of imports and of LLVM too.
    """
    while not lock.acquire(timeout=POLL_SECONDS):
        poll()
    try:
        with delaying_forks():
            yield
    finally:
        lock.release()


async def checkpoint() -> None:
    """Let other tasks run, and cancellation arrive."""
    await asyncio.sleep(0)
