"""Memory for weights, which are read from end to end on every call."""

from __future__ import annotations

import mmap
from contextlib import suppress

_ALIGNMENT = 64


class Pages(mmap.mmap):
    """Cuts aligned blocks from huge pages, if the system has them. Each is filled once and never changes."""

    def __new__(cls, size: int, count: int) -> Pages:
        """Make room for `count` blocks of this size in all."""
        return super().__new__(cls, -1, size + count * _ALIGNMENT, mmap.MAP_PRIVATE)

    def __init__(self, size: int, count: int) -> None:
        self._used = 0
        with suppress(AttributeError, OSError):
            self.madvise(mmap.MADV_HUGEPAGE)

    def cut(self, size: int) -> memoryview:
        start, self._used = self._used, self._used + size + -size % _ALIGNMENT
        return memoryview(self)[start : start + size]
