"""Concurrent callers of a signature share one run.

Requests gather if they come from one event loop, their rows have the same shapes, and their scalars are
equal. From its first request on a batch is a step of the session, so closing with grace lets it finish.
"""

from __future__ import annotations

import asyncio
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import numpy as np

from graphexec.compiler.unused_seeds import find_writes
from graphexec.errors import FailedPreconditionError, InvalidArgumentError
from graphexec.framework.current import Effect
from graphexec.graph.dtypes import describe, is_opaque
from graphexec.graph.node import Node
from graphexec.graph.specs import Spec, TensorSpec
from graphexec.graph.tensors import Array
from graphexec.runtime.execution.step import Step, close_blocking
from graphexec.runtime.execution.tasks import run_blocking
from graphexec.runtime.execution.workers import on_planning_thread
from graphexec.runtime.gathering import Batch, Request
from graphexec.runtime.planning.executable import Executable
from graphexec.runtime.report import Report
from graphexec.runtime.runnable import Resolved, Runnable

# How long a run goes on after one of its callers has left, before it starts again without that one's rows.
_RESTART_SECONDS = 0.1


class Batched(Runnable):
    """What `Signature.batched` returns. It is called as the signature is. `stream` runs alone."""

    _turn: AbstractAsyncContextManager[Any] = nullcontext()

    def __init__(self, signature: Runnable, max_size: int, max_wait: float) -> None:
        if max_size < 1 or not max_wait >= 0:
            raise InvalidArgumentError(
                f"max_size must be at least 1 and max_wait at least 0, but they are {max_size} and {max_wait}"
            )
        self.signature, self.max_size, self.max_wait = signature, max_size, max_wait
        self._gathering: dict[Hashable, _RowBatch] = {}
        self._writers: dict[Executable, Sequence[Node]] = {}  # the nodes whose effects callers cannot share

    def __repr__(self) -> str:
        return f"<Batches of up to {self.max_size} rows for {self.signature!r}>"

    def resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        return self.signature.resolve(args, kwargs)

    def explain(self) -> Report:
        return self.signature.explain()

    async def _planned(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        executable, values = self.resolve(args, kwargs)
        if not executable.is_planned:
            await Step(executable.session, self.timeout).run(executable.planned)
        return executable, values

    async def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        executable, values = await self._planned(args, kwargs)
        inputs = executable.inputs(values)
        await self._refuse_writes(executable)
        if not 0 < (rows := _count_rows(inputs)) <= self.max_size:
            async with self._turn:
                return await executable.run(inputs, self.timeout)
        executable.session.check_open()
        key = (asyncio.get_running_loop(), executable, *map(_shared_part, inputs))
        if (batch := self._gathering.get(key)) is not None and batch.size + rows > self.max_size:
            batch.seal()
        batch = self._gathering.get(key) or _RowBatch(self, key, executable, inputs)
        return executable.pack(await batch.join(inputs, rows, self.timeout))

    def sync(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run and wait. Threads that do so share batches too."""
        return run_blocking(self._run(args, kwargs))

    async def warm(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return once every size of batch has been compiled for rows like these, or for any rows."""
        if not (args or kwargs):
            return await self.signature.warm()
        executable, values = await self._planned(args, kwargs)
        inputs = executable.inputs(values)
        await self._refuse_writes(executable)
        if _count_rows(inputs):
            sizes = {self._rounded(1 << power) for power in range(self.max_size.bit_length() + 1)}
            for size in sorted(sizes):
                batch = [x[:1].repeat(size, axis=0) if x.ndim else x for x in inputs]
                await executable.run(batch, self.timeout, compile_now=True)
        return await self._run(args, kwargs)

    async def _refuse_writes(self, executable: Executable) -> None:
        if executable.plan().effect is not Effect.WRITES:
            return
        if executable not in self._writers:
            await on_planning_thread(executable.session, lambda: self._find_writers(executable))
        for node in self._writers[executable]:
            message = "it changes state or draws random numbers, so callers cannot share a run"
            raise FailedPreconditionError(f"{message}; call the signature itself", node.name, node.op)

    def _find_writers(self, executable: Executable) -> None:
        if executable not in self._writers:  # A burst of first callers all come here.
            self._writers[executable] = find_writes(executable.entry, executable.graph).others

    def _rounded(self, rows: int) -> int:
        return min(1 << (rows - 1).bit_length(), self.max_size)


def taking_turns(batched: Batched, turns: asyncio.Semaphore) -> Batched:
    """Return a twin whose runs each hold one of `turns`. A batch goes on growing while it waits for one."""
    twin = batched.with_options()
    twin._turn = turns
    return twin


def _count_rows(inputs: Sequence[Array]) -> int:
    counts = {len(x) for x in inputs if x.ndim}
    if len(counts) != 1:
        found = ", ".join(map(describe, inputs)) or "none"
        raise InvalidArgumentError(
            f"batched inputs must have the same first dimension, and not all be scalars, but are {found}"
        )
    return counts.pop()


def _shared_part(x: Array) -> Hashable:
    """Return what the requests of a batch must agree on: the shape of a row, or a scalar's value."""
    if x.ndim:
        return tuple(x.shape[1:])
    return x.item() if x.dtype.hasobject else x.tobytes()  # As bytes, NaN equals NaN and 0.0 is not -0.0.


class _RowBatch(Batch):
    def __init__(
        self, owner: Batched, key: Hashable, executable: Executable, inputs: Sequence[Array]
    ) -> None:
        self.owner, self.executable, self.turn = owner, executable, owner._turn
        # These are copies, since the first caller may leave and reuse its arrays.
        self.scalars = {at: x.copy() for at, x in enumerate(inputs) if not x.ndim}
        self.running: asyncio.Timeout | None = None
        self.step = Step(executable.session)
        executable.session.admit(self.step)
        super().__init__(owner._gathering, key, owner.max_size, owner.max_wait)

    async def serve(self) -> None:
        await self.step.run(super().serve)

    def caller_left(self) -> None:
        """Where time depends on values, the rows of a caller who left may be all that holds up the rest."""
        plan = self.executable.plan()
        if self.running is not None and self.running.when() is None and plan.may_loop:
            self.running.reschedule(self.loop.time() + _RESTART_SECONDS)

    async def run(self, group: Sequence[Request]) -> Sequence[Any] | None:
        """Run these requests, padded with copies of the last row. Returns None if it must start again."""
        columns = zip(*[request.inputs for request in group], strict=True)
        padding = self._size(group) - sum(request.size for request in group)
        inputs = [
            self.scalars[at] if at in self.scalars else _joined(parts, padding)
            for at, parts in enumerate(columns)
        ]
        try:
            async with asyncio.timeout(None) as scope:
                self.running = scope
                return await self.executable.plan()(*inputs)
        except TimeoutError:
            if not scope.expired():
                raise
            return None
        finally:
            self.running = None

    def _size(self, group: Sequence[Request]) -> int:
        return self.owner._rounded(sum(request.size for request in group))

    def hand_out(self, group: Sequence[Request], results: Sequence[Any]) -> None:
        size, start = self._size(group), 0
        for output in results:
            if getattr(output, "shape", ())[:1] != (size,):
                raise FailedPreconditionError(
                    f"{size} rows gave {describe(output)}, but batching needs a row out for each row in"
                )
        for request in group:
            rows = slice(start, start := start + request.size)
            request.answer([output[rows].copy() for output in results])

    def end(self, task: asyncio.Task[None]) -> None:
        super().end(task)
        close_blocking(self.executable.session.release(self.step))


def _joined(parts: Sequence[Array], padding: int) -> Array:
    return np.concatenate([*parts, parts[-1][-1:].repeat(padding, axis=0)])


def check_batchable(inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]) -> None:
    """Refuse a signature whose specs show that its requests could not be joined, or its results split."""
    scalars = {key for key, spec in inputs.items() if isinstance(spec, TensorSpec) and spec.shape == ()}
    # With nothing but scalars there are no rows.
    with_rows = [pair for pair in inputs.items() if pair[0] not in scalars] or list(inputs.items())
    unfit = [pair for pair in [*with_rows, *outputs.items()] if not _has_any_number_of_rows(pair[1])]
    unfit += [pair for pair in inputs.items() if is_opaque(pair[1].dtype)]
    for key, spec in unfit:
        raise InvalidArgumentError(
            f"batching needs dense tensors with any number of rows, but {key!r} is {spec}"
        )


def _has_any_number_of_rows(spec: Spec) -> bool:
    return isinstance(spec, TensorSpec) and (spec.shape is None or spec.shape[:1] == (None,))
