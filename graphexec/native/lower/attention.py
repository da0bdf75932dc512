"""Fuse attention: a product, work on each of its rows, and a product of the result.

They then run on one block of rows at a time, so the scores stay in the cache and are never held whole.
"""

from __future__ import annotations

import math
from collections import defaultdict

from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import most, same, same_shape
from graphexec.native.ir.statements import Buffer, Statement, Store

_WORTH_FUSING_BYTES, _LONGEST_ROW_BYTES = 1 << 20, 32 << 10


def fuse_attention(statements: list[Statement]) -> None:
    users: defaultdict[Buffer, list[Statement]] = defaultdict(list)
    for statement in st.walk(statements):
        for buffer in st.buffers(statement):
            users[buffer].append(statement)
    for block in st.blocks_in(statements):
        position = {statement: at for at, statement in enumerate(block)}
        fused: dict[Statement, Statement | None] = {}
        for first in block:
            group = _group_from(first, users)
            if group and all(each in position and each not in fused for each in group):
                between = block[position[first] : position[group[-1]] + 1]
                if (attention := _fused(*group)) and _may_wait(group, between):
                    fused |= {first: None, group[1]: None, group[2]: attention}
        block[:] = filter(None, (fused.get(statement, statement) for statement in block))


def _group_from(
    first: Statement, users: dict[Buffer, list[Statement]]
) -> tuple[Store, st.Rows, Store] | None:
    """Follow a product's result through its only reader, to the only reader of that."""
    if not isinstance(first, Store) or not _packs_as_it_runs(first):
        return None
    match users[first.target.buffer]:
        case [writer, st.Rows() as rows] if writer is first:
            match users[rows.stores[-1].target.buffer]:
                case [writer, Store() as last] if writer is rows and _packs_as_it_runs(last):
                    return first, rows, last
    return None


def _packs_as_it_runs(store: Store) -> bool:
    return isinstance(store.total, st.Product) and not store.total.has_panels


def _fused(first: Store, rows: st.Rows, last: Store) -> st.Attention | None:
    scoring, mixing, scores, weights = first.product, last.product, first.target, rows.stores[-1].target
    *_, length = scores.shape
    of_scores = [view for view in rows.views() if view.buffer is scores.buffer]
    if not (
        {scores.buffer.kind, weights.buffer.kind} == {"temporary"}
        and scores.dtype == weights.dtype
        and scores.buffer.nbytes >= _WORTH_FUSING_BYTES
        and most(length) * scores.dtype.itemsize <= _LONGEST_ROW_BYTES
        and same(rows.count, math.prod(scores.shape[:-1]))
        and scoring.batch_axes == mixing.batch_axes
        and same_shape(scores.shape, mixing.a.shape)
        and same_shape(scores.shape[:-1], mixing.shape[:-1])
        and all(view.is_whole and view.offset == 0 for view in (scores, weights, mixing.a, *of_scores))
        # The weights take the scores' place, so nothing else may read them, nor read the scores afterwards.
        and [view for view in last.views() if view.buffer is weights.buffer] == [mixing.a]
        and mixing.a.buffer is weights.buffer
        and [store for store in rows.stores if store.target.buffer.kind != "scratch"] == [rows.stores[-1]]
        and scores.buffer not in st.buffers(rows.stores[-1])
    ):
        return None
    block = Buffer(scores.dtype, scores.buffer.size, "scratch")
    homes = {scores.buffer: block, weights.buffer: block}
    rows = st.Rows(rows.count, tuple(st.rehomed(store, homes) for store in rows.stores))
    return st.Attention(st.rehomed(first, homes), rows, st.rehomed(last, homes))


def _may_wait(group: tuple[Store, st.Rows, Store], between: list[Statement]) -> bool:
    """The first two run in the last's place, so nothing up to there may change what they read."""
    read = {*st.buffers(group[0]), *st.buffers(group[1])}
    others = [each for each in st.walk(between) if each not in group[:2]]
    return read.isdisjoint(store.target.buffer for each in others for store in st.stores_of(each))
