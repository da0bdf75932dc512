"""Compute only the rows that are read.

A classifier reads one position of its last layer, and a decoder the last of its logits. Such a slice moves up
through every value that nothing else reads, so that their other rows are never computed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphexec.arrays.primitives import Shape
from graphexec.native.ir.primitives import Copy, Map, Product, Reduce, Reindex, Reshape
from graphexec.native.ir.sizes import Number, Symbol, bounds, exact_quotient, same, symbols_of
from graphexec.native.ir.values import Block, Primitive, Value


class Pick(NamedTuple):
    """Along an axis, the element at `start` in each run of `period`."""

    axis: int
    start: Number
    period: Number

    def shape(self, whole: Shape) -> Shape:
        return _with(whole, self.axis, exact_quotient(whole[self.axis], self.period))


# A primitive, and what it reads of each operand. None stands for all of it.
Reading = tuple[Primitive, Sequence[Pick | None]]


def narrow(root: Block, given: set[Symbol]) -> None:
    """`given` are the symbols that the inputs' shapes define."""
    wanted: dict[Value, Pick | None] = dict.fromkeys(root.results)
    for block in (block for value in root.walk() for block in value.primitive.blocks):
        wanted |= dict.fromkeys([*block.results, *(arg for value in block.values for arg in value.args)])
    readings: dict[Value, Reading] = {}
    narrowed: set[Value] = set()
    for value in reversed(root.values):
        if value not in wanted and not value.primitive.has_effect:
            continue
        if (pick := wanted.get(value)) and (reading := _narrowed(value, pick)):
            narrowed.add(value)
        else:
            reading = _as_it_is(value, given)
        readings[value] = reading
        for arg, pick in zip(value.args, reading[1], strict=True):
            wanted[arg] = pick if wanted.setdefault(arg, pick) == pick else None
    root.values = []
    for value, (primitive, picks) in reversed(readings.items()):
        if value in narrowed or not narrowed.isdisjoint(value.args):
            pairs = zip(value.args, picks, strict=True)
            value.args = tuple(_sliced(x, pick) if pick and x not in narrowed else x for x, pick in pairs)
            value.primitive = primitive
            value.dtype, value.shape = primitive.infer(*value.args)
        root.values.append(value)


def _as_it_is(value: Value, given: set[Symbol]) -> Reading:
    """A view that takes one element along an axis needs only that of its operand."""
    if isinstance(view := value.primitive, Reindex):
        walked = {
            axis for size, (axis, step) in zip(view.shape, view.axes, strict=True) if step and size != 1
        }
        for axis, size in enumerate(value.args[0].shape):
            if axis not in walked and size != 1 and _is_always_inside(view.starts[axis], size, given):
                return replace(view, starts=_with(view.starts, axis, 0)), [
                    Pick(axis, view.starts[axis], size)
                ]
    return value.primitive, [None] * len(value.args)


def _is_always_inside(index: Number, size: Number, given: set[Symbol]) -> bool:
    """A slice that moves up passes the guards that protect it, and whatever measures its sizes."""
    return symbols_of([index, size]) <= given and bounds(index)[0] >= 0 and bounds(size - index)[0] > 0


def _narrowed(value: Value, pick: Pick) -> Reading | None:
    """Return how to compute only a part of a value, if it can be done."""
    match value.primitive:
        case Map() | Reduce() | Copy():
            return value.primitive, [pick] * len(value.args)
        case Product(batch_axes) if batch_axes <= pick.axis < len(value.shape) - 1:
            return value.primitive, [pick, None]
        case Reindex() as view:
            return _narrowed_view(view, value.args[0].shape, pick)
        case Reshape(shape):
            source, inner = value.args[0].shape, math.prod(shape[pick.axis + 1 :])
            for axis, size in enumerate(source):
                if (
                    same(math.prod(source[axis + 1 :]), inner)
                    and exact_quotient(size, pick.period) is not None
                ):
                    return Reshape(pick.shape(shape)), [pick._replace(axis=axis)]
    return None


def _narrowed_view(view: Reindex, source: Shape, pick: Pick) -> Reading | None:
    (axis, step), smaller = view.axes[pick.axis], replace(view, shape=pick.shape(view.shape))
    if not step:
        return smaller, [None]
    is_alone = sum(bool(step) and each == axis for each, step in view.axes) == 1
    is_whole = step == 1 and same(view.starts[axis], 0) and same(source[axis], view.shape[pick.axis])
    return (smaller, [pick._replace(axis=axis)]) if is_alone and is_whole else None


def _sliced(x: Value, pick: Pick) -> Value:
    """Add the views that take a pick from a value that is computed whole."""
    shape, axis = pick.shape(x.shape), pick.axis
    runs = (*shape[: axis + 1], pick.period, *shape[axis + 1 :])
    kept = tuple((each, 1) for each in range(len(runs)) if each != axis + 1)
    for primitive in Reshape(runs), Reindex(shape, _with((0,) * len(runs), axis + 1, pick.start), kept):
        x.block.values.append(x := Value(primitive, (x,), x.block))
    return x


def _with(items: Shape, at: int, item: Number) -> Shape:
    return (*items[:at], item, *items[at + 1 :])
