"""The TensorList ops, through which loops read their inputs and gather their outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor, static
from graphexec.framework.registry import kernel
from graphexec.graph import shapes
from graphexec.graph.dtypes import STRING, DType
from graphexec.graph.shapes import PartialShape
from graphexec.kernels.list_values import ItemList, PackedList, TensorList, as_list
from graphexec.kernels.rules import check_min_rank, check_rank, scalar, vector
from graphexec.limits import check_size


def partial_shape(shape: Tensor) -> PartialShape:
    """Read a shape from a tensor, in which -1 is an unknown size or, as a scalar, an unknown rank."""
    if shape.ndim == 0 and static(shape) == -1:
        return None
    return shapes.from_sizes(vector(shape, "the element shape"))


@kernel("TensorListReserve")
def reserve(element_shape: Tensor, num_elements: Tensor, *, element_dtype: DType) -> TensorList:
    length = scalar(num_elements, "num_elements")
    check_size([length], STRING)
    return ItemList.of([None] * length, element_dtype, partial_shape(element_shape))


@kernel("TensorListFromTensor")
def from_tensor(tensor: Tensor, element_shape: Tensor, *, element_dtype: DType) -> TensorList:
    check_min_rank(tensor, 1, "the tensor")
    items = PackedList(element_dtype, partial_shape(element_shape), -1, tensor)
    items.narrowed(tensor.shape[1:])
    return items


@kernel("TensorListLength")
def length(items: Any) -> Tensor:
    return np.int32(len(as_list(items)))


@kernel("TensorListGetItem")
def get_item(items: Any, index: Tensor, element_shape: Tensor, *, element_dtype: DType) -> Any:
    check_rank(index, 0, "the index")
    return as_list(items, element_dtype).get(index, partial_shape(element_shape))


@kernel("TensorListSetItem")
def set_item(
    items: Any, index: Tensor, item: Any, *, element_dtype: DType, resize_if_index_out_of_bounds: bool
) -> TensorList:
    check_rank(index, 0, "the index")
    items = as_list(items, element_dtype)
    items.narrowed(getattr(item, "shape", ()))
    if resize_if_index_out_of_bounds and (missing := static(index) + 1 - len(items)) > 0:
        check_size([missing], STRING)
        items = items.unpacked()
        items = items.with_items(items.items.extend([None] * missing))
    return as_list(items).set(index, item)


@kernel("TensorListStack")
def stack(items: Any, element_shape: Tensor, *, element_dtype: DType, num_elements: int) -> Tensor:
    items = as_list(items, element_dtype)
    if num_elements not in (-1, len(items)):
        raise InvalidArgumentError(f"expected a list of {num_elements} items, but it has {len(items)}")
    return items.stack(partial_shape(element_shape))
