"""An executable: one way to run a session's graph, such as a signature or a set of fetches."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import Effect
from graphexec.graph import dtypes
from graphexec.graph.function import Function
from graphexec.graph.graph import Graph
from graphexec.graph.node import Output
from graphexec.graph.specs import TensorSpec
from graphexec.runtime.execution.interceptor import Address, Instrumentation, Interceptor, intercepting
from graphexec.runtime.execution.placement import size_of
from graphexec.runtime.execution.session_state import SessionState
from graphexec.runtime.execution.step import Step
from graphexec.runtime.execution.tasks import run_blocking
from graphexec.runtime.execution.workers import on_planning_thread
from graphexec.runtime.planning.backend import Backend, Plan
from graphexec.runtime.planning.boundary import Feed, owned
from graphexec.runtime.tiering.declared import DeclaredSizes, made_up_inputs
from graphexec.runtime.tiering.region import Region

Pack: TypeAlias = Callable[[Sequence[Any]], Any]


class Definition(NamedTuple):
    """What an executable runs. `pack` turns the list of results into the form that the caller asked for."""

    entry: Function
    feeds: Sequence[TensorSpec]
    pack: Pack = tuple
    feed_names: Mapping[str, str] = {}  # what errors call the feeds for some tensors
    is_model: bool = False  # It is one of a model's own entry points, which are there to be called often.


class Executable:
    """It is planned at its first use, checks what comes in, and makes what goes out the caller's own.

    Making one costs nothing. Until `plan` has been called it has no `entry`, `feeds` or `pack`.
    """

    def __init__(
        self,
        define: Callable[[], Definition],
        graph: Graph,
        session: SessionState,
        backend: Backend,
        lock: threading.RLock,
    ) -> None:
        self.graph, self.session, self.backend = graph, session, backend
        self._define: Callable[[], Definition] | None = define
        self._lock = lock
        self._plans: dict[Instrumentation | None, Plan] = {}
        self._region: Region | None = None
        self._feeds: list[Feed] = []

    @property
    def is_planned(self) -> bool:
        return None in self._plans

    def plan(self, instrumentation: Instrumentation | None = None) -> Plan:
        """Return a plan, making it on this thread if need be."""
        if (plan := self._plans.get(instrumentation)) is None:
            with self._lock:
                plan = self._plans.get(instrumentation) or self._new_plan(instrumentation)
        return plan

    async def planned(self, instrumentation: Instrumentation | None = None) -> Plan:
        """As `plan`, off the event loop."""
        plan = self._plans.get(instrumentation)
        return plan or await on_planning_thread(self.session, partial(self.plan, instrumentation))

    def _new_plan(self, instrumentation: Instrumentation | None) -> Plan:
        if self._define is not None:
            self.entry, self.feeds, self.pack, names, self._is_model = self._define()
            self._feeds = [Feed(spec, names.get(str(Output.parse(spec.name)))) for spec in self.feeds]
            self._define = None
        plan = self.backend.plan(self.entry, self.graph, self.session, instrumentation)
        self._tensors_at = [at for at, each in enumerate(plan.output_types) if not dtypes.is_opaque(each)]
        if plan.region and instrumentation is None and self._compiles_at_first_call():
            plan.region.declared = DeclaredSizes(self.feeds)
        # A stream may bring a new `watch` each time, so only the last of them keeps its plan.
        replaces = instrumentation is not None and instrumentation.suspends
        kept = {key: old for key, old in self._plans.items() if not (replaces and key and key.suspends)}
        self._plans = kept | {instrumentation: plan}
        if instrumentation is None:
            self._region = plan.region
        return plan

    def _compiles_at_first_call(self) -> bool:
        return self._is_model and self.session.options.native is None and self.session.is_heavy()

    async def run(
        self,
        values: Sequence[Any],
        timeout: float | None = None,
        *,
        compile_now: bool = False,
        interceptor: Interceptor | None = None,
    ) -> Any:
        """Run as a step. The time-out covers planning."""
        if self._region is not None and timeout is None and not (compile_now or interceptor):
            if (results := self._shortcut(values)) is not None:
                return self.pack(results)
            # Short work of ours stays on the event loop, and needs nothing that a wait would.
            placement, values = self._region.placement, self.inputs(values)
            if placement.trusted and placement.is_short(size := size_of(values)):
                step, work = Step(self.session), partial(self._region.run, *values)
                if (results := await step.run_inline(placement.try_inline, step, size, work)) is not None:
                    return self.pack(owned(results, self._tensors_at, values))
        results = await Step(self.session, timeout, compile_now).run(self.results, values, interceptor)
        return self.pack(results)

    async def warm(self, timeout: float | None) -> None:
        """Compile for every size that the feeds declare, by a run on made-up inputs."""
        plan = await self.planned()
        if plan.effect is Effect.WRITES or any(dtypes.is_opaque(spec.dtype) for spec in self.feeds):
            raise InvalidArgumentError("this step changes or takes state, so give warm some real inputs")
        for inputs in made_up_inputs(self.feeds):
            if plan.region:
                plan.region.declared = DeclaredSizes(self.feeds)
            try:
                await self.run(inputs, timeout, compile_now=True)
                return
            except InvalidArgumentError as error:
                refusal = error
        raise InvalidArgumentError(f"the step refused made-up inputs, so give warm some real ones: {refusal}")

    async def results(self, values: Sequence[Any], interceptor: Interceptor | None = None) -> Sequence[Any]:
        """Do the work of a step that has begun."""
        instrumentation = interceptor.instrumentation if interceptor else None
        plan = self._plans.get(instrumentation) or await self.planned(instrumentation)
        inputs = self.inputs(values)
        if interceptor is None:
            return owned(await plan(*inputs), self._tensors_at, inputs)
        feeds = {Output.parse(spec.name): value for spec, value in zip(self.feeds, inputs, strict=True)}
        with intercepting(interceptor, Address(), feeds):
            return owned(await plan(*inputs), self._tensors_at, inputs)

    def run_sync(self, values: Sequence[Any], timeout: float | None = None) -> Any:
        """As `run`, on this thread where nothing awaits."""
        if timeout is None and (results := self._shortcut(values)) is not None:
            return self.pack(results)
        if (plan := self._plans.get(None)) is None and timeout is None:
            self.session.check_open()
            plan = self.plan()
        # A time-out must release the caller even from planning, or from a user's function that blocks.
        if plan is None or plan.region is None or (timeout is not None and not plan.trusted):
            return run_blocking(self.run(values, timeout))
        inputs = self.inputs(values)
        results = Step(self.session, timeout).run_sync(plan.region.run_in_any_mode, *inputs)
        return self.pack(owned(results, self._tensors_at, inputs))

    def _shortcut(self, values: Sequence[Any]) -> Sequence[Any] | None:
        """Run a plan that is one short piece of machine code, and so needs no Step around it.

        That code checks its inputs' types and shapes itself, makes fresh results, and creates nothing.
        """
        if self._region is None or self.session.closed:
            return None
        return self._region.shortcut(*values)

    def check_count(self, values: Sequence[Any]) -> None:
        if len(values) != len(self.feeds):
            expected = ", ".join(f"{spec.name!r} ({spec})" for spec in self.feeds) or "nothing"
            raise InvalidArgumentError(f"the step takes {expected}, but was given {len(values)} values")

    def inputs(self, values: Sequence[Any]) -> list[Any]:
        """Return the values as the tensors that the feeds take, or raise InvalidArgumentError."""
        self.check_count(values)
        return list(map(Feed.checked, self._feeds, values))
