"""The ranges of sizes to compile for, where a signature leaves sizes open.

They are wide and round, so that one piece of code serves nearly all traffic, and is found again on disk
whichever request comes first. Memory follows the sizes that come, so width costs nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphexec.arrays.primitives import full
from graphexec.graph import dtypes
from graphexec.graph.specs import TensorSpec
from graphexec.native.trace.recorder import AxisRange

_BATCH, _LENGTH, _WIDENING = 64, 512, 16
_USUAL_BATCH = 4
_MADE_UP_LENGTHS = 24, 384, 24_000  # A strided model refuses an input that is too short.


def declared_ranges(specs: Sequence[TensorSpec], inputs: Sequence[Any]) -> tuple[AxisRange, ...]:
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


def without_ones(inputs: Sequence[Any], ranges: Sequence[AxisRange]) -> list[Any]:
    """Return an example to trace. A size of 1 would take the path of a broadcast, so it is doubled."""
    example = list(inputs)
    for position, axis in (place for each in ranges for place in each.axes):
        if example[position].shape[axis] == 1:
            example[position] = example[position].repeat(2, axis)
    return example


def made_up_inputs(specs: Sequence[TensorSpec]) -> Iterator[list[Any]]:
    """Yield inputs that fit the specs, longer each time. They are ones, which serve as ids and as masks."""
    for length in _MADE_UP_LENGTHS:
        yield [_made_up(spec, length) for spec in specs]


def _made_up(spec: TensorSpec, length: int) -> Any:
    sizes = enumerate(spec.shape or ())
    shape = [(length if axis else 2) if size is None else size for axis, size in sizes]
    return full(shape, np.array(b"" if spec.dtype == dtypes.STRING else 1, spec.dtype))
