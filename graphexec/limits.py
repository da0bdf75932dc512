"""The cap on the size of any one array.

Whatever makes an array that can be far larger than its inputs calls `check_size` first.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError, ResourceExhaustedError


def _memory_available() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # No cgroup, or one whose limit reads "max".
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return physical


DEFAULT_MEMORY_LIMIT = _memory_available() // 2
memory_limit: ContextVar[int] = ContextVar("memory_limit", default=DEFAULT_MEMORY_LIMIT)


def check_size(shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    """Refuse an array with a negative dimension, or one larger than the memory limit."""
    if min(shape, default=0) < 0:
        raise InvalidArgumentError(f"the shape {list(map(int, shape))} has a negative dimension")
    size = math.prod(map(int, shape)) * dtype.itemsize
    if size > memory_limit.get():
        raise ResourceExhaustedError(
            f"an array of shape {list(map(int, shape))} needs {size:,} bytes, "
            f"and memory_limit is {memory_limit.get():,}"
        )


@contextmanager
def limit_memory(limit: int) -> Iterator[None]:
    token = memory_limit.set(limit)
    try:
        yield
    finally:
        memory_limit.reset(token)
