"""The large arrays that machine code reads. Each is held once, however many pieces of code read it."""

from __future__ import annotations

import weakref
import zlib
from typing import Any

import numpy as np

ALIGNMENT = 64

_derived: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()


def shared(array: Any) -> Any:
    """Return an array as a contiguous, read-only one. A model's own weights are that already.

    Code for each shape, and for each session, derives the same arrays from those. Equal ones share a copy.
    """
    if array.flags.c_contiguous and array.flags.aligned and not array.flags.writeable:
        return array
    copy = aligned_bytes(array.nbytes)
    copy.view(array.dtype).reshape(array.shape)[...] = array
    twin = _aligned(_derived.setdefault((array.nbytes, zlib.crc32(copy)), copy.base))
    kept = twin if twin.base is copy.base or np.array_equal(twin, copy) else copy
    kept.flags.writeable = False
    return kept.view(array.dtype).reshape(array.shape)


def aligned_bytes(size: int) -> Any:
    return _aligned(np.empty(size + ALIGNMENT, np.uint8))


def _aligned(block: Any) -> Any:
    return block[-block.ctypes.data % ALIGNMENT :][: len(block) - ALIGNMENT]
