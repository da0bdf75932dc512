"""The value of a TensorList. It is immutable, as a tensor is.

A list comes in two forms. `ItemList` shares structure with its earlier versions, so a write is O(1).
`PackedList` is one array: the form of a list made from a tensor, and the one that compiled loops carry.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pyrsistent import pvector
from pyrsistent.typing import PVector

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import (
    Composite,
    Tensor,
    UntraceableError,
    is_static,
    put,
    require,
    take,
    zeros,
)
from graphexec.graph import dtypes, shapes
from graphexec.graph.dtypes import DType
from graphexec.graph.shapes import PartialShape
from graphexec.limits import check_size


@dataclass(frozen=True, slots=True, eq=False)
class TensorList(Composite):
    """An item that was never set reads as zeros, if its shape can be told."""

    element_dtype: DType
    element_shape: PartialShape
    max_length: int  # -1 for no limit

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get(self, index: Tensor, shape: PartialShape) -> Any: ...

    @abstractmethod
    def set(self, index: Tensor, item: Any) -> TensorList: ...

    @abstractmethod
    def stack(self, shape: PartialShape) -> Tensor: ...

    @abstractmethod
    def unpacked(self) -> ItemList: ...

    @abstractmethod
    def packed(self, row_shape: Sequence[int]) -> PackedList: ...

    @abstractmethod
    def row_shape(self) -> PartialShape:
        """Return the shape of an item, as far as it is known."""

    def narrowed(self, shape: PartialShape) -> PartialShape:
        """Return what the list and `shape` together say of an item's shape."""
        return _merged(self.element_shape, shape)

    def flatten(self, peers: Sequence[Any]) -> list[Tensor]:
        layouts = {
            (len(peer), peer.element_dtype, peer.element_shape, peer.max_length) for peer in (self, *peers)
        }
        known: list[Any] = [shape for peer in (self, *peers) if shapes.is_known(shape := peer.row_shape())]
        if len(layouts) > 1 or not known:
            raise UntraceableError("a TensorList changes its length, or the shape of its items is unknown")
        packed = self.packed(known[0])
        return [packed.rows, np.ones(len(self), bool) if packed.written is None else packed.written]

    def unflatten(self, tensors: Sequence[Tensor]) -> Any:
        rows, written = tensors
        packed = PackedList(self.element_dtype, self.element_shape, self.max_length, rows, written)
        if not packed.is_static():
            return packed
        return replace(packed, written=None) if written.all() else packed.unpacked()


@dataclass(frozen=True, slots=True, eq=False)
class ItemList(TensorList):
    items: PVector[Any]  # None where an item was never set

    @classmethod
    def of(cls, items: Iterable[Any], dtype: DType, shape: PartialShape, max_length: int = -1) -> ItemList:
        return cls(dtype, shape, max_length, pvector(items))

    def with_items(self, items: PVector[Any]) -> ItemList:
        return ItemList(self.element_dtype, self.element_shape, self.max_length, items)

    def __len__(self) -> int:
        return len(self.items)

    def get(self, index: Tensor, shape: PartialShape) -> Any:
        if not is_static(index):
            return self.packed(self.blank_shape(shape)).get(index, shape)
        item = self.items[self._position(index)]
        return zeros(self.blank_shape(shape), self.element_dtype) if item is None else item

    def set(self, index: Tensor, item: Any) -> TensorList:
        if not is_static(index):
            return self.packed(item.shape).set(index, item)
        return self.with_items(self.items.set(self._position(index), item))

    def _position(self, index: Tensor) -> int:
        if not 0 <= (position := int(index)) < len(self.items):
            raise InvalidArgumentError(f"there is no item {position} in a list of {len(self.items)}")
        return position

    def stack(self, shape: PartialShape) -> Tensor:
        return self.packed(self.blank_shape(shape)).rows

    def blank_shape(self, shape: PartialShape) -> tuple[int, ...]:
        """Return the shape of an item that was never set, asking the others if need be."""
        shape = self.narrowed(shape)
        for item in () if shapes.is_known(shape) else self.items:
            shape = shape if item is None else _merged(shape, item.shape)
        if not shapes.is_known(shape):
            raise InvalidArgumentError(_SHAPE_UNKNOWN.format(shapes.describe(shape)))
        return shape  # type: ignore[return-value]

    def row_shape(self) -> PartialShape:
        return next((item.shape for item in self.items if item is not None), self.element_shape)

    def unpacked(self) -> ItemList:
        return self

    def packed(self, row_shape: Sequence[int]) -> PackedList:
        check_size((len(self), *row_shape), self.element_dtype)
        written = np.array([item is not None for item in self.items], bool)
        if written.any():
            blank = zeros(row_shape, self.element_dtype)
            rows = np.stack([blank if item is None else item for item in self.items])
            _merged(tuple(row_shape), rows.shape[1:])
        else:
            rows = zeros((len(self), *row_shape), self.element_dtype)
        return PackedList(self.element_dtype, self.element_shape, self.max_length, rows, written)

    def is_static(self) -> bool:
        return all(map(is_static, self.items))


@dataclass(frozen=True, slots=True, eq=False)
class PackedList(TensorList):
    rows: Tensor  # zeros where an item was never set
    written: Tensor = None  # which items were set; None if all were

    def __len__(self) -> int:
        return len(self.rows)

    def get(self, index: Tensor, shape: PartialShape) -> Any:
        return take(self.rows if self.written is None else self.stack(shape), index)

    def set(self, index: Tensor, item: Any) -> TensorList:
        if self.is_static() and is_static(index):
            return self.unpacked().set(index, item)
        if item.shape != self.row_shape():
            raise UntraceableError("the items of a TensorList differ in shape")
        written = None if self.written is None else put(self.written, index, np.True_)
        return replace(self, rows=put(self.rows, index, item), written=written)

    def stack(self, shape: PartialShape) -> Tensor:
        shape = self.narrowed(shape)
        if not shapes.is_known(shape):
            any_written = len(self) > 0 if self.written is None else np.any(self.written)
            require(any_written, lambda: _SHAPE_UNKNOWN.format(shapes.describe(shape)))
        _merged(shape, self.row_shape())
        return self.rows

    def row_shape(self) -> PartialShape:
        return tuple(self.rows.shape[1:])

    def unpacked(self) -> ItemList:
        written = self.written
        items = (self.rows[at, ...] if written is None or written[at] else None for at in range(len(self)))
        return ItemList.of(items, self.element_dtype, self.element_shape, self.max_length)

    def packed(self, row_shape: Sequence[int]) -> PackedList:
        _merged(tuple(row_shape), self.row_shape())
        return self

    def is_static(self) -> bool:
        return is_static(self.rows) and is_static(self.written)


_SHAPE_UNKNOWN = "no item of the list is set, and their shape is known only as {}"


def _merged(a: PartialShape, b: PartialShape) -> PartialShape:
    if not shapes.compatible(a, b):
        raise InvalidArgumentError(
            f"a list's items cannot be both {shapes.describe(a)} and {shapes.describe(b)}"
        )
    return shapes.merge(a, b)


def as_list(value: Any, element_dtype: DType | None = None) -> TensorList:
    """Return a variant input as a list, having seen that it is one, and of the type that the op expects."""
    if not isinstance(value, TensorList):
        raise InvalidArgumentError(f"expected a TensorList, but got {dtypes.describe(value)}")
    if element_dtype is not None and value.element_dtype != element_dtype:
        held, expected = dtypes.name_of(value.element_dtype), dtypes.name_of(element_dtype)
        raise InvalidArgumentError(f"the list holds {held}, not {expected}")
    return value
