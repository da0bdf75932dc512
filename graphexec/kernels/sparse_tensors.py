"""Rules that the ops on sparse tensors share. Such a tensor is its indices, its values and a dense shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor, widened
from graphexec.graph.dtypes import describe
from graphexec.kernels.partitions import INT64
from graphexec.kernels.rules import check_rank

Sparse: TypeAlias = tuple[Tensor, Tensor, Tensor]


def check_sparse(indices: Tensor, values: Tensor, shape: Tensor) -> None:
    """Refuse parts that do not fit together."""
    check_rank(indices, 2, "sparse indices")
    check_rank(values, 1, "sparse values")
    check_rank(shape, 1, "a dense shape")
    if indices.shape != (len(values), len(shape)):
        raise InvalidArgumentError(
            f"{len(values)} values in rank {len(shape)} cannot have the indices {describe(indices)}"
        )


def dense_size(shape: Sequence[int]) -> int:
    size = math.prod(shape)
    if min(shape, default=0) < 0 or size >= 1 << 63:
        raise InvalidArgumentError(f"no tensor can have the shape {list(shape)}")
    return size


def check_bounds(indices: Tensor, shape: Sequence[int]) -> None:
    # Read as unsigned, a negative index is too large. One axis at a time is the fast way through memory.
    columns = indices.astype(INT64, copy=False).view(np.uint64).T
    for column, size in zip(columns, shape, strict=True):
        if len(column) and int(column.max()) >= size:
            raise InvalidArgumentError(
                f"the index {indices[column.argmax()].tolist()} is outside the shape {list(map(int, shape))}"
            )


def flat_indices(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """Return each index as a position in row-major order. All must lie within the shape."""
    dense_size(shape)
    check_bounds(indices, shape)
    flat = np.zeros(len(indices), INT64)
    for column, size in zip(indices.T, shape, strict=True):
        flat *= size
        flat += column
    return flat


def check_order(indices: Tensor, flat: Tensor) -> None:
    if (wrong := flat[1:] <= flat[:-1]).any():
        before, index = indices[wrong.argmax() :][:2].tolist()
        problem = "is repeated" if index == before else f"is out of order, after {before}: use SparseReorder"
        raise InvalidArgumentError(f"the index {index} {problem}")


def sort_order(indices: Tensor) -> Tensor:
    """Return the stable order that makes indices row-major."""
    if not indices.size:
        return np.arange(len(indices))
    spans = [int(column.max()) + 1 for column in indices.T]
    if indices.min() < 0 or math.prod(spans) >= 1 << 63:
        return np.lexsort(indices.T[::-1])
    return flat_indices(indices, spans).argsort(kind="stable")


class Groups(NamedTuple):
    """Entries gathered by index, in row-major order."""

    indices: Tensor  # one for each group
    order: Tensor  # the entries, group by group
    starts: Tensor  # where each group starts in `order`

    def ids(self) -> Tensor:
        """Return the group of each entry."""
        ids = np.empty_like(self.order)
        ids[self.order] = np.arange(len(self.starts)).repeat(np.diff(self.starts, append=len(ids)))
        return ids

    def reduce(self, ufunc: np.ufunc, values: Tensor) -> Tensor:
        return ufunc.reduceat(widened(values)[self.order], self.starts).astype(values.dtype, copy=False)


def grouped(indices: Tensor) -> Groups:
    order = sort_order(indices)
    is_first = np.arange(len(order)) == 0
    for column in indices.T:
        ordered = column[order]
        is_first[1:] |= ordered[1:] != ordered[:-1]
    starts = np.flatnonzero(is_first)
    return Groups(indices[order[starts]], order, starts)
