"""Fuse a reduction with its neighbours row by row, as softmax and layer norm need.

One pass over memory then serves them all, and their intermediate buffers shrink to a single row.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import most, usual
from graphexec.native.ir.statements import Buffer, NeedsCopyError, Statement, Store, View
from graphexec.native.llvm.builder import Index

_MIN_ROW, _MAX_SCRATCH_BYTES = 32, 64 << 10
_MANY_ROWS, _LONG_ROW = 16, 1 << 18


def fuse_rows(statements: list[Statement]) -> None:
    uses = Counter(buffer for statement in st.walk(statements) for buffer in st.buffers(statement))
    for block in st.blocks_in(statements):
        block[:] = _grouped(block, uses)


def _grouped(block: list[Statement], uses: Counter[Buffer]) -> list[Statement]:
    done: list[Statement] = []
    waiting = block[::-1]
    while waiting:
        count, group = _row_count(seed := waiting.pop()), list[Store]()
        if count and (first := _joined(seed, group, count)):
            group.append(first)
            while done and (earlier := _joined(done[-1], group, count)):
                group.insert(0, earlier)
                done.pop()
            while waiting and (later := _joined(waiting[-1], group, count)):
                group.append(later)
                waiting.pop()
        done.append(st.Rows(count, _with_scratch(group, uses)) if len(group) > 1 else seed)
    return done


def _row_count(statement: Statement) -> int:
    """Return how many rows a statement reduces, if they are several, long and contiguous."""
    if not isinstance(statement, Store) or not isinstance(reduce := statement.total, st.Reduce):
        return 0
    contiguous = all(view.strides[-1] in (0, 1) for view in st.views(reduce.operand))
    count = math.prod(reduce.shape)
    return count if contiguous and usual(count) > 1 and usual(reduce.reduced[-1]) >= _MIN_ROW else 0


def _joined(statement: Statement, group: list[Store], count: int) -> Store | None:
    """Return a statement with the row as its first axis, if it can run row by row with the group."""
    if (
        not isinstance(statement, Store)
        or isinstance(statement.total, st.Product)
        or statement.in_order
        or len(group) > 32
        or _is_long_and_narrow(statement, count)
    ):
        return None
    sizes = list(itertools.accumulate(statement.target.shape, operator.mul))
    if count not in sizes:
        return None
    axes = sizes.index(count) + 1
    try:
        store = map_views(statement, lambda view: view.reshaped((count, *view.shape[axes:])))
    except NeedsCopyError:
        return None
    written = {each.target.buffer for each in (*group, store)}
    touched = [view for each in (*group, store) for view in each.views() if view.buffer in written]
    return store if all(_keeps_to_its_row(view, count) for view in touched) else None


def _is_long_and_narrow(store: Store, count: int) -> bool:
    """A few long rows would not stay in the cache, and would leave threads idle."""
    reduced = store.total.reduced if isinstance(store.total, st.Reduce) else ()
    return usual(count) < _MANY_ROWS and usual(math.prod(store.target.shape + reduced)) > _LONG_ROW * usual(
        count
    )


def _keeps_to_its_row(view: View, count: int) -> bool:
    axes = zip(view.shape[1:], view.strides[1:], strict=True)
    last = view.offset + sum(stride * (size - 1) for size, stride in axes if most(stride) > 0)
    spans_all = view.strides[0] * count == view.buffer.size
    return view.indices is None and spans_all and most(last - view.strides[0]) < 0


def _with_scratch(group: list[Store], uses: Counter[Buffer]) -> tuple[Store, ...]:
    inside = Counter(buffer for store in group for buffer in st.buffers(store))
    scratch: dict[Buffer, Buffer] = {}
    for target in (store.target for store in group):
        row = Buffer(target.dtype, target.strides[0], "scratch")
        fits = row.nbytes + sum(each.nbytes for each in scratch.values()) <= _MAX_SCRATCH_BYTES
        if target.buffer.kind == "temporary" and inside[target.buffer] == uses[target.buffer] and fits:
            scratch[target.buffer] = row

    def moved(view: View) -> View:
        view = replace(view, indices=view.indices and moved(view.indices))
        return (
            replace(view, buffer=scratch[view.buffer], strides=(0, *view.strides[1:]))
            if view.buffer in scratch
            else view
        )

    return tuple(map_views(store, moved) for store in group)


def one_row(store: Store, row: Index) -> Store:
    def picked(view: View) -> View:
        offset = view.offset + row * view.strides[0]
        return View(
            view.buffer,
            view.shape[1:],
            view.strides[1:],
            offset,
            view.indices and picked(view.indices),
            view.step,
        )

    return map_views(store, picked)


def map_views(store: Store, change: Callable[[View], View]) -> Store:
    """Change the leading axes of every view of a store, those inside its reduction included."""
    target = change(store.target)

    def changed(leaf: View | st.Reduce) -> st.Expression:
        if isinstance(leaf, View):
            return change(leaf)
        return replace(leaf, operand=st.rewritten(leaf.operand, change), shape=target.shape)

    return Store(target, st.rewritten(store.value, changed, View | st.Reduce))
