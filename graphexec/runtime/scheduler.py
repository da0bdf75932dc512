"""Run a program as coroutines, each starting when its inputs are ready.

A unit is one node or one region. Whoever finishes a unit's last dependency runs it: the first such
unit in place, any others as new tasks, so a chain costs no task at all. A value is dropped when its
last reader has taken it. If a unit fails the others are cancelled and awaited, and its error comes out.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from graphexec.compiler.partition import Dependencies
from graphexec.compiler.program import Program
from graphexec.errors import CancelledError
from graphexec.framework.operation import Operation
from graphexec.graph.node import Output
from graphexec.runtime.lanes import BUDGET_SECONDS, Pacer
from graphexec.runtime.loops import uninterrupted


async def run_node(operation: Operation, pacer: Pacer, inputs: Sequence[Any]) -> Sequence[Any]:
    """The coroutine for a node: compute its outputs, and put its name to any failure."""
    try:
        return await compute(operation, pacer, inputs)
    except Exception as error:
        raise operation.blame(error, inputs)  # noqa: B904  (blame sets the cause)
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) is None or task.cancelling():
            raise
        raise operation.blame(CancelledError("it awaited something that was cancelled")) from error


def compute(operation: Operation, pacer: Pacer, inputs: Sequence[Any]) -> Awaitable[Sequence[Any]]:
    """Await an async kernel, or run a synchronous one where it will not hold up the event loop."""
    if operation.awaits:
        return operation.call_async(inputs)
    return pacer.run(lambda: operation.call(inputs), inputs)


@dataclass(frozen=True)
class Unit:
    run: Callable[[Sequence[Any]], Awaitable[Sequence[Any]]]
    inputs: tuple[Output, ...]
    outputs: tuple[Output, ...]


class Schedule:
    """What every run of a program's units has in common."""

    def __init__(self, program: Program, units: Sequence[Unit], order: Dependencies) -> None:
        self.program, self.units = program, units
        self.successors = [list(order.successors(index)) for index in range(len(units))]
        self.waits_for = [order.in_degree(index) for index in range(len(units))]
        self.first = [index for index, count in enumerate(self.waits_for) if not count]
        self.forks = any(len(ready) > 1 for ready in [self.first, *self.successors])
        self.readers = Counter([*program.results, *(tensor for unit in units for tensor in unit.inputs)])

    async def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        dispatch = _Dispatch(self, inputs)
        await dispatch.run()
        return dispatch.take(self.program.results)


class _Dispatch:
    """One run. It has no TaskGroup, which before Python 3.13 can leave its caller marked as cancelled."""

    def __init__(self, schedule: Schedule, inputs: Sequence[Any]) -> None:
        self.schedule = schedule
        self.values = dict(schedule.program.constants)
        self.values.update(zip(schedule.program.arguments, inputs, strict=True))
        self.readers = dict(schedule.readers)
        self.waits_for = list(schedule.waits_for)
        self.tasks: set[asyncio.Task[None]] = set()
        self.stopping = False
        self.failure: BaseException | None = None

    async def run(self) -> None:
        if not self.schedule.forks:
            return await self.follow(self.schedule.first)
        self.ended = asyncio.Event()
        for index in self.schedule.first:
            self.fork(index)
        try:
            await self.ended.wait()
        finally:
            await self.stop()
        if self.failure is not None:
            raise self.failure
        return None

    def fork(self, index: int) -> None:
        task = asyncio.create_task(self.follow([index]))
        self.tasks.add(task)
        task.add_done_callback(self.join)

    def join(self, task: asyncio.Task[None]) -> None:
        self.tasks.remove(task)
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if error is not None and not self.stopping:
            self.failure, self.stopping = error, True
        if self.stopping or not self.tasks:
            self.ended.set()

    async def stop(self) -> None:
        self.stopping = True
        for task in self.tasks:
            task.cancel()
        if self.tasks:
            await uninterrupted(asyncio.wait(list(self.tasks)))

    async def follow(self, ready: list[int]) -> None:
        """Run a unit, then whatever that makes ready."""
        pause_at = time.perf_counter() + BUDGET_SECONDS
        while ready and not self.stopping:
            if time.perf_counter() > pause_at:  # Brief units never suspend, and a chain of them adds up.
                await asyncio.sleep(0)
                pause_at = time.perf_counter() + BUDGET_SECONDS
            index, *others = ready
            for other in others:
                self.fork(other)
            unit = self.schedule.units[index]
            self.give(unit.outputs, await unit.run(self.take(unit.inputs)))
            ready = self.released_by(index)

    def released_by(self, index: int) -> list[int]:
        for successor in self.schedule.successors[index]:
            self.waits_for[successor] -= 1
        return [successor for successor in self.schedule.successors[index] if not self.waits_for[successor]]

    def give(self, tensors: Sequence[Output], values: Sequence[Any]) -> None:
        for tensor, value in zip(tensors, values, strict=True):
            if tensor in self.readers:
                self.values[tensor] = value

    def take(self, tensors: Sequence[Output]) -> list[Any]:
        taken = []
        for tensor in tensors:
            self.readers[tensor] -= 1
            taken.append(self.values[tensor] if self.readers[tensor] else self.values.pop(tensor))
        return taken
