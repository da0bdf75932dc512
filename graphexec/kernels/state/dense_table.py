"""The dense table, whose checkpoint is its raw buckets. So it puts each key where TensorFlow would."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphexec.arrays.primitives import Shape, Tensor, is_tracing, zeros
from graphexec.errors import InvalidArgumentError
from graphexec.graph.dtypes import DType, describe
from graphexec.kernels.state.hash_tables import MutableTable
from graphexec.kernels.text.hashing import MASK, murmur
from graphexec.limits import check_size

_FEW_KEYS = 64  # which Python searches sooner than NumPy does


class DenseTable(MutableTable):
    """A value's row is its key's bucket. Two keys are set aside, to mark empty and emptied buckets."""

    uses_first_default = True

    def __init__(
        self,
        name: str,
        value_dtype: DType,
        value_shape: Shape,
        empty_key: Tensor,
        deleted_key: Tensor,
        buckets: int,
        max_load: float,
    ) -> None:
        super().__init__(name, empty_key.dtype, value_dtype, value_shape)
        if empty_key.ndim > 1 or empty_key.shape != deleted_key.shape or not empty_key.size:
            raise InvalidArgumentError(
                "the empty and deleted keys must be scalars, or vectors of one length, "
                f"but are {describe(empty_key)} and {describe(deleted_key)}"
            )
        if not 0 < max_load < 1:
            raise InvalidArgumentError(f"max_load_factor must lie between 0 and 1, but is {max_load}")
        self.key_shape, self._max_load = empty_key.shape, np.float32(max_load)
        [self._empty], [self._deleted] = self._listed(empty_key), self._listed(deleted_key)
        if self._empty == self._deleted:
            raise InvalidArgumentError(f"the empty and deleted keys are both {self._empty!r}")
        self._reserved = frozenset([self._empty, self._deleted])
        self._markers = np.array([self._empty, self._deleted], self.key_dtype).reshape(2, 1, -1)
        self._buckets: list[Any] = []
        self._allocate(buckets)

    def export_values(self) -> tuple[Tensor, Tensor]:
        with self._lock:
            keys, values = np.array(self._buckets, self.key_dtype), self._values.copy()
        return keys.reshape(len(keys), -1), values.reshape(len(keys), -1)

    def import_values(self, keys: Tensor, values: Tensor) -> None:
        self.check_types(keys.dtype, values.dtype)
        widths = math.prod(self.key_shape), math.prod(self.value_shape)
        if keys.shape[1:] != widths[:1] or values.shape != (len(keys), widths[1]):
            raise InvalidArgumentError(
                f"the buckets must be matrices of one height, {widths[0]} and {widths[1]} wide, "
                f"but are {describe(keys)} and {describe(values)}"
            )
        with self._lock:
            self._allocate(len(keys))
            self._buckets, self._values[:] = self._listed(keys), values.reshape(self._values.shape)
            for bucket in np.flatnonzero(~self._compared(keys).all(2).any(0)).tolist():
                self._adopt(bucket)

    def _adopt(self, bucket: int) -> None:
        """TensorFlow can leave a stale copy of a key behind the live one, which probing meets first."""
        key = self._buckets[bucket]
        if (other := self._rows.setdefault(key, bucket)) != bucket:
            self._rows[key] = next(each for each in self._probes(key) if each in (bucket, other))
            self._release([bucket + other - self._rows[key]])

    def _allocate(self, count: int) -> None:
        if count < 4 or count & (count - 1):
            raise InvalidArgumentError(f"the number of buckets must be a power of 2 from 4 up, not {count}")
        check_size((count, *self.key_shape), self.key_dtype)
        self._values = zeros((count, *self.value_shape), self.value_dtype)
        self._buckets = [self._empty] * count
        self._rows = {}
        self._keys_changed()

    def _batch_shape(self, keys: Tensor) -> Shape:
        shape = keys.shape
        batch = shape[: -len(self.key_shape) or None]
        is_one_axis = batch == shape[:1] or math.prod(batch) == math.prod(shape[:1])
        if shape != batch + self.key_shape or not is_one_axis:
            raise InvalidArgumentError(
                f"the keys must be a batch, each of shape {list(self.key_shape)}, but are {describe(keys)}"
            )
        if self._has_marker(keys):
            raise InvalidArgumentError(
                f"the table {self.name!r} keeps {self._empty!r} and {self._deleted!r} "
                "as its empty and deleted keys, so they cannot be used"
            )
        return tuple(batch)

    def _has_marker(self, keys: Tensor) -> bool:
        if keys.size <= _FEW_KEYS and not is_tracing():
            return not self._reserved.isdisjoint(self._listed(keys))
        return bool(np.count_nonzero(equal := self._compared(keys)) and equal.all(2).any())

    def _compared(self, keys: Tensor) -> Tensor:
        """Return [marker, key, part]: where the keys agree with the empty and the deleted key."""
        return keys.reshape(-1, self._markers.shape[2]) == self._markers

    def _make_room(self, count: int) -> None:
        buckets = len(self._buckets)
        while len(self._rows) + count > buckets * self._max_load:
            buckets *= 2
        if buckets > len(self._buckets):
            rows = sorted(self._rows.values())
            keys, values = [self._buckets[row] for row in rows], self._values[rows]
            self._allocate(buckets)
            self._rows = dict(zip(keys, self._claim(keys), strict=True))
            self._values[list(self._rows.values())] = values

    def _claim(self, keys: list[Any]) -> list[int]:
        rows, vacant = [], self._reserved
        for key in keys:
            rows.append(next(bucket for bucket in self._probes(key) if self._buckets[bucket] in vacant))
            self._buckets[rows[-1]] = key
        return rows

    def _release(self, rows: list[int]) -> None:
        for row in rows:
            self._buckets[row] = self._deleted

    def _probes(self, key: Any) -> Iterator[int]:
        """Yield every bucket once, in steps that grow by one."""
        bucket = _hash(key)
        for step in range(len(self._buckets)):
            yield (bucket := (bucket + step) % len(self._buckets))


def _hash(key: int | bytes | tuple[Any, ...]) -> int:
    if not isinstance(key, tuple):
        return murmur(key) if isinstance(key, bytes) else key & MASK
    if len(key) == 1:
        return _hash(key[0])
    combined = 0
    for part in key:
        combined ^= (_hash(part) + 0x9E3779B97F4A7800 + (combined << 10) + (combined >> 4)) & MASK
    return combined
