"""When a region is compiled, and which of its versions serves a call.

Machine code is made for one set of input shapes. By default a compilation is earned by the time that
NumPy has spent, and is done in the background, so no call waits. Code that took a variable
for a weight is dropped when that variable changes.
"""

from __future__ import annotations

import math
import os
import queue
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import Context
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from graphexec.compiler.declines import declined_operations, reason
from graphexec.compiler.program import Program
from graphexec.compiler.python_source import Generated
from graphexec.framework.cell import frozen
from graphexec.framework.current import current_lane, holding, poll
from graphexec.framework.forks import renewed_after_fork
from graphexec.framework.operation import Operation
from graphexec.graph import dtypes
from graphexec.native import compile as native
from graphexec.native import target
from graphexec.native.trace import may_be_known
from graphexec.runtime.lanes import running_step, work_aside
from graphexec.runtime.step import Host

Runner = Callable[..., Sequence[Any] | None]
_Key = tuple[Hashable, Hashable]  # the inputs' shapes, and the values of those that are known

MAX_COMPILED_SHAPES, MAX_TIMED_SHAPES = 256, 512
_MAX_SHAPES_OF_A_BODY, _MANY_VERSIONS = 8, 32
# A guess at what compiling costs, which is how long NumPy runs before the first compilation.
_FIRST_PRICE_SECONDS, _FIRST_PRICE_PER_OPERATION = 0.02, 0.0001
# Before each later one, it runs for a multiple of what the last took. So compiling can never be a storm.
_PRICE_MULTIPLE, _PRICE_WHEN_FULL = 3, 100


class Owner(Protocol):
    @property
    def python(self) -> Generated: ...

    def split(self, declined: Mapping[Operation, str]) -> None: ...


class _Version:
    """What is known of one set of input shapes."""

    def __init__(self, inputs: Sequence[Any], is_due: bool = False) -> None:
        self.inputs = ", ".join(map(dtypes.describe, inputs))
        self.is_due = is_due  # It has had its turn to be compiled, or is waiting for it.
        self.seconds = 0.0
        self.code: native.Compiled | None = None
        self.problem: str | None = None


def _no_code(*inputs: Any) -> None:
    """Stands where no machine code is ready."""


