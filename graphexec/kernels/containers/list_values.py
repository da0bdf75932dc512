"""The value of a TensorList. It is immutable, as a tensor is.

A list comes in three forms. `ItemList` shares structure with its earlier versions, so a write is O(1).
`PackedList` is one array: the form of a list made from a tensor, and the one that compiled loops carry.
`GrowingList` is one with rows to spare, for a compiled loop that changes its length.
"""

from __future__ import annotations

import operator
import reprlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice, pairwise, repeat
from typing import Any

import numpy as np
from pyrsistent import pvector
from pyrsistent.typing import PVector

from graphexec.arrays.indexing import scattered
from graphexec.arrays.primitives import (
    Composite,
    Tensor,
    UntraceableError,
    check_indices,
    full,
    is_static,
    pad,
    part,
    require,
    room,
    static,
    take,
    tensor_of,
)
from graphexec.errors import InvalidArgumentError
from graphexec.graph import dtypes, shapes
from graphexec.graph.dtypes import DType
from graphexec.graph.shapes import PartialShape
from graphexec.kernels.rules import check_min_rank, vector
from graphexec.kernels.variants import Variant, add, blank, shape_of, stacked, zeros_like
from graphexec.limits import check_size


@dataclass(frozen=True, slots=True, eq=False)
class TensorList(Composite, Variant):
    """An item that was never set reads as zeros, if its shape can be told."""

    element_dtype: DType
    element_shape: PartialShape
    max_length: int  # -1 for no limit

    def __len__(self) -> int:
        return self.count()

    @abstractmethod
    def count(self) -> int:
        """Return its length. Unlike `len`, this may be symbolic."""

    @abstractmethod
    def has(self, index: Tensor) -> Tensor:
        """Say whether an item was set."""

    @abstractmethod
    def is_full(self) -> Tensor:
        """Say whether every item was set."""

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
        return merged(self.element_shape, shape)

    def plus(self, other: Any) -> TensorList:
        dtype = self.element_dtype
        shape = as_list(other, dtype).narrowed(self.element_shape)
        if len(self) != len(other):
            raise InvalidArgumentError(f"a list of {len(self)} items cannot be added to one of {len(other)}")
        pairs = zip(self.unpacked(), other.unpacked(), strict=True)
        return ItemList.of(
            (b if a is None else a if b is None else add(a, b, dtype) for a, b in pairs), dtype, shape
        )

    def zeros_like(self) -> TensorList:
        items = (None if item is None else zeros_like(item, self.element_dtype) for item in self.unpacked())
        return ItemList.of(items, self.element_dtype, self.element_shape)

    def length_tensor(self) -> Tensor:
        return tensor_of(self.count(), np.dtype(np.int32))

    def growing(self, row_shape: Sequence[int], rows: int | None = None) -> GrowingList:
        """Return it with spare rows, by default as many as the compiler sees fit."""
        packed = self.packed(row_shape)
        spare = (0, (room(self.count()) if rows is None else rows) - self.count())
        roomy = replace(
            packed,
            rows=pad(packed.rows, [spare, *[(0, 0)] * len(row_shape)]),
            written=pad(packed.mask(), [spare]),
        )
        return GrowingList(
            self.element_dtype, self.element_shape, self.max_length, roomy, self.length_tensor()
        )

    def flatten(self, peers: Sequence[Any]) -> list[Tensor]:
        every = (self, *peers)
        own, *others = ((each.element_dtype, each.element_shape, each.max_length) for each in every)
        known: list[Any] = [shape for each in every if shapes.is_known(shape := each.row_shape())]
        if any(other != own for other in others) or not known:
            raise UntraceableError("TensorLists differ in kind, or the shape of their items is unknown")
        rooms = [each.roomy.count() for each in every if isinstance(each, GrowingList)]
        counts = [each.count() for each in every if not isinstance(each, GrowingList)]
        if rooms or len(set(counts)) > 1:  # Unlike `!=`, a set holds compiled code to no answer.
            grown = self.growing(known[0], max(rooms + counts) if rooms else max(map(room, counts)))
            return [grown.roomy.rows, grown.roomy.written, grown.used]
        packed = self.packed(known[0])
        return [packed.rows, packed.mask()]

    def unflatten(self, tensors: Sequence[Tensor]) -> Any:
        rows, written, *used = tensors
        packed = PackedList(self.element_dtype, self.element_shape, self.max_length, rows, written)
        if used:
            grown = GrowingList(self.element_dtype, self.element_shape, self.max_length, packed, *used)
            return self.unflatten(grown.packed(rows.shape[1:]).flatten([])) if grown.is_static() else grown
        if not packed.is_static():
            return packed
        if np.count_nonzero(written) < len(written):
            return packed.unpacked()
        return PackedList(self.element_dtype, self.element_shape, self.max_length, rows)


