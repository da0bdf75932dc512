"""Compiling for the sizes that a signature leaves open, without waiting for traffic to show them.

The ranges are wide and round, so that one piece of code serves nearly all traffic, and is found again on
disk whichever request comes first. Memory follows the sizes that come, so width costs nothing.
"""

from __future__ import annotations

import concurrent.futures
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphexec.arrays.primitives import full
from graphexec.graph import dtypes
from graphexec.graph.specs import TensorSpec
from graphexec.native.trace.recorder import AxisRange, ShapePolicy
from graphexec.runtime.execution.step import running_step
from graphexec.runtime.process.executors import Job
from graphexec.runtime.tiering.specializations import MAX_RECOMPILATIONS
from graphexec.system.polling import POLL_SECONDS, expect_delay, poll

_BATCH, _LENGTH, _WIDENING = 64, 512, 16
_USUAL_BATCH = 4
_MADE_UP_LENGTHS = 24, 384, 24_000  # A strided model refuses an input that is too short.
_MOST_MADE_UP = 1 << 24  # elements
_AMPLE_SLACK = 2048  # for a size that grows in a loop, such as the length of what a decoder has written

Submit: TypeAlias = Callable[[Sequence[Any], Sequence[AxisRange], ShapePolicy], Job]


class DeclaredSizes:
    """The specs of a region's inputs, and the compilations that have been started for them."""

    def __init__(self, specs: Sequence[TensorSpec]) -> None:
        self.specs = specs
        self._jobs: dict[tuple[AxisRange, ...], Job] = {}
        self._tries = 0
        self._lock = threading.Lock()

    @property
    def is_compiling(self) -> bool:
        return not all(job.future.done() for job in self._jobs.copy().values())

    def forget_tries(self) -> None:
        """Let the next call try again, since it was an invalid one that had no code made."""
        with self._lock:
            self._jobs = {ranges: job for ranges, job in self._jobs.items() if not job.future.done()}

    def waits_for_code(self, inputs: Sequence[Any], submit: Submit) -> bool:
        """Have code made for sizes like these, unless that has been tried. Say whether it was waited for.

        NumPy beside the compiler would slow both, so a call waits unless it has a deadline to meet.
        """
        ranges = _ranges(self.specs, inputs)
        if any(not inputs[position].shape[axis] for each in ranges for position, axis in each.axes):
            return False  # The ranges start at 1, so their code would not serve this call.
        with self._lock:
            if is_new := ranges not in self._jobs and self._tries < MAX_RECOMPILATIONS:
                self._tries += 1
                shapes = ShapePolicy(ranges, _AMPLE_SLACK, has_ample_slack=True)
                self._jobs[ranges] = submit(_without_ones(inputs, ranges), ranges, shapes)
        job, step = self._jobs.get(ranges), running_step()
        if job is None or (job.future.done() and not is_new):
            return False
        if step and step.deadline is not None and not step.compile_now:
            return False
        expect_delay()
        while not concurrent.futures.wait([job.future], POLL_SECONDS).done:
            poll()
        return True


def _ranges(specs: Sequence[TensorSpec], inputs: Sequence[Any]) -> tuple[AxisRange, ...]:
    """Return ranges that hold these inputs. Like axes of equal size share one, as ids and masks do."""
    groups = defaultdict(list)
    for position, (spec, x) in enumerate(zip(specs, inputs, strict=True)):
        for axis, size in enumerate(x.shape if isinstance(x, np.ndarray) else ()):
            if spec.shape is None or spec.shape[axis] is None:
                groups[axis, size].append((position, axis))
    return tuple(_range(tuple(axes), size, is_batch=axis == 0) for (axis, size), axes in groups.items())


def _range(axes: Sequence[tuple[int, int]], size: int, is_batch: bool) -> AxisRange:
    most = _BATCH if is_batch else _LENGTH
    while most < size:
        most *= _WIDENING
    return AxisRange(axes, 1, most, usual=_USUAL_BATCH if most == _BATCH else most // 8)


def _without_ones(inputs: Sequence[Any], ranges: Sequence[AxisRange]) -> list[Any]:
    """Return an example to trace. A size of 1 would take the path of a broadcast, so it is doubled."""
    example = list(inputs)
    for position, axis in (place for each in ranges for place in each.axes):
        if example[position].shape[axis] == 1:
            example[position] = example[position].repeat(2, axis)
    return example


def made_up_inputs(specs: Sequence[TensorSpec]) -> Iterator[list[Any]]:
    """Yield inputs that fit the specs, longer each time. They are ones, which serve as ids and as masks."""
    last = None
    for length in _MADE_UP_LENGTHS:
        shapes = [_filled_in(spec, length) for spec in specs]
        if last and (shapes == last or max(map(math.prod, shapes)) > _MOST_MADE_UP):
            return
        ones = (np.array(b"" if spec.dtype == dtypes.STRING else 1, spec.dtype) for spec in specs)
        yield list(map(full, last := shapes, ones))


def _filled_in(spec: TensorSpec, length: int) -> list[int]:
    return [(length if axis else 2) if size is None else size for axis, size in enumerate(spec.shape or ())]
