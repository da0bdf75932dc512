"""A function's plan in this process: one region if it awaits nothing, and otherwise a schedule."""

from __future__ import annotations

import time
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any

from graphexec.arrays.primitives import is_tracing
from graphexec.compiler.codegen import partition
from graphexec.compiler.codegen.python_source import Generated, generate_chain
from graphexec.compiler.program import Program
from graphexec.framework.current import Effect
from graphexec.graph.dtypes import DType
from graphexec.graph.function import Function
from graphexec.runtime.execution.placement import Placement, branches_of
from graphexec.runtime.execution.recursion import recurse
from graphexec.runtime.execution.scheduler import Schedule, Unit, blame, run_node
from graphexec.runtime.execution.session_state import SessionState
from graphexec.runtime.planning.backend import Plan
from graphexec.runtime.report import Report
from graphexec.runtime.tiering.region import Region

# A first run also writes Python and fills caches, so it is far slower than the next.
_FIRST_RUN_DISCOUNT = 10


class FunctionPlan(Plan):
    """It is also the `Callee` that a control-flow kernel gets. A recursive call sees it before `finish`."""

    def __init__(self, function: Function, output_types: tuple[DType, ...]) -> None:
        self.function, self.name = function, function.name
        self.input_types: tuple[DType, ...] = tuple(node.attrs["T"] for node in function.arguments)
        self.output_types = output_types
        self.traceable = self.is_users = self.finished = self.recursive = False
        self.callees: list[Any] = []
        self.branches: list[Any] | None = None
        self.seconds, self._discount = 0.0, _FIRST_RUN_DISCOUNT
        self._regions: list[Region] = []
        self._chains: list[Generated] = []
        self._schedule: Schedule | None = None

    def finish(self, program: Program, session: SessionState) -> None:
        operations, fuse = program.operations, session.options.fuse
        self.finished = True
        self.callees = [callee for operation in operations for callee in operation.callees]
        self.effect = max((operation.effect for operation in operations), default=Effect.PURE)
        self.traceable = all(operation.traceable for operation in operations)
        self.is_users = any(operation.is_users for operation in operations)
        placement = Placement(operations)
        self.trusted, self.seconds, self.branches = (
            placement.trusted,
            placement.seconds,
            branches_of(operations),
        )
        self.awaits = not fuse or any(operation.awaits for operation in operations)
        self.may_loop = self.awaits or bool(self.callees)
        if not self.awaits:
            self.region = Region(program, session)
            self._regions.append(self.region)
            return
        parts, order = (partition.around_awaits if fuse else partition.each_node)(program)
        self._schedule = Schedule(program, [self._unit(part, session) for part in parts], order)
        self._schedule.forks |= self.recursive  # A task has a stack of its own, so Python's is no limit.

    def _unit(self, part: Program, session: SessionState) -> Unit:
        first = part.operations[0]
        if not session.options.fuse:
            placement = Placement([first])
            return Unit(lambda inputs, _: run_node(first, placement, inputs), first.inputs, first.outputs)
        if first.awaits:
            self._chains.append(generate_chain(part, blame))
            return Unit(self._chains[-1].function, part.arguments, part.results)
        self._regions.append(region := Region(part, session))
        return Unit(lambda inputs, _: region.run_async(inputs), part.arguments, part.results)

    def __call__(self, *inputs: Any) -> Coroutine[Any, Any, Sequence[Any]]:
        if self._schedule is None:
            return self._regions[0].run_async(inputs)
        if self.recursive:
            return recurse(self.name, partial(self._schedule.run, inputs))
        return self._schedule.run(inputs)

    def sync(self, *inputs: Any) -> Sequence[Any]:
        region = self._regions[0]
        if is_tracing():
            return list(region.python.function(*inputs))
        start = time.perf_counter()
        results = region.run(*inputs)
        self.seconds, self._discount = (time.perf_counter() - start) / self._discount, 1
        return results

    def explain(self) -> Report:
        """Describe its regions, and those of every function that it can call."""
        plans, seen = [self], {self}
        for plan in plans:
            plans += [callee for callee in dict.fromkeys(plan.callees) if callee not in seen]
            seen.update(plan.callees)
        how = f"{len(self._schedule.units):,} coroutines" if self._schedule else "one region"
        regions = [report for plan in plans for region in plan._regions for report in region.reports()]
        return Report.of(
            f"The step runs as {how}.", regions, [each.source for plan in plans for each in plan._chains]
        )
