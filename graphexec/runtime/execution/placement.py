"""Where synchronous work runs under `await`: inline on the event loop, or on a worker thread.

Work that was short last time runs inline, since a hop to a thread costs more than it does. A loop's
running time depends on its inputs, so past timings cannot predict it: inline it has a time slice, and
past that it starts again on a worker. Work that writes cannot start again, so it runs inline only if it
holds no loop, and would fit the slice even if it took all of its branches.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from graphexec.framework.current import Callee, Effect
from graphexec.framework.operation import Operation
from graphexec.framework.traits import Trait
from graphexec.runtime.execution.step import Step, running_step
from graphexec.runtime.execution.workers import on_blocking_thread, on_worker
from graphexec.runtime.process.executors import TIME_SLICE
from graphexec.runtime.process.runtime import runtime
from graphexec.system.polling import current_poller

T = TypeVar("T")

SHORT_SECONDS = TIME_SLICE / 2
# A first guess, until work has been timed: this long for each operation, on inputs of this size.
_SECONDS_PER_OPERATION, _SMALL_BYTES = 5e-6, 8192


class _OutOfTime(BaseException):
    """Inline work took too long."""


class _Inline:
    """The poller of work on the event loop that can start again elsewhere."""

    must_poll = True

    def __init__(self, step: Step) -> None:
        self.step, self.until = step, time.perf_counter() + TIME_SLICE

    def poll(self) -> None:
        if self.step.must_poll:
            self.step.poll()
        if time.perf_counter() > self.until:
            raise _OutOfTime

    def expect_delay(self) -> None:
        raise _OutOfTime


def branches_of(operations: Sequence[Operation]) -> list[Callee] | None:
    """Return the functions that these may call, at any depth, or None if they may loop."""
    found: list[Callee] = []
    for operation in operations:
        for callee in operation.callees:
            if callee.branches is None or Trait.CHOOSES not in operation.traits:
                return None
            found += callee, *callee.branches
            if len(found) * _SECONDS_PER_OPERATION > SHORT_SECONDS:  # So many are as bad as a loop.
                return None
    return found


class Placement:
    """Decides where one piece of work runs, by what it holds and how long it took last time."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        callees = [callee for operation in operations for callee in operation.callees]
        self.trusted = all(each.trusted for each in operations) and all(each.trusted for each in callees)
        self.restartable = all(operation.effect is not Effect.WRITES for operation in operations)
        # The functions that would run inline with nothing to stop them, or None if they may loop.
        self._unstoppable = [] if self.restartable else branches_of(operations)
        self.seconds = len(operations) * _SECONDS_PER_OPERATION if self.trusted else math.inf
        self.size = _SMALL_BYTES

    async def run(self, work: Callable[[], T], inputs: Sequence[Any]) -> T:
        step, size = running_step(), size_of(inputs)
        assert step is not None
        # A user's function may block this time, and only on a worker can a time-out leave it behind.
        may_stay = self.is_short(size) and (self.trusted or step.deadline is None)
        if may_stay and (result := self.try_inline(step, size, work)) is not None:
            return result
        timed = partial(self._timed, step, size, work)
        return await (on_worker(runtime.kernels, timed) if self.trusted else on_blocking_thread(timed))

    def try_inline(self, step: Step, size: int, work: Callable[[], T]) -> T | None:
        """Run on this thread. Returns None if it ran out of time, and must start again on a worker."""
        token = current_poller.set(_Inline(step) if self.restartable else step)
        try:
            return self._timed(step, size, work)
        except _OutOfTime:
            return None
        finally:
            current_poller.reset(token)

    def is_short(self, size: int) -> bool:
        if self._unstoppable is None:
            return False
        growth, worst = size / self.size if size > self.size else 1, self.seconds
        for branch in self._unstoppable:
            worst += branch.seconds
        return self.seconds * growth < SHORT_SECONDS and worst * growth < TIME_SLICE

    def _timed(self, step: Step, size: int, work: Callable[[], T]) -> T:
        start = time.perf_counter()
        try:
            result: T = step.session.float_mode(work)
            return result
        finally:
            self.seconds, self.size = time.perf_counter() - start, size


def size_of(inputs: Sequence[Any]) -> int:
    size = 0
    for value in inputs:
        if isinstance(value, np.ndarray):
            size += value.nbytes
    return size if size > _SMALL_BYTES else _SMALL_BYTES
