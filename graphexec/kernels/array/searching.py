"""Ops that find elements: the true, the largest, the distinct, and where values fall among sorted ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graphexec.arrays.indexing import bisected, first_equal, largest
from graphexec.arrays.primitives import Tensor, arange, full, is_static, require, take, widened
from graphexec.errors import InvalidArgumentError
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import DType, describe
from graphexec.kernels.rules import check_min_rank, check_rank, normalize_axis, scalar, vector
from graphexec.limits import check_size


@kernel("Where")
def where(x: Tensor) -> Tensor:
    check_min_rank(x, 1, "the condition")
    if is_static(x):
        check_size((int(np.count_nonzero(x)), x.ndim), np.dtype(np.int64))
    return np.argwhere(x).astype(np.int64, order="C", copy=False)


@kernel("TopKV2")
def top_k(x: Tensor, count: Tensor, *, index_type: DType) -> tuple[Tensor, Tensor]:
    """The result is in order even where `sorted` leaves that open."""
    check_min_rank(x, 1, "the input")
    check_rank(count, 0, "k")
    if not 0 <= (k := scalar(count, "k")) <= x.shape[-1]:
        raise InvalidArgumentError(f"k must be in [0, {x.shape[-1]}] for {describe(x)}, but is {k}")
    if x.shape[-1] - 1 > np.iinfo(index_type).max:
        raise InvalidArgumentError(f"{index_type} cannot index the last axis of {describe(x)}")
    rows = widened(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
    places = largest(rows, k).reshape(*x.shape[:-1], k)
    return np.take_along_axis(x, places, -1), places.astype(index_type)


@kernel("ApproxTopK")
def approx_top_k(
    x: Tensor,
    *,
    k: int,
    reduction_dimension: int,
    recall_target: float,
    is_max_k: bool,
    reduction_input_size_override: int,
    aggregate_to_topk: bool,
) -> tuple[Tensor, Tensor]:
    """The result is exact, as it is from XLA on anything but a TPU."""
    if not 0 < recall_target <= 1:
        raise InvalidArgumentError(f"recall_target must be in (0, 1], but is {recall_target}")
    axis = normalize_axis(reduction_dimension, x.ndim)
    if not aggregate_to_topk and k <= x.shape[axis]:
        tile = 1024 if x.ndim == 1 else 128
        k = _shortlist_size(int(x.shape[axis]), reduction_input_size_override, tile, k, recall_target)
    rows = np.moveaxis(x if is_max_k else -x, axis, -1)
    values, places = top_k(rows, np.int64(k), index_type=np.dtype(np.int32))
    return np.moveaxis(values if is_max_k else -values, -1, axis), np.moveaxis(places, -1, axis)


def _shortlist_size(size: int, whole_size: int, tile: int, k: int, recall: float) -> int:
    """Return how many candidates XLA keeps, in tiles. `whole_size`, unless negative, counts all shards."""
    if size <= tile:
        return size
    if 0 <= whole_size < size:
        raise InvalidArgumentError(f"reduction_input_size_override is {whole_size}, below the axis's {size}")
    if k == 1:
        return tile
    if recall == 1:
        return size
    whole_size = max(whole_size, size)
    needed = min(max(int((1 - k) / math.log(recall)), tile), whole_size)
    if not (halvings := (whole_size // needed).bit_length() - 1):
        return size
    halvings = min(halvings, (size // tile - 1).bit_length())
    return math.ceil(size / (tile << halvings)) * tile


@kernel("NthElement")
def nth_element(x: Tensor, n: Tensor, *, reverse: bool) -> Tensor:
    check_min_rank(x, 1, "the input")
    check_rank(n, 0, "n")
    if not 0 <= (at := scalar(n, "n")) < x.shape[-1]:
        raise InvalidArgumentError(f"n must be in [0, {x.shape[-1]}) for {describe(x)}, but is {at}")
    at = -1 - at if reverse else at
    return np.partition(widened(x), at)[..., at].astype(x.dtype)


@kernel("InTopK")
def in_top_k(predictions: Tensor, targets: Tensor, *, k: int) -> Tensor:
    """A target out of range, or a row with a prediction that is not finite, gives False."""
    check_rank(predictions, 2, "the predictions")
    batch, classes = predictions.shape
    if targets.shape != (batch,):
        raise InvalidArgumentError(
            f"{describe(predictions)} needs a target for each row, not {describe(targets)}"
        )
    if not classes:
        return np.zeros(batch, bool)
    known = (targets >= 0) & (targets < classes)
    scores = take(predictions.reshape(-1), arange(batch) * classes + np.where(known, targets, 0))
    return known & np.isfinite(predictions).all(1) & ((predictions > scores[:, None]).sum(1) < k)


@kernel("InTopKV2")
def in_top_k_v2(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    check_rank(k, 0, "k")
    return in_top_k(predictions, targets, k=scalar(k, "k"))


def _bound(goes_after: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def bound(ordered: Tensor, values: Tensor, *, out_type: DType) -> Tensor:
        """Bisect for every value of every row at once."""
        check_rank(ordered, 2, "the sorted inputs")
        check_rank(values, 2, "the values")
        if ordered.shape[0] != values.shape[0]:
            raise InvalidArgumentError(f"{describe(ordered)} and {describe(values)} differ in their rows")
        flat, length = ordered.reshape(-1), ordered.shape[1]
        starts = arange(ordered.shape[0])[:, None] * length
        found = bisected(flat, full(values.shape, starts), length, partial(goes_after, values))
        return (found - starts).astype(out_type)

    return bound


kernel("LowerBound")(_bound(lambda value, element: element < value))
kernel("UpperBound")(_bound(lambda value, element: ~(value < element)))


@kernel("Bucketize")
def bucketize(x: Tensor, *, boundaries: tuple[float, ...]) -> Tensor:
    edges = np.array(boundaries, np.float32)
    require(~(edges[1:] < edges[:-1]), lambda: f"the boundaries {list(boundaries)} are not sorted")
    return np.searchsorted(edges, x.astype(np.float32) if x.dtype.kind == "i" else x, "right").astype(
        np.int32
    )


def _row_codes(x: Tensor) -> Tensor:
    """Return an integer for each row, the same for those that are equal."""
    codes = first_equal(widened(x).reshape(x.size)).reshape(len(x), math.prod(x.shape[1:]))
    return np.unique(codes, axis=0, return_inverse=True)[1].reshape(-1) if x.size else np.zeros(len(x), int)


@kernel("Unique", "UniqueV2")
def unique(x: Tensor, axis: Tensor = None, *, out_idx: DType) -> tuple[Tensor, Tensor]:
    axes = [] if axis is None else vector(axis, "the axis")
    if len(axes) > 1:
        raise InvalidArgumentError(f"there can be one axis or none, not {axes}")
    if not axes:
        check_rank(x, 1, "the input")
    at = normalize_axis(axes[0] if axes else 0, x.ndim)
    firsts = first_equal(widened(x) if x.ndim == 1 else _row_codes(np.moveaxis(x, at, 0)))
    is_first = firsts == arange(firsts.size)
    return take(x, np.flatnonzero(is_first), at), take(is_first.cumsum(dtype=out_idx) - 1, firsts)


@kernel("UniqueWithCounts", "UniqueWithCountsV2")
def unique_with_counts(x: Tensor, axis: Tensor = None, *, out_idx: DType) -> tuple[Tensor, Tensor, Tensor]:
    distinct, places = unique(x, axis, out_idx=out_idx)
    return distinct, places, np.bincount(places).astype(out_idx)


@kernel("ListDiff")
def list_diff(x: Tensor, y: Tensor, *, out_idx: DType) -> tuple[Tensor, Tensor]:
    check_rank(x, 1, "x")
    check_rank(y, 1, "y")
    kept = np.flatnonzero(first_equal(widened(np.concatenate([y, x])))[y.size :] >= y.size)
    return take(x, kept), kept.astype(out_idx)
