"""The backend whose plans run on replicas."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from graphexec.cluster.effects import outside_effect
from graphexec.cluster.replica_set import Listen, ReplicaHandle, ReplicaLostError, ReplicaSet
from graphexec.cluster.requests import Request, pickled
from graphexec.compiler.support import refuse_missing_ops
from graphexec.compiler.unused_seeds import find_writes
from graphexec.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    UnavailableError,
    UnimplementedError,
)
from graphexec.framework.current import Effect
from graphexec.framework.registry import KernelDef
from graphexec.graph import dtypes
from graphexec.graph.function import Function
from graphexec.graph.graph import Graph
from graphexec.runtime.execution.interceptor import Instrumentation, current_interceptor
from graphexec.runtime.execution.session_state import SessionState
from graphexec.runtime.execution.step import running_step
from graphexec.runtime.planning.backend import Plan
from graphexec.runtime.report import Report
from graphexec.runtime.streams import StreamInterceptor


@dataclass
class RemoteBackend:
    """Once its pool has started, it has `replicas`, and knows which of the user's `kernels` they have."""

    retries: int = 0
    retry_python_ops: bool = False
    replicas: ReplicaSet | None = None
    kernels: Container[KernelDef] = ()

    def started(self) -> ReplicaSet:
        if self.replicas is None:
            raise FailedPreconditionError("a pool starts when it is entered: use `async with`, or `with`")
        return self.replicas

    def plan(
        self, entry: Function, graph: Graph, session: SessionState, instrumentation: Instrumentation | None
    ) -> Plan:
        if instrumentation is not None and not instrumentation.suspends:
            raise UnimplementedError("a pool's step cannot be analysed; do that in a gx.Session")
        refuse_missing_ops(entry, graph.library)
        return _RemotePlan(self, entry, graph, pickled(instrumentation.watch) if instrumentation else None)


class _RemotePlan(Plan):
    """For a streamed step, `watch` is the pickled filter of nodes, which the replica applies."""

    def __init__(self, backend: RemoteBackend, entry: Function, graph: Graph, watch: bytes | None) -> None:
        self._backend, self._replicas = backend, backend.started()
        self._request, self._watch = Request.of(entry), watch
        self._acting = outside_effect(
            entry, graph.library, backend.kernels, find_writes(entry, graph).to_unused_seeds
        )
        self.effect = Effect.WRITES if self._acting else Effect.READS
        self.output_types = graph.result_dtypes(entry)
        types = (*(node.attrs["T"] for node in entry.arguments), *self.output_types)
        if dtypes.RESOURCE in types:
            raise InvalidArgumentError("a resource belongs to one replica, so it cannot be fed or fetched")
        self._has_objects = dtypes.VARIANT in types

    async def __call__(self, *inputs: Any) -> Sequence[Any]:
        step, interceptor = running_step(), current_interceptor() if self._watch else None
        assert step is not None
        listen = interceptor.stream.send if isinstance(interceptor, StreamInterceptor) else None
        values = pickled(inputs) if self._has_objects else inputs
        message = tuple(self._request), values, step.timeout, step.compile_now, self._watch
        results = await (self._run_on_all(message) if step.compile_now else self._run(message, listen=listen))
        return list(pickle.loads(results) if self._has_objects else results)

    async def _run_on_all(self, message: tuple[Any, ...]) -> Any:
        """Each replica compiles for itself. A step that has effects still runs just once."""
        members = [] if self._refusal() else [each for each in self._replicas.members if each.is_up]
        runs = [self._run(message, member) for member in members] or [self._run(message)]
        outcomes = await asyncio.gather(*runs, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return outcomes[0]

    async def _run(
        self, message: tuple[Any, ...], member: ReplicaHandle | None = None, listen: Listen | None = None
    ) -> Any:
        tries = 0
        while True:
            try:
                return await self._replicas.run(message, None if tries else member, listen)
            except ReplicaLostError as error:
                if listen:  # Another try would repeat the events.
                    raise
                tries += 1
                if refusal := self._refusal():
                    raise refusal from error.__cause__
                if tries > self._backend.retries:
                    raise UnavailableError(
                        f"the step's replica died at each of {tries} tries; the step may be what kills it"
                    ) from error.__cause__

    def _refusal(self) -> UnavailableError | None:
        if self._acting is None or self._backend.retry_python_ops:
            return None
        return UnavailableError(
            "the step's replica died, and this node may have had effects, so the step was not run again. "
            "If that is safe, pass retry_python_ops=True.",
            self._acting.name,
            self._acting.op,
        )

    def explain(self) -> Report:
        title = f"On each of {len(self._replicas.members)} replicas:"
        return Report.joining(title, [self._replicas.explain(self._request)])
