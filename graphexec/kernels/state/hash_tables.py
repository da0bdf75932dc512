"""Lookup tables. Each keeps its values in one array, and a dict from a key to its row there."""

from __future__ import annotations

import itertools
import math
import threading
from typing import Any

import numpy as np

from graphexec.arrays.cell import Cell, read
from graphexec.arrays.primitives import Shape, Tensor, UntraceableError, is_tracing, take, zeros
from graphexec.errors import AbortedError, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from graphexec.framework.initializers import table_advice
from graphexec.framework.resources import Resource
from graphexec.graph import dtypes
from graphexec.graph.dtypes import DType, describe
from graphexec.kernels.state.key_index import MISSING, KeyIndex
from graphexec.limits import check_size
from graphexec.system.forks import renewed_after_fork

LARGE_BATCH = 512  # From here on a KeyIndex is faster than the dict.


class Table(Resource):
    """A map from keys to values, safe across threads. It shares no memory with what it takes or gives."""

    key_shape: Shape = ()
    uses_first_default = True  # Most of TensorFlow's tables take one for each key, and use only the first.

    def __init__(self, name: str, key_dtype: DType, value_dtype: DType, value_shape: Shape = ()) -> None:
        if key_dtype.kind not in "iO" or dtypes.is_opaque(key_dtype) or dtypes.is_opaque(value_dtype):
            raise UnimplementedError(f"there is no table from {_types(key_dtype, value_dtype)}")
        self.name, self.key_dtype, self.value_dtype = name, key_dtype, value_dtype
        self.value_shape = value_shape
        self._lock = renewed_after_fork(threading.RLock())
        self._rows: dict[Any, int] = {}
        self._values = zeros((0, *value_shape), value_dtype)
        # Setting one of these drops the machine code that relied on it.
        self._existence, self._contents = Cell(), Cell()
        self._index: KeyIndex | None = None
        self._asked = 0  # how many keys large batches have looked up since the last change

    def __str__(self) -> str:
        return f"{self.size():,} entries, {_types(self.key_dtype, self.value_dtype)}"

    def close(self) -> None:
        self._existence.set(None)
        self._contents.set(None)

    def found(self) -> None:
        """If the kernel that found it is being compiled, closing it will drop the code."""
        read(self._existence)

    def _watch(self) -> None:
        """Let the code that is being compiled, if any, take the table's contents for constants."""
        if self._contents.volatile and is_tracing():
            raise UntraceableError("the table keeps changing")
        read(self._contents)

    def size(self) -> int:
        self._watch()
        with self._lock:
            return len(self._rows)

    def memory_used(self) -> int:
        return int(self._values.nbytes + len(self._rows) * self.key_dtype.itemsize)

    def find(self, keys: Tensor, default: Tensor) -> Tensor:
        """Return each key's value. `default` is one value, or one for each key."""
        self.check_types(keys.dtype, default.dtype)
        shape = self._batch_shape(keys) + self.value_shape
        if default.shape not in (self.value_shape, shape):
            raise InvalidArgumentError(
                f"the default must have shape {list(self.value_shape)} or {list(shape)}, "
                f"but is {describe(default)}"
            )
        if self.value_shape:
            check_size(shape, self.value_dtype)
        if is_tracing():
            return self._find_compiled(keys, default)
        with self._lock:
            rows = self._rows_of(keys)
            values = self._values if len(self._values) else zeros((1, *self.value_shape), self.value_dtype)
            found = values.take(rows, 0)  # MISSING takes the last row, until it is overwritten.
        missing = rows < 0
        if default.shape != self.value_shape:
            each = default.reshape(found.shape)
            default = each[:1] if self.uses_first_default else each[missing]
        found[missing] = default
        return found.reshape(shape)

    def _find_compiled(self, keys: Tensor, default: Tensor) -> Tensor:
        if self.key_shape or default.shape != self.value_shape:
            raise UntraceableError("it has keys that are vectors, or a default for each key")
        self._watch()
        with self._lock:
            index = self._index = self._index or KeyIndex(self._rows, self.key_dtype)
            values = np.concatenate([zeros((1, *self.value_shape), self.value_dtype), self._values])
        rows = index.rows_of(keys.reshape(keys.size)).reshape(keys.shape)
        is_missing = (rows == MISSING).reshape(keys.shape + (1,) * len(self.value_shape))
        return np.where(is_missing, default, take(values, rows - MISSING))

    def export_values(self) -> tuple[Tensor, Tensor]:
        """Return the keys and the values, as a checkpoint holds them."""
        with self._lock:
            return np.array(list(self._rows), self.key_dtype), self._values[list(self._rows.values())]

    def import_values(self, keys: Tensor, values: Tensor) -> None:
        """Take on the contents that `export_values` gave."""
        raise UnimplementedError(f"the table {self.name!r} cannot be imported into")

    def insert(self, keys: Tensor, values: Tensor) -> None:
        raise UnimplementedError(f"the table {self.name!r} is static, so nothing can be inserted")

    def remove(self, keys: Tensor) -> None:
        raise UnimplementedError(f"the table {self.name!r} is static, so nothing can be removed")

    def check_types(self, key_dtype: DType, value_dtype: DType) -> None:
        if (key_dtype, value_dtype) != (self.key_dtype, self.value_dtype):
            raise InvalidArgumentError(
                f"the table {self.name!r} maps {_types(self.key_dtype, self.value_dtype)}, "
                f"not {_types(key_dtype, value_dtype)}"
            )

    def _batch_shape(self, keys: Tensor) -> Shape:
        return keys.shape  # type: ignore[no-any-return]

    def _listed(self, keys: Tensor) -> list[Any]:
        """Return the keys as the dict holds them."""
        if self.key_shape:
            return list(map(tuple, keys.reshape(-1, *self.key_shape).tolist()))
        return keys.ravel().tolist()  # type: ignore[no-any-return]

    def _checked(self, keys: Tensor, values: Tensor) -> Tensor:
        """Return the values with a row for each key."""
        self.check_types(keys.dtype, values.dtype)
        if values.shape != (shape := self._batch_shape(keys) + self.value_shape):
            raise InvalidArgumentError(
                f"the values must have shape {list(shape)}, but are {describe(values)}"
            )
        return values.reshape(keys.size // math.prod(self.key_shape), *self.value_shape)

    def _rows_of(self, keys: Tensor) -> Tensor:
        if keys.size >= LARGE_BATCH and keys.dtype.kind == "i" and not self.key_shape:
            # An index costs as much as looking up every key, so a table that keeps changing makes none.
            self._asked += keys.size
            if self._index is None and self._asked >= len(self._rows):
                self._index = KeyIndex(self._rows, self.key_dtype)
            if self._index is not None:
                return self._index.rows_of(keys.reshape(-1))
        return self._rows_of_listed(self._listed(keys))

    def _rows_of_listed(self, keys: list[Any]) -> Tensor:
        return np.fromiter(map(self._rows.get, keys, itertools.repeat(MISSING)), np.intp, len(keys))

    def _keys_changed(self) -> None:
        self._index, self._asked = None, 0
        self._contents.set(None)


class StaticTable(Table):
    """A table that is filled once."""

    is_initialized = False

    def initialize(self, keys: Tensor, values: Tensor) -> None:
        """Fill the table. Doing so again with as many entries changes nothing, as in TensorFlow."""
        values, listed = self._checked(keys, values), self._listed(keys)
        if not listed:
            raise InvalidArgumentError(f"the table {self.name!r} cannot be initialized with no entries")
        with self._lock:
            if not self.is_initialized:
                self._rows, self._values = self._consistent(listed, values), values.copy()
                self.is_initialized = True
                self._keys_changed()
            elif len(listed) != len(self._rows):
                raise FailedPreconditionError(
                    f"the table {self.name!r} was already initialized with different data"
                )

    import_values = initialize

    def find(self, keys: Tensor, default: Tensor) -> Tensor:
        if not self.is_initialized:
            self.check_types(keys.dtype, default.dtype)
            raise FailedPreconditionError(self._uninitialized())
        return super().find(keys, default)

    def export_values(self) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            raise AbortedError(self._uninitialized())
        return super().export_values()

    def _consistent(self, keys: list[Any], values: Tensor) -> dict[Any, int]:
        rows = dict(zip(keys, itertools.count()))
        if len(rows) < len(keys):
            kept = np.array([rows[key] for key in keys])
            for row in np.flatnonzero((values[kept] != values) & (kept != np.arange(len(keys))))[:1]:
                raise FailedPreconditionError(
                    f"the table {self.name!r} is given both {values.item(row)!r} "
                    f"and {values.item(kept[row])!r} for the key {keys[row]!r}"
                )
        return rows

    def _uninitialized(self) -> str:
        return f"the table {self.name!r} is not initialized: {table_advice(self.name)}"


class MutableTable(Table):
    """A table that can change. Its rows stay in use, or wait in `_free` to be used again."""

    uses_first_default = False

    def __init__(self, name: str, key_dtype: DType, value_dtype: DType, value_shape: Shape = ()) -> None:
        super().__init__(name, key_dtype, value_dtype, value_shape)
        self._free: list[int] = []

    def insert(self, keys: Tensor, values: Tensor) -> None:
        """Set the keys' values. Where a key comes twice, the later value stays."""
        values = self._checked(keys, values)
        keys = keys.reshape(-1, *self.key_shape)
        with self._lock:
            self._make_room(len(keys))
            rows = self._rows_of(keys)
            if np.count_nonzero(missing := rows < 0):
                absent = self._listed(keys[missing])
                new = list(dict.fromkeys(absent))
                self._rows.update(zip(new, self._claim(new), strict=True))
                self._keys_changed()
                rows[missing] = self._rows_of_listed(absent)
            self._values[rows] = values
            self._contents.set(None)

    def remove(self, keys: Tensor) -> None:
        self.check_types(keys.dtype, self.value_dtype)
        self._batch_shape(keys)
        keys = keys.reshape(-1, *self.key_shape)
        with self._lock:
            if present := dict.fromkeys(self._listed(keys[self._rows_of(keys) != MISSING])):
                self._release(list(map(self._rows.pop, present)))
                self._keys_changed()

    def import_values(self, keys: Tensor, values: Tensor) -> None:
        values = self._checked(keys, values).copy()
        # From the buffer, each integer is made just as the dict takes it, which is kinder to the cache.
        rows = dict(zip(keys.ravel().data if keys.dtype.kind == "i" else keys.flat, itertools.count()))
        with self._lock:
            self._rows, self._values, self._free = rows, values, []
            self._keys_changed()

    def _make_room(self, count: int) -> None:
        if count > len(self._free):
            size = len(self._values)
            grown = zeros((size + max(count, size // 2), *self.value_shape), self.value_dtype)
            grown[:size] = self._values
            self._values = grown
            self._free += range(size, len(grown))

    def _claim(self, keys: list[Any]) -> list[int]:
        rows, self._free[-len(keys) :] = self._free[-len(keys) :], []
        return rows

    def _release(self, rows: list[int]) -> None:
        self._free += rows


def _types(key_dtype: DType, value_dtype: DType) -> str:
    return f"{dtypes.name_of(key_dtype)} to {dtypes.name_of(value_dtype)}"
