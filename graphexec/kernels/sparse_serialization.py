"""Sparse tensors as three strings or three variants, so that they can be batched like dense ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import poll
from graphexec.framework.primitives import Tensor
from graphexec.framework.registry import kernel
from graphexec.graph import dtypes
from graphexec.graph.dtypes import STRING, DType, describe
from graphexec.kernels.decoding import parsed, serialized
from graphexec.kernels.partitions import INT64, cut, lengths_of, row_ids, splits_of
from graphexec.kernels.rules import check_rank
from graphexec.kernels.sparse_tensors import Sparse, check_order, check_sparse, flat_indices
from graphexec.limits import check_size


@dataclass(frozen=True, eq=False)
class Boxed:
    """A tensor inside a variant."""

    tensor: Tensor
    dtype: DType


def _packed(sparse: Sparse, dtype: DType, out_type: DType) -> list[Any]:
    poll()
    return list(map(serialized if out_type == STRING else Boxed, sparse, (INT64, dtype, INT64)))


def _unpacked(part: Any, dtype: DType) -> Tensor:
    if isinstance(part, bytes):
        return parsed(part, dtype)
    if not isinstance(part, Boxed) or part.dtype != dtype:
        found = describe(part.tensor if isinstance(part, Boxed) else part)
        raise InvalidArgumentError(
            f"expected a variant that holds a tensor of {dtypes.name_of(dtype)}, but got {found}"
        )
    return part.tensor


@kernel("SerializeSparse", traceable=False)
def serialize_sparse(indices: Tensor, values: Tensor, shape: Tensor, *, T: DType, out_type: DType) -> Tensor:
    check_rank(indices, 2, "sparse indices")
    check_rank(values, 1, "sparse values")
    check_rank(shape, 1, "a dense shape")
    return np.array(_packed((indices, values, shape), T, out_type), object)


@kernel("SerializeManySparse", traceable=False)
def serialize_many_sparse(
    indices: Tensor, values: Tensor, shape: Tensor, *, T: DType, out_type: DType
) -> Tensor:
    """Give a row of three for each position on the first axis."""
    check_sparse(indices, values, shape)
    if len(shape) < 2:
        raise InvalidArgumentError(f"the input must have rank 2 or more, but has the shape {shape.tolist()}")
    check_order(indices, flat_indices(indices, shape.tolist()))
    check_size((shape[0], 3), STRING)
    splits = splits_of(np.bincount(indices[:, 0], minlength=shape[0]))
    rows = zip(cut(indices[:, 1:], splits), cut(values, splits), strict=True)
    return np.array([_packed((*row, shape[1:]), T, out_type) for row in rows], object).reshape(-1, 3)


@kernel("DeserializeSparse", "DeserializeManySparse", traceable=False)
def deserialize_sparse(packed: Any, *, dtype: DType) -> Sparse:
    """The leading axes become the result's. Its other axes are the longest that any part has."""
    packed = np.asarray(packed, object)
    if packed.shape[-1:] != (3,) or not packed.size:
        raise InvalidArgumentError(
            f"expected one or more rows of 3 parts, but got the shape {list(packed.shape)}"
        )
    parts = [tuple(map(_unpacked, row, (INT64, dtype, INT64))) for row in packed.reshape(-1, 3)]
    for part in parts:
        poll()
        check_sparse(*part)
    if packed.ndim == 1:
        return parts[0][0], parts[0][1], parts[0][2]
    indices, values, shapes = zip(*parts, strict=True)
    if len(ranks := set(map(len, shapes))) > 1:
        raise InvalidArgumentError(f"the sparse tensors must have one rank, but have {sorted(ranks)}")
    leading = np.unravel_index(row_ids(lengths_of(values)), packed.shape[:-1])
    shape = np.concatenate([packed.shape[:-1], np.max(shapes, axis=0)])
    return np.column_stack([*leading, np.concatenate(indices)]), np.concatenate(values), shape
