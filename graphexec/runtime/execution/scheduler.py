"""Run a program as coroutines, each starting when its inputs are ready.

A unit is one node, a region of synchronous nodes, or a chain of awaiting ones. Whoever finishes a unit's
last dependency runs it: the first such unit itself, any others as new tasks, so tasks start only at
forks. A value is dropped when its last reader has taken it. If a unit fails the others are cancelled and
awaited, and its error comes out.
"""

from __future__ import annotations

import asyncio
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from graphexec.compiler.codegen.partition import Dependencies
from graphexec.compiler.program import Program
from graphexec.errors import CancelledError
from graphexec.framework.operation import Operation
from graphexec.graph.node import Output
from graphexec.runtime.execution.placement import Placement
from graphexec.runtime.execution.tasks import cancel_and_wait
from graphexec.runtime.process.executors import TIME_SLICE


async def run_node(operation: Operation, placement: Placement, inputs: Sequence[Any]) -> Sequence[Any]:
    """The coroutine for a node: compute its outputs, and put its name to any failure."""
    try:
        return await compute(operation, placement, inputs)
    except (Exception, asyncio.CancelledError) as error:
        raise blame(operation, error, inputs)  # noqa: B904  (blame sets the cause)


def compute(operation: Operation, placement: Placement, inputs: Sequence[Any]) -> Awaitable[Sequence[Any]]:
    """Await an async kernel, or run a synchronous one where it will not hold up the event loop."""
    if operation.awaits:
        return operation.call_async(inputs)
    return placement.run(lambda: operation.call(inputs), inputs)


def blame(operation: Operation, error: BaseException, inputs: Sequence[Any]) -> BaseException:
    """Return what the caller should see for an exception that came out of an operation."""
    if isinstance(error, Exception):
        return operation.blame(error, inputs)
    if (task := asyncio.current_task()) is None or task.cancelling():
        return error
    stray = CancelledError("it awaited something that was cancelled")
    stray.__cause__ = error
    return operation.blame(stray)


class Unit(NamedTuple):
    run: Callable[[list[Any], Dispatch], Awaitable[Sequence[Any]]]
    inputs: tuple[Output, ...]
    outputs: tuple[Output, ...]


class Schedule:
    """What every run of a program's units has in common. Each value has a numbered slot."""

    def __init__(self, program: Program, units: Sequence[Unit], order: Dependencies) -> None:
        self.units = units
        self.successors = [list(order.successors(index)) for index in range(len(units))]
        # Each run copies the counts. They are dicts, which unlike lists the garbage collector ignores.
        self.waits_for = {index: order.in_degree(index) for index in range(len(units))}
        self.first = [index for index, count in self.waits_for.items() if not count]
        self.forks = any(len(ready) > 1 for ready in [self.first, *self.successors])

        tensors = [*program.arguments, *program.constants, *(made for unit in units for made in unit.outputs)]
        slots = {tensor: slot for slot, tensor in enumerate(tensors)}
        self.reads = [[slots[tensor] for tensor in unit.inputs] for unit in units]
        self.results = [slots[tensor] for tensor in program.results]
        self.readers = dict.fromkeys(range(len(tensors)), 0)
        for slot in itertools.chain(self.results, *self.reads):
            self.readers[slot] += 1
        self.writes = [
            [(port, slots[tensor]) for port, tensor in enumerate(unit.outputs) if self.readers[slots[tensor]]]
            for unit in units
        ]
        self.beyond_arguments = [
            program.constants.get(tensor) for tensor in tensors[len(program.arguments) :]
        ]

    def run(self, inputs: Sequence[Any]) -> Coroutine[Any, Any, Sequence[Any]]:
        return _ScheduledRun(self, inputs).results()


class Dispatch(ABC):
    """Runs numbered units as they become ready.

    It has no TaskGroup, which before Python 3.13 can leave its caller marked as cancelled.
    """

    stopping = False
    _failure: BaseException | None = None
    _finished = 0

    @abstractmethod
    def run_unit(self, index: int) -> Awaitable[Any]:
        """Do a unit's work."""

    @abstractmethod
    def finish(self, index: int, outputs: Any) -> Sequence[int]:
        """Keep what a unit gave, and return the units that are now ready."""

    async def dispatch(self, first: Sequence[int], forks: bool) -> None:
        """Run these units, and all that follow. Unless they may fork, the caller's own task runs them."""
        self._tasks: list[asyncio.Task[None]] = []
        self._pause_at = time.perf_counter() + TIME_SLICE
        try:
            if first and forks:
                self._ended = asyncio.get_running_loop().create_future()
                self._fork(first)
                await self._ended
            elif first:
                await self._follow(first[0])
            if self._failure is not None:
                raise self._failure
        finally:
            # A traceback leads back here, and that cycle would keep every value until it was collected.
            self.stopping, self._failure, tasks, self._tasks = True, None, self._tasks, []
            if self._finished < len(tasks):
                await cancel_and_wait(tasks)

    def _fork(self, ready: Sequence[int]) -> None:
        loop = self._ended.get_loop()
        for index in ready:  # Not `create_task`: an eager task factory would start each one here.
            self._tasks.append(asyncio.Task(self._follow(index), loop=loop))

    async def _follow(self, index: int) -> None:
        """Run a unit, then whatever that makes ready."""
        try:
            while not self.stopping:
                ready = self.finish(index, await self.run_unit(index))
                if self.stopping or not ready:
                    break
                index = ready[0]
                if len(ready) > 1:
                    self._fork(ready[1:])
                if time.perf_counter() > self._pause_at:
                    await self.pause()
        except BaseException as error:
            if not self.stopping:
                self._failure, self.stopping = error, True
        # A done callback could do this, for the price of a second trip through the event loop.
        self._finished += 1
        if self._tasks and (self.stopping or self._finished == len(self._tasks)) and not self._ended.done():
            self._ended.set_result(None)

    async def pause(self) -> None:
        """Let other tasks run, if the time slice is over. Short units never suspend, and many add up."""
        if time.perf_counter() > self._pause_at:
            await asyncio.sleep(0)
            self._pause_at = time.perf_counter() + TIME_SLICE


class _ScheduledRun(Dispatch):
    def __init__(self, schedule: Schedule, inputs: Sequence[Any]) -> None:
        self.schedule = schedule
        self.values = [*inputs, *schedule.beyond_arguments]
        self.readers = schedule.readers.copy()
        self.waits_for = schedule.waits_for.copy()

    async def results(self) -> Sequence[Any]:
        await self.dispatch(self.schedule.first, self.schedule.forks)
        return self.take(self.schedule.results)

    def run_unit(self, index: int) -> Awaitable[Sequence[Any]]:
        return self.schedule.units[index].run(self.take(self.schedule.reads[index]), self)

    def finish(self, index: int, outputs: Sequence[Any]) -> list[int]:
        for port, slot in self.schedule.writes[index]:
            self.values[slot] = outputs[port]
        ready = []
        for successor in self.schedule.successors[index]:
            self.waits_for[successor] -= 1
            if not self.waits_for[successor]:
                ready.append(successor)
        return ready

    def take(self, slots: Sequence[int]) -> list[Any]:
        taken = []
        for slot in slots:
            taken.append(self.values[slot])
            self.readers[slot] -= 1
            if not self.readers[slot]:
                self.values[slot] = None
        return taken