@dataclass(frozen=True, slots=True, eq=False)
class ItemList(TensorList):
    slots: PVector[Any]  # None where an item was never set. Those at the end may be missing.
    length: int  # Dropping the last slot would copy the rest, so a pop only empties it.

    @classmethod
    def of(cls, items: Iterable[Any], dtype: DType, shape: PartialShape, max_length: int = -1) -> ItemList:
        slots = pvector(items)
        return cls(dtype, shape, max_length, slots, len(slots))

    def with_items(self, items: Iterable[Any]) -> ItemList:
        return ItemList.of(items, self.element_dtype, self.element_shape, self.max_length)

    def _with_slots(self, slots: PVector[Any], length: int) -> ItemList:
        return ItemList(self.element_dtype, self.element_shape, self.max_length, slots, length)

    def count(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        # `islice` would turn the refusal of a symbolic size into a ValueError.
        return islice(chain(self.slots, repeat(None)), operator.index(self.length))

    def _holding(self, position: int, item: Any, length: int) -> ItemList:
        gap = position - len(self.slots)
        return self._with_slots(
            (self.slots.extend([None] * gap) if gap > 0 else self.slots).set(position, item), length
        )

    def is_blank(self) -> bool:
        return all(item is None for item in self.slots)

    def resized(self, length: int) -> ItemList:
        check_size([length], dtypes.STRING)
        if length < self.length:
            return self.with_items(islice(self, operator.index(length)))
        return self._with_slots(self.slots, length)

    def pushed(self, item: Any) -> ItemList:
        return self._holding(self.length, item, self.length + 1)

    def popped(self) -> ItemList:
        return self._holding(self.length - 1, None, self.length - 1)

    def item(self, position: int) -> Any:
        """Return an item, or None if it was never set."""
        return self.slots[at] if (at := self._position(position)) < len(self.slots) else None

    def has(self, index: Tensor) -> Tensor:
        if not is_static(index):
            return take(self._written(), index)
        return np.bool_(self.item(index) is not None)

    def is_full(self) -> Tensor:
        return self._written().all()

    def _written(self) -> Tensor:
        held = np.array(
            [item is not None for item in (self.slots if len(self.slots) <= self.length else self)], bool
        )
        return pad(held, [(0, self.length - len(held))])

    def get(self, index: Tensor, shape: PartialShape) -> Any:
        if not is_static(index):
            return self.packed(self.blank_shape(shape)).get(index, shape)
        item = self.item(index)
        return blank(self.blank_shape(shape), self.element_dtype) if item is None else item

    def set(self, index: Tensor, item: Any) -> TensorList:
        if not is_static(index):
            return self.packed(item.shape).set(index, item)
        return self._holding(self._position(index), item, self.length)

    def _position(self, index: Tensor) -> int:
        if not 0 <= (position := int(index)) < self.length:
            raise InvalidArgumentError(f"there is no item {position} in a list of {self.length}")
        return position

    def stack(self, shape: PartialShape) -> Tensor:
        return self._rows(self.blank_shape(shape))

    def _rows(self, row_shape: Sequence[int]) -> Tensor:
        items = [item for item in self.slots if item is not None]
        if not items:
            return blank((self.length, *row_shape), self.element_dtype)
        if len(items) < self.length:
            filler = blank(row_shape, self.element_dtype)
            items = [filler if item is None else item for item in self]
        rows = stacked(items, self.element_dtype)
        merged(tuple(row_shape), rows.shape[1:])
        return rows

    def blank_shape(self, shape: PartialShape) -> tuple[int, ...]:
        """Return the shape of an item that was never set, asking the others if need be."""
        shape = self.narrowed(shape)
        for item in () if shapes.is_known(shape) else self.slots:
            shape = shape if item is None else merged(shape, shape_of(item))
        if not shapes.is_known(shape):
            raise InvalidArgumentError(_SHAPE_UNKNOWN.format(shapes.describe(shape)))
        return shape  # type: ignore[return-value]

    def row_shape(self) -> PartialShape:
        return next((shape_of(item) for item in self.slots if item is not None), self.element_shape)

    def unpacked(self) -> ItemList:
        return self

    def packed(self, row_shape: Sequence[int]) -> PackedList:
        if dtypes.is_opaque(self.element_dtype):
            raise UntraceableError("a TensorList holds Python objects")
        try:
            rows = self._rows(row_shape)
        except InvalidArgumentError:
            raise UntraceableError("the items of a TensorList differ in shape") from None
        return PackedList(self.element_dtype, self.element_shape, self.max_length, rows, self._written())

    def is_static(self) -> bool:
        return all(map(is_static, self.slots))


@dataclass(frozen=True, slots=True, eq=False)
class PackedList(TensorList):
    rows: Tensor  # zeros where an item was never set
    written: Tensor = None  # which items were set; None if all were

    def count(self) -> int:
        return self.rows.shape[0]  # type: ignore[no-any-return]

    def mask(self) -> Tensor:
        return full([self.count()], np.True_) if self.written is None else self.written

    def has(self, index: Tensor) -> Tensor:
        if self.written is not None:
            return take(self.written, index)
        check_indices(index, self.count())
        return np.True_

    def is_full(self) -> Tensor:
        return np.True_ if self.written is None else np.all(self.written)

    def get(self, index: Tensor, shape: PartialShape) -> Any:
        return take(self.rows if self.written is None else self.stack(shape), index)

    def set(self, index: Tensor, item: Any) -> TensorList:
        if self.is_static() and is_static(index):
            return self.unpacked().set(index, item)
        if item.shape != self.row_shape():
            raise UntraceableError("the items of a TensorList differ in shape")
        written = None if self.written is None else scattered(self.written, index, np.True_)
        return replace(self, rows=scattered(self.rows, index, item), written=written)

    def stack(self, shape: PartialShape) -> Tensor:
        shape = self.narrowed(shape)
        if not shapes.is_known(shape):
            any_written = self.count() > 0 if self.written is None else np.any(self.written)
            require(any_written, lambda: _SHAPE_UNKNOWN.format(shapes.describe(shape)))
        merged(shape, self.row_shape())
        return self.rows

    def row_shape(self) -> PartialShape:
        return tuple(self.rows.shape[1:])

    def unpacked(self) -> ItemList:
        written = self.written
        items = (self.rows[at, ...] if written is None or written[at] else None for at in range(len(self)))
        return ItemList.of(items, self.element_dtype, self.element_shape, self.max_length)

    def packed(self, row_shape: Sequence[int]) -> PackedList:
        merged(tuple(row_shape), self.row_shape())
        return self

    def is_static(self) -> bool:
        return is_static(self.rows) and is_static(self.written)


@dataclass(frozen=True, slots=True, eq=False)
class GrowingList(TensorList):
    """Only tracers make one. If it outgrows its rows, a guard fails, and NumPy takes over."""

    roomy: PackedList
    used: Tensor

    def count(self) -> int:
        return static(self.used)  # type: ignore[no-any-return]

    def length_tensor(self) -> Tensor:
        return self.used

    def _checked(self, index: Tensor) -> Tensor:
        require(index < self.used, lambda: f"there is no item {index} in a list of {self.used}")
        return index

    def has(self, index: Tensor) -> Tensor:
        return self.roomy.has(self._checked(index))

    def is_full(self) -> Tensor:
        return self.packed(self.roomy.rows.shape[1:]).is_full()

    def get(self, index: Tensor, shape: PartialShape) -> Any:
        return self.roomy.get(self._checked(index), shape)

    def set(self, index: Tensor, item: Any) -> TensorList:
        return self.extended_to(self._checked(index), item)

    def extended_to(self, index: Tensor, item: Any) -> GrowingList:
        roomy = self.roomy.set(index, item).packed(item.shape)
        return replace(self, roomy=roomy, used=np.maximum(self.used, index + 1))

    def stack(self, shape: PartialShape) -> Tensor:
        return self.packed(self.roomy.rows.shape[1:]).stack(shape)

    def unpacked(self) -> ItemList:
        return self.packed(self.roomy.rows.shape[1:]).unpacked()

    def packed(self, row_shape: Sequence[int]) -> PackedList:
        roomy, used = self.roomy.packed(row_shape), (slice(self.count()),)
        return replace(roomy, rows=part(roomy.rows, used), written=part(roomy.written, used))

    def growing(self, row_shape: Sequence[int], rows: int | None = None) -> GrowingList:
        return self if rows is None else replace(self, roomy=self.roomy.growing(row_shape, rows).roomy)

    def row_shape(self) -> PartialShape:
        return self.roomy.row_shape()

    def is_static(self) -> bool:
        return self.roomy.is_static() and is_static(self.used)


_SHAPE_UNKNOWN = "no item of the list is set, and their shape is known only as {}"


def merged(a: PartialShape, b: PartialShape) -> PartialShape:
    if b is None or a == b:
        return a
    if not shapes.compatible(a, b):
        raise InvalidArgumentError(
            f"a list's items cannot be both {shapes.describe(a)} and {shapes.describe(b)}"
        )
    return shapes.merge(a, b)


def as_list(value: Any, element_dtype: DType | None = None) -> TensorList:
    """Return a variant input as a list, having seen that it is one, and of the type that the op expects."""
    if not isinstance(value, TensorList):
        raise InvalidArgumentError(f"expected a scalar TensorList, but got {dtypes.describe(value)}")
    if element_dtype is not None and value.element_dtype != element_dtype:
        held, expected = dtypes.name_of(value.element_dtype), dtypes.name_of(element_dtype)
        raise InvalidArgumentError(f"the list holds {held}, not {expected}")
    return value


def list_of_rows(rows: Tensor, dtype: DType, shape: PartialShape) -> TensorList:
    check_min_rank(rows, 1, "the tensor")
    merged(shape, rows.shape[1:])
    return ItemList.of(rows, dtype, shape) if dtypes.is_opaque(dtype) else PackedList(dtype, shape, -1, rows)


def split_rows(tensor: Tensor, lengths: Tensor) -> list[Tensor]:
    check_min_rank(tensor, 1, "the tensor")
    sizes = vector(lengths, "the lengths")
    if min(sizes, default=0) < 0 or sum(sizes) != len(tensor):
        raise InvalidArgumentError(f"the lengths {reprlib.repr(sizes)} do not divide up {len(tensor)} rows")
    return [tensor[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
