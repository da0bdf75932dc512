"""A region: synchronous operations that run as one function, on NumPy at first and then as machine code.

Operations that cannot be traced stay on NumPy, and split the region into smaller ones around them. Code
that took a variable for a constant is dropped when that variable changes.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphexec.arrays.cell import frozen
from graphexec.arrays.primitives import UntraceableError
from graphexec.compiler.codegen import partition
from graphexec.compiler.codegen.ordering import only_orders
from graphexec.compiler.codegen.python_source import Generated, calling, generate, running_node
from graphexec.compiler.program import Program
from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import current_step
from graphexec.framework.operation import Operation
from graphexec.limits import memory_limit
from graphexec.native import compile as native
from graphexec.native import target
from graphexec.native.llvm.helper_client import CompilerLostError, CompilerUnavailableError
from graphexec.native.llvm.module import CodeOptions
from graphexec.native.trace.recorder import AxisRange, ShapePolicy
from graphexec.runtime.execution.placement import Placement
from graphexec.runtime.execution.session_state import SessionState
from graphexec.runtime.execution.step import Step, running_step
from graphexec.runtime.process.executors import Job
from graphexec.runtime.process.runtime import runtime
from graphexec.runtime.report import CodeReport, Decline, Miss, RegionReport
from graphexec.runtime.tiering.declared import DeclaredSizes
from graphexec.runtime.tiering.declines import declined_operations, reason, report_if_bug
from graphexec.runtime.tiering.policy import TieringPolicy
from graphexec.runtime.tiering.specializations import (
    Key,
    Runner,
    Specialization,
    SpecializationCache,
    describe,
    key_of,
    no_code,
)
from graphexec.system import denormals
from graphexec.system.cgroups import cores
from graphexec.system.forks import delays_forks, renewed_after_fork
from graphexec.system.polling import expect_delay, holding, poll

logger = logging.getLogger(__name__)

# LLVM's time grows faster than its input, so a longer region is compiled in parts.
MAX_COMPILED_OPERATIONS = 8000
_MAX_SHAPES_OF_A_BODY, _MAX_MISSES_KEPT = 8, 64


class Region:
    """`shortcut` is the code that served the last call, if that is so short that it needs no step."""

    def __init__(self, program: Program, session: SessionState) -> None:
        self.program, self.session = program, session
        self.shortcut: Runner = no_code
        self._last: Runner = no_code
        self._cache = SpecializationCache()
        self.placement = Placement(program.operations)
        self._python: Generated | None = None
        self._fixed_python: Generated | None = None  # set once the region will never be compiled
        self._parts: list[Region] = []
        self.declared: DeclaredSizes | None = None  # If set, it is compiled for these at its first call.
        self._declined: Mapping[Operation, str] = {}
        self._misses: Counter[tuple[str, Key | None]] = Counter()
        self._interpreted_calls = self._calls_of_dropped_code = 0
        renewed_after_fork(self)._at_fork_reinit()
        self._split_ahead()

    def _at_fork_reinit(self) -> None:
        """A forked child has lost any compilation that was under way, and the locks that it held."""
        self._lock, self._compiling = threading.RLock(), threading.Lock()
        self._policy = TieringPolicy(len(self.program.operations))
        if self.declared is not None:
            self.declared = DeclaredSizes(self.declared.specs)

    @property
    def python(self) -> Generated:
        """All of it as straight-line Python. This is what runs on NumPy, and what is traced."""
        if self._python is None:  # In Python 3.11, a `cached_property` has one lock for all regions.
            self._python = generate(self.program)
        return self._python

    # Running

    async def run_async(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return await self.placement.run(lambda: self.run(*inputs), inputs)

    def run(self, *inputs: Any) -> Sequence[Any]:
        """Run on a thread that is in the session's floating-point mode."""
        results = self._last(*inputs)
        return self._run_slowly(inputs) if results is None else results

    def run_in_any_mode(self, *inputs: Any) -> Sequence[Any]:
        """Machine code sets the mode for itself, in far less than the microsecond that Python needs."""
        results = self._last(*inputs)
        return self.session.float_mode(self._run_slowly, inputs) if results is None else results

    def _run_slowly(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if self._fixed_python is not None:
            self._interpreted_calls += 1
            return self._fixed_python.function(*inputs)  # type: ignore[no-any-return]
        results = self._run_compiled(key := key_of(inputs), inputs)
        return self._run_missed(key, inputs) if results is None else results

    def _run_compiled(self, key: Key, inputs: Sequence[Any]) -> Sequence[Any] | None:
        cache = self._cache
        for each in cache.get(key), cache.general:
            if each and each.codes and (results := each.run(*map(_contiguous, inputs))) is not None:
                with self._lock:
                    if cache is self._cache:  # Else a variable has changed meanwhile.
                        self._last, self.shortcut = each.run, each.run if each.is_short else no_code
                return results
        return None

    def _run_missed(self, key: Key, inputs: Sequence[Any]) -> Sequence[Any]:
        if (declared := self.declared) and declared.waits_for_code(inputs, self._submit):
            return self._run_slowly(inputs)
        exact = self._cache.exact.get(key)
        wants_code = exact is None or exact.wants_code
        if wants_code and self._compiles_at_once():
            expect_delay()
            if exact is not None:
                self.python.function(*inputs)  # If the inputs are at fault, this says so.
            self._compile(inputs, ())
            if self._fixed_python is not None:
                return self.run(*inputs)
            if (results := self._run_compiled(key, inputs)) is not None:
                return results
        self._count_miss(key)
        start = time.perf_counter()
        try:
            outputs: Sequence[Any] = self.python.function(*inputs)
        except InvalidArgumentError:
            if declared and not self._cache.codes():
                declared.forget_tries()
            raise
        if wants_code and self.session.options.native is None and not (declared and declared.is_compiling):
            self._tier_up(key, inputs, time.perf_counter() - start)
        return outputs

    def _compiles_at_once(self) -> bool:
        if self.program.name and len(self._cache.exact) >= _MAX_SHAPES_OF_A_BODY:
            return False  # A loop that runs in Python may give its body a new shape on every turn.
        return bool(self.session.options.native or ((step := running_step()) and step.compile_now))

    # Compiling

    def _tier_up(self, key: Key, inputs: Sequence[Any], seconds: float) -> None:
        """Tell the policy of a call on NumPy, and compile in the background if it says so."""
        ranges = self._policy.interpreted(
            key, seconds, self._cache.exact, self._cache.general.obstacle is None
        )
        if ranges is not None:
            self._submit(inputs, ranges)

    def _submit(
        self, inputs: Sequence[Any], ranges: Sequence[AxisRange], shapes: ShapePolicy | None = None
    ) -> Job:
        examples = list(map(frozen, inputs))  # The caller may go on to change its own arrays.
        work = partial(self.session.float_mode, self._compile_in_background, examples, ranges, shapes)
        runtime.compiler.submit(job := Job(work, Context(), self.session.check_alive))
        return job

    def _compile_in_background(
        self, inputs: Sequence[Any], ranges: Sequence[AxisRange], shapes: ShapePolicy | None
    ) -> None:
        current_step.set(Step(self.session))  # Kernels find the session's resources through it.
        memory_limit.set(self.session.options.memory_limit)
        start, evicts = time.perf_counter(), self._cache.is_full
        with np.errstate(all="ignore"):
            self._compile(inputs, ranges, shapes)
        self._policy.compiled(time.perf_counter() - start, evicts)

    def _compile(
        self, inputs: Sequence[Any], ranges: Sequence[AxisRange], shapes: ShapePolicy | None = None
    ) -> None:
        with holding(self._compiling):
            cache, key = self._cache, key_of(inputs)
            specialization = cache.general if ranges else cache.exact.get(key) or Specialization()
            if self._fixed_python is not None or not (ranges or specialization.wants_code):
                return
            shapes = shapes or specialization.next_shape_policy(ranges)
            try:
                specialization.add(self._machine_code(inputs, shapes))
            except CompilerLostError as error:
                logger.warning("A region stays on NumPy until the next try to compile it: %s.", error)
            except CompilerUnavailableError as error:
                specialization.obstacle = str(error)
            except Exception as error:
                poll()  # If it was the step that stopped, the region is not to blame.
                specialization.obstacle = self._give_up(specialization, inputs, shapes, error)
            if not ranges and (specialization.codes or specialization.obstacle):
                cache.put(key, specialization)

    def _machine_code(self, inputs: Sequence[Any], shapes: ShapePolicy) -> native.Compiled:
        runtime.jit.check_available()
        examples = list(map(self.program.example, self.program.arguments, map(_contiguous, inputs)))
        # Tracing may import, and a child would inherit the import's lock.
        traced = delays_forks(native.trace)(
            self.python.function,
            examples,
            target.host(),
            shapes,
            on_change=self._drop_code,
            locate=running_node,
            precision=self.session.options.precision,
            is_heavy=self.session.is_heavy(
                sum(getattr(x, "nbytes", 0) for x in self.program.constants.values())
            ),
        )
        threads = min(self.session.options.threads or cores(), cores())
        has_users = any(operation.is_users for operation in self.program.operations)
        flush = self.session.float_mode is denormals.flushing and not has_users
        return native.compile_trace(traced, runtime.jit, CodeOptions(threads, flush))

    def _give_up(
        self, specialization: Specialization, inputs: Sequence[Any], shapes: ShapePolicy, error: Exception
    ) -> str | None:
        """Split round whatever cannot be traced. Returns why, or None if the inputs are at fault."""
        try:
            declined = declined_operations(self.program, inputs, replace(shapes, ranges=()))
            rigid = (
                declined_operations(self.program, inputs, shapes) if shapes.ranges and not declined else {}
            )
        except Exception:
            poll()
            return None
        operations = self.program.operations
        if not (declined or rigid):
            report_if_bug(error)
        if specialization.codes and self.session.options.native:
            pass  # Splitting would change the bits of results that code has given already.
        elif declined:
            self._split(declined, declined)
        elif 0 < len(rigid) < len(operations):
            self._split(rigid)
        elif not rigid and len(operations) > 1 and isinstance(error, UntraceableError):
            self._split(set(operations[: len(operations) // 2]))  # Some fail only together.
        return reason(error)

    def _drop_code(self) -> None:
        with self._lock:
            self._calls_of_dropped_code += sum(code.counters.calls for code in self._cache.codes())
            self._last = self.shortcut = no_code
            self._cache = SpecializationCache()
            self.declared = None  # Weights that change would keep every call waiting for the compiler.

    # Splitting

    def _split_ahead(self) -> None:
        operations = self.program.operations
        users = {operation for operation in operations if operation.is_users}
        if self.session.options.native is False or not operations:
            self._fixed_python = self.python
        elif untraceable := [operation for operation in operations if not operation.traceable]:
            declined = dict.fromkeys(untraceable, "its kernel is not traceable")
            self._split(declined, declined)
        elif 0 < len(users) < len(operations):  # Their code keeps denormals, and ours flushes them.
            self._split(users)
        elif len(operations) > MAX_COMPILED_OPERATIONS:
            self._join(partition.in_runs(self.program, MAX_COMPILED_OPERATIONS))

    def _split(self, apart: Container[Operation], declined: Mapping[Operation, str] | None = None) -> None:
        """Make regions of these operations, unless they are `declined`, and other regions of the rest."""
        self._declined = declined or {}
        self._join(partition.around(self.program, apart))

    def _join(self, parts: Sequence[Program]) -> None:
        operations: list[Operation] = []
        for part in parts:
            if part.operations[0] in self._declined or all(map(only_orders, part.operations)):
                operations += part.operations
            else:
                self._parts.append(region := Region(part, self.session))
                operations.append(calling(region.run, part))
        self._fixed_python = generate(self.program.with_operations(operations))
        self._drop_code()

    # Reporting

    def _count_miss(self, key: Key) -> None:
        self._interpreted_calls += 1
        tried = [each for each in (self._cache.exact.get(key), self._cache.general) if each]
        refusals = [code.last_refusal() for each in tried for code in each.codes]
        why = next(filter(None, [*refusals, tried[0].obstacle]), "no code for these shapes yet")
        is_kept = (why, key) in self._misses or len(self._misses) < _MAX_MISSES_KEPT
        self._misses[why, key if is_kept else None] += 1

    def reports(self) -> Iterator[RegionReport]:
        """Describe it, then each region that it was split into."""
        codes = [CodeReport(code.inputs, code.counters.calls, code.dumps) for code in self._cache.codes()]
        misses = self._misses.copy().most_common()
        yield RegionReport(
            function=self.program.name,
            nodes=tuple(operation.name for operation in self.program.operations),
            compiled_calls=self._calls_of_dropped_code + sum(code.calls for code in codes),
            interpreted_calls=self._interpreted_calls,
            code=tuple(codes),
            misses=tuple(
                Miss("other shapes" if key is None else describe(key), why, calls)
                for (why, key), calls in misses
            ),
            declined=tuple(Decline(each.name, each.node.op, why) for each, why in self._declined.items()),
            parts=len(self._parts),
            python=(self._fixed_python or self.python).source,
        )
        for part in self._parts:
            yield from part.reports()


def _contiguous(x: Any) -> Any:
    is_ready = not isinstance(x, np.ndarray) or (x.flags.c_contiguous and x.flags.aligned)
    return x if is_ready else x.copy()
