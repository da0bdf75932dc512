"""The primitives that write rows by index, and that match elements up."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from graphexec.arrays.primitives import Tensor, check_indices, primitive, take
from graphexec.limits import check_size
from graphexec.system.polling import poll

# A function of the old values and the updates, such as np.add. None assigns the updates.
Combine: TypeAlias = Callable[[Tensor, Tensor], Tensor] | None

_WORTH_A_ROUND = 1024  # elements, which `ufunc.at` handles in the time that a round's calls take


@primitive
def scattered(
    x: Tensor, indices: Tensor, rows: Tensor, combine: Combine = None, fresh: bool = False
) -> Tensor:
    """Return `x` with `rows`, which may broadcast, written at some indices. Compiled code may do it in place.

    They take effect in order: of several for one index, the last is assigned, or each is combined in turn.
    A `fresh` array was made for this, and is spared a copy.
    """
    check_indices(indices, len(x))
    result, shape = x if fresh else np.array(x, order="C"), indices.shape + x.shape[1:]
    if combine is None:
        result[indices, ...] = rows
    else:
        write_rows(result, 1, indices, rows if rows.shape == shape else np.broadcast_to(rows, shape), combine)
    return result


@primitive
def with_block(x: Tensor, block: Tensor, *corner: Tensor) -> Tensor:
    """Return `x` with a block written at a corner, where it must fit. It fills the axes past the corner's."""
    result = np.array(x, order="C")
    result[tuple(slice(at, at + size) for at, size in zip(corner, block.shape, strict=False))] = block
    return result


def write_rows(target: Tensor, depth: int, rows: Tensor, updates: Tensor, combine: Combine) -> None:
    """Update `target` in place, counting its first `depth` axes as one. Nothing is checked."""
    if not updates.size:
        return
    if depth == 1 and rows.size == 1:
        row = target[rows.item(), ...]
        row[...] = combine(row, updates.reshape(row.shape)) if combine else updates.reshape(row.shape)
        return
    dense = np.ascontiguousarray(target)
    table = dense.reshape(math.prod(target.shape[:depth]), -1)
    rows, updates = rows.reshape(-1).astype(np.intp, copy=False), updates.reshape(-1, table.shape[1])
    if combine is None:
        table[rows] = updates
    else:
        _combine_rows(table, rows, updates, combine)
    if dense is not target:
        target[...] = dense


def _combine_rows(table: Tensor, rows: Tensor, updates: Tensor, combine: Callable[..., Tensor]) -> None:
    width, at = table.shape[1], getattr(combine, "at", None)
    if not at or (width > 16 and updates.size > _WORTH_A_ROUND):
        repeats = earlier_repeats(rows, len(table))
        if not at or repeats.max() * _WORTH_A_ROUND < updates.size:
            for chosen in rounds(repeats):
                table[rows[chosen]] = combine(table.take(rows[chosen], 0), updates.take(chosen, 0))
            return
    # `ufunc.at` is fast only on vectors.
    places = rows if width == 1 else (rows[:, None] * width + np.arange(width)).reshape(-1)
    at(table.reshape(-1), places, updates.reshape(-1))


def rounds(repeats: Tensor) -> Iterator[Tensor]:
    """Group updates by their `earlier_repeats`. No two in a round share a row, so they apply at once."""
    order = stable_order(repeats, len(repeats))
    for start, end in itertools.pairwise([0, *np.bincount(repeats).cumsum()]):
        poll()
        yield order[start:end]


def earlier_repeats(rows: Tensor, count: int) -> Tensor:
    """Count, for each element, the equal ones that come before it."""
    order, positions = stable_order(rows, count), np.arange(len(rows))
    is_first, repeats = np.diff(rows[order], prepend=-1) > 0, np.empty_like(rows)
    repeats[order] = positions - np.maximum.accumulate(positions * is_first)
    return repeats


def stable_order(ids: Tensor, count: int) -> Tensor:
    """Return the order that sorts ids below `count`. NumPy sorts those of 16 bits by radix, far faster."""
    return np.argsort(ids.astype(np.uint16) if count <= 1 << 16 else ids, kind="stable")


def bisected(ordered: Tensor, starts: Tensor, length: int, goes_after: Callable[[Tensor], Tensor]) -> Tensor:
    """Search a run of a vector from each start. `goes_after` says if what is sought lies past an element."""
    found = starts
    while length:
        half = (length + 1) // 2
        found = found + goes_after(take(ordered, found + (half - 1))) * half
        length -= half
    return found


@primitive
def repeated(x: Tensor, counts: Tensor) -> Tensor:
    """Repeat each element of a vector."""
    check_size([np.add.reduce(counts)], x.dtype)
    return x.repeat(counts)


@primitive
def first_equal(x: Tensor) -> Tensor:
    """Return, for each element of a vector, where the first that equals it is. No NaN equals another."""
    positions = np.arange(count := len(x))
    if x.dtype == object:  # Hashing strings is quicker than sorting them.
        seen: dict[bytes, int] = {}
        return np.fromiter(map(seen.setdefault, x.tolist(), range(count)), np.intp, count)
    if x.dtype.kind not in "biu" or (count and (x.min() < 0 or int(x.max()) > 4 * count)):
        x = np.unique(x, return_inverse=True, equal_nan=False)[1]  # which can index a table
    codes = x.astype(np.intp, copy=False)
    table = np.full(codes.max(initial=0) + 1, count)
    np.minimum.at(table, codes, positions)
    return table[codes]


@primitive
def largest(keys: Tensor, count: int) -> Tensor:
    """Return where each row's largest keys are, in order. NaN is largest, and the earlier wins a tie."""
    if count == 1:
        return keys.argmax(1)[:, None]
    # NumPy's stable sort puts NaN last, and the later of equals later. So sort backwards, and read backwards.
    last = keys.shape[1] - 1
    if not 0 < count * 4 <= keys.shape[1]:
        return last - np.argsort(keys[:, ::-1], kind="stable")[:, ::-1][:, :count]
    # Only the keys from each row's cut-off up need sorting. A cut-off that is NaN lets all of them through.
    cutoff = np.partition(keys, -count)[:, -count, None]
    candidates = np.flatnonzero(~(keys < cutoff))[::-1]
    rows, columns = np.divmod(candidates, keys.shape[1])
    order = np.lexsort((keys.reshape(-1)[candidates], rows))
    ends = np.searchsorted(rows[::-1], np.arange(len(keys)), "right")
    return columns[order[ends[:, None] - 1 - np.arange(count)]]
