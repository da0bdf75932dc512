"""Writing rows of a tensor by index, and reading them by coordinates.

`scatter` and `scatter_nd` change the array that they are given, and only once every check has passed.
Updates take effect in order: of several for one row, the last is assigned, or each is combined in turn.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import poll
from graphexec.framework.primitives import Shape, Tensor, check_indices, require, take, zeros
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import describe
from graphexec.kernels.partitions import stable_order
from graphexec.kernels.rules import check_min_rank, check_rank, check_same_shape, vector

# A function of the old values and the updates, such as np.add. None assigns the updates.
Combine: TypeAlias = Callable[[Tensor, Tensor], Tensor] | None

_WORTH_A_ROUND = 1024  # elements, which `ufunc.at` handles in the time that a round's calls take


def scatter(target: Tensor, indices: Tensor, updates: Tensor, combine: Combine = None) -> None:
    """Update `target[indices]` in place. `updates` has a row for each index, or is one scalar for all."""
    check_min_rank(target, 1, "the tensor to update")
    shape = indices.shape + target.shape[1:]
    if updates.ndim and updates.shape != shape:
        raise InvalidArgumentError(
            f"the updates must be a scalar or have the shape {list(shape)}, but are {describe(updates)}"
        )
    check_indices(indices, len(target))
    write_rows(target, 1, indices, np.broadcast_to(updates, shape), combine)


def scatter_nd(
    target: Tensor, indices: Tensor, updates: Tensor, combine: Combine = None, bad_indices_policy: str = ""
) -> None:
    """Update in place the slices of `target` whose coordinates lie along the last axis of `indices`."""
    ignore = _ignores(bad_indices_policy)
    check_min_rank(target, 1, "the tensor to update")
    check_min_rank(indices, 1, "the indices")
    if indices.ndim == 1:
        indices = indices[:, None]
    depth = indices.shape[-1]
    if not 0 < depth <= target.ndim or updates.shape != indices.shape[:-1] + target.shape[depth:]:
        raise InvalidArgumentError(
            f"the updates {describe(updates)} do not fit {describe(target)} at indices {describe(indices)}"
        )
    if (indices.size or updates.size) and not (indices.size and target.size):
        raise InvalidArgumentError(f"nothing of {describe(target)} lies at the indices {describe(indices)}")
    rows, inside = _locate(indices, target.shape, ignore)
    if ignore:
        rows, updates = rows[inside], updates[inside]
    write_rows(target, depth, rows, updates, combine)


def write_rows(target: Tensor, depth: int, rows: Tensor, updates: Tensor, combine: Combine) -> None:
    """Update `target` in place, counting its first `depth` axes as one. Nothing is checked."""
    if not updates.size:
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
        repeats = _earlier_repeats(rows, len(table))
        if not at or repeats.max() * _WORTH_A_ROUND < updates.size:
            # A round takes at most one update for each row, so it can apply them all at once.
            order = stable_order(repeats, len(rows))
            for start, end in itertools.pairwise([0, *np.bincount(repeats).cumsum()]):
                poll()
                chosen = order[start:end]
                table[rows[chosen]] = combine(table.take(rows[chosen], 0), updates.take(chosen, 0))
            return
    # `ufunc.at` is fast only on vectors.
    places = rows if width == 1 else (rows[:, None] * width + np.arange(width)).reshape(-1)
    at(table.reshape(-1), places, updates.reshape(-1))


def _earlier_repeats(rows: Tensor, count: int) -> Tensor:
    """Count, for each element, the equal ones that come before it."""
    order, positions = stable_order(rows, count), np.arange(len(rows))
    is_first, repeats = np.diff(rows[order], prepend=-1) > 0, np.empty_like(rows)
    repeats[order] = positions - np.maximum.accumulate(positions * is_first)
    return repeats


def _ignores(policy: str) -> bool:
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidArgumentError(f"bad_indices_policy must be DEFAULT, ERROR or IGNORE, not {policy!r}")
    return policy == "IGNORE"


def _locate(indices: Tensor, shape: Shape, ignore: bool) -> tuple[Tensor, Tensor]:
    """Return the row that each list of coordinates names, and whether it lies inside the shape."""
    rows, inside = np.zeros(indices.shape[:-1], np.int64), np.ones(indices.shape[:-1], bool)
    for axis, size in enumerate(shape[: indices.shape[-1]]):
        index = indices[..., axis].astype(np.int64, copy=False)
        rows, inside = rows * size + index, inside & (index >= 0) & (index < size)
    if not ignore:
        require(inside, lambda: f"the index {indices[~inside][0].tolist()} is not in the shape {list(shape)}")
    return rows, inside


@kernel("GatherNd")
def gather_nd(params: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    check_min_rank(params, 1, "params")
    check_min_rank(indices, 1, "the indices")
    depth, ignore = indices.shape[-1], _ignores(bad_indices_policy)
    if depth > params.ndim or (math.prod(indices.shape[:-1]) and not params.size):
        raise InvalidArgumentError(f"nothing of {describe(params)} lies at the indices {describe(indices)}")
    rows, inside = _locate(indices, params.shape, ignore)
    table = params.reshape((math.prod(params.shape[:depth]), *params.shape[depth:]))
    if not ignore:
        return take(table, rows)
    found = take(table, np.where(inside, rows, 0))
    return np.where(inside.reshape(inside.shape + (1,) * (table.ndim - 1)), found, zeros((), params.dtype))


def _scattered(combine: Combine) -> Callable[..., Tensor]:
    def scattered(tensor: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str) -> Tensor:
        result = np.array(tensor, order="C")
        scatter_nd(result, indices, updates, combine, bad_indices_policy)
        return result

    return scattered


TENSOR_SCATTERS: dict[str, Combine] = {
    "ScatterNdNonAliasingAdd": np.add,
    "TensorScatterAdd": np.add,
    "TensorScatterMax": np.maximum,
    "TensorScatterMin": np.minimum,
    "TensorScatterSub": np.subtract,
    "TensorScatterUpdate": None,
}
for _op, _combine in TENSOR_SCATTERS.items():
    kernel(_op)(_scattered(_combine))


@kernel("ScatterNd")
def scatter_into_zeros(indices: Tensor, updates: Tensor, shape: Tensor, *, bad_indices_policy: str) -> Tensor:
    result = zeros(vector(shape, "the shape"), updates.dtype)
    scatter_nd(result, indices, updates, np.add, bad_indices_policy)
    return result


def _rows_changed(combine: Combine) -> Callable[..., Tensor]:
    def rows_changed(x: Tensor, i: Tensor, v: Tensor) -> Tensor:
        """Despite the ops' names, the input stays as it was. Indices wrap round."""
        check_rank(i, 1, "i")
        check_min_rank(v, 1, "v")
        check_min_rank(x, 1, "x")
        result = np.array(x, order="C")
        if x.size:
            scatter(result, i % len(x), v, combine)
        else:
            check_same_shape(v, np.broadcast_to(False, i.shape + x.shape[1:]))
        return result

    return rows_changed


for _op, _combine in {"InplaceAdd": np.add, "InplaceSub": np.subtract, "InplaceUpdate": None}.items():
    kernel(_op)(_rows_changed(_combine))