class Tiers:
    """Try `first`, which served the last call, and if that returns None, `run`."""

    def __init__(self, region: Owner, program: Program, host: Host) -> None:
        self.region, self.program, self.host = region, program, host
        self.first: Runner = _no_code
        self.brief: Runner = _no_code  # `first`, if that needs no step around it
        self._settled: Callable[..., Sequence[Any]] | None = None
        self._tried: dict[_Key, _Version] = {}  # least recently used first
        self._known: frozenset[int] = frozenset()  # the inputs whose values select a version too
        self._is_scattered = False
        self._compilations = 0
        renewed_after_fork(self)._at_fork_reinit()

    def _at_fork_reinit(self) -> None:
        """Expect no job from the background thread. A forked child has lost that, and any locks it held."""
        self._lock, self._compiling = threading.RLock(), threading.Lock()
        self._timed: dict[_Key, _Version] = {}
        self._earned = 0.0
        self._price = _FIRST_PRICE_SECONDS + _FIRST_PRICE_PER_OPERATION * len(self.program.operations)

    def settle(self, function: Callable[..., Sequence[Any]]) -> None:
        """From now on, run this whatever the inputs."""
        self._settled = function
        self.forget()

    def forget(self) -> None:
        with self._lock:
            self.first, self.brief = self._settled or _no_code, _no_code
            self._timed, self._tried = {}, {}

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        version = self._version(inputs)
        if version.code is None and version.problem is None and self._compiles_at_once():
            current_lane.get().expect_delay()
            self._compile(inputs)
            version = self._version(inputs)
        if self._settled is not None:
            return self._settled(*inputs)
        results = version.code.run(*map(_contiguous, inputs)) if version.code else None
        if results is None:
            start = time.perf_counter()
            results = self.region.python.function(*inputs)
            self._account(version, inputs, time.perf_counter() - start)
        return results

    def _account(self, version: _Version, inputs: Sequence[Any], seconds: float) -> None:
        """Count time on NumPy towards the next compilation, which goes to shapes that have recurred."""
        recurs = version.seconds > 0 or not self._compilations
        version.seconds += seconds
        if self.host.options.native is not None or version.is_due:
            return
        self._earned += seconds
        if self._is_scattered:
            job, self._is_scattered = self._split_at_known_values, False
        elif recurs and self._earned > self._price:
            job, self._price = self._compile_and_reprice, math.inf
        else:
            return
        version.is_due = True
        # The caller may go on to change its own arrays.
        _background().put((self.host, partial(job, list(map(frozen, inputs)))))

    def _compile_and_reprice(self, inputs: Sequence[Any]) -> None:
        start, evicts = time.perf_counter(), len(self._tried) >= MAX_COMPILED_SHAPES
        self._compile(inputs)
        self._compilations += 1
        multiple = _PRICE_WHEN_FULL if evicts else min(self._compilations / 2, _PRICE_MULTIPLE)
        self._earned, self._price = 0.0, multiple * (time.perf_counter() - start)

    def _key(self, inputs: Sequence[Any]) -> _Key:
        forms = [(x.dtype.char, x.shape) if isinstance(x, np.ndarray | np.generic) else None for x in inputs]
        return tuple(forms), tuple([inputs[at].tobytes() for at in self._known if may_be_known(inputs[at])])

    def _version(self, inputs: Sequence[Any]) -> _Version:
        key = self._key(inputs)
        with self._lock:
            if version := self._tried.pop(key, None):
                self._tried[key] = version
                if (code := version.code) is not None:
                    self.first, self.brief = code.run, code.run if code.is_brief else _no_code
                return version
            if key not in self._timed:
                _put(self._timed, key, _Version(inputs), MAX_TIMED_SHAPES)
                if self._known and len(self._timed) == _MANY_VERSIONS:
                    self._is_scattered = len({shapes for shapes, _ in self._timed}) < _MANY_VERSIONS / 4
            return self._timed[key]

    def _compiles_at_once(self) -> bool:
        # A loop that runs in Python may give its body a new shape on every turn.
        is_flooded = self.program.name and len(self._tried) >= _MAX_SHAPES_OF_A_BODY
        return not is_flooded and (self.host.options.native or running_step().compile_now)

    def _compile(self, inputs: Sequence[Any]) -> None:
        with holding(self._compiling):
            tried = self._tried
            if self._settled is not None or self._key(inputs) in tried:
                return
            version, key = _Version(inputs, is_due=True), self._key(inputs)
            try:
                version.code = self._machine_code(list(map(_contiguous, inputs)))
            except Exception as error:
                poll()  # If it was the step that stopped, the region is not to blame.
                version.problem = reason(error) if self._split(inputs) else None
            with self._lock:  # If a variable has changed meanwhile, `tried` is no longer the one in use.
                self._timed.pop(key, None)
                if version.code or version.problem:
                    _put(tried, self._key(inputs), version, MAX_COMPILED_SHAPES)

    def _machine_code(self, examples: Sequence[Any]) -> native.Compiled:
        tensors = self.program.tensors_among(examples)
        traced = native.trace(self.region.python.function, tensors, self._known, target.host(), self.forget)
        self._known = traced.known
        return native.compile_trace(traced, self.host.options.threads)

    def _split(self, inputs: Sequence[Any], may_know_values: bool = True) -> bool:
        """Split the region round whatever cannot be traced. Returns False if it fails on NumPy too."""
        try:
            declined = declined_operations(self.program, inputs, may_know_values)
        except Exception:
            poll()
            return False
        if declined:
            self.region.split(declined)
        return True

    def _split_at_known_values(self, inputs: Sequence[Any]) -> None:
        """What looked like shapes has turned out to be data, too varied to make code for each value."""
        with holding(self._compiling):
            if self._settled is None:
                self._split(inputs, may_know_values=False)

    def explain(self) -> list[str]:
        with self._lock:
            tried, timed = list(self._tried.values()), list(self._timed.values())
        return [
            *(f"Compiled for ({each.inputs}):\n{each.code.ir}" for each in tried if each.code),
            *(f"Not compiled for ({each.inputs}): {each.problem}" for each in tried if not each.code),
            *(f"On NumPy for ({each.inputs}), for {each.seconds * 1e3:.1f} ms so far." for each in timed),
        ]


def _put(versions: dict[_Key, _Version], key: _Key, version: _Version, most: int) -> None:
    versions[key] = version
    if len(versions) > most:
        del versions[next(iter(versions))]


def _contiguous(x: Any) -> Any:
    is_ready = not isinstance(x, np.ndarray) or (x.flags.c_contiguous and x.flags.aligned)
    return x if is_ready else x.copy()


@cache
def _background() -> queue.SimpleQueue[tuple[Host, Callable[[], None]]]:
    """Return the queue of the thread that compiles. As a daemon, it never holds up an exit."""
    jobs: queue.SimpleQueue[tuple[Host, Callable[[], None]]] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            Context().run(work_aside, *jobs.get())

    threading.Thread(target=serve, name="graphexec-compiler", daemon=True).start()
    return jobs


os.register_at_fork(after_in_child=_background.cache_clear)
