"""The caps on nesting, and on the size of any one array.

Whatever makes an array that can be far larger than its inputs calls `check_size` first.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError, ResourceExhaustedError

# Planning and running take a few of Python's 1,000 frames for each level of loops, branches and calls.
MAX_NESTING = 64


def _cgroup_limits() -> Iterator[int]:
    """Yield the memory limit of our cgroup and of each above it, in either version of the interface."""
    groups = [Path("/")]
    with suppress(OSError):
        groups += [Path(line.split(":", 2)[2]) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for group in {above for own in groups for above in (own, *own.parents)}:
        for name in f"{group}/memory.max", f"/memory{group}/memory.limit_in_bytes":
            with suppress(OSError, ValueError):  # No such file, or one that reads "max".
                yield int(Path(f"/sys/fs/cgroup{name}").read_text())


def _memory_available() -> int:
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits()])


DEFAULT_MEMORY_LIMIT = _memory_available() // 2
memory_limit: ContextVar[int] = ContextVar("memory_limit", default=DEFAULT_MEMORY_LIMIT)


def check_size(shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    """Refuse an array with a negative dimension, or one larger than the memory limit."""
    size = dtype.itemsize
    for each in shape:
        if each < 0:
            raise InvalidArgumentError(f"the shape {list(map(int, shape))} has a negative dimension")
        size *= int(each) if isinstance(each, (np.generic, np.ndarray)) else each  # NumPy's would overflow.
    if size > memory_limit.get():
        raise ResourceExhaustedError(
            f"an array of shape {list(map(int, shape))} needs {size:,} bytes, "
            f"and memory_limit is {memory_limit.get():,}"
        )


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ResourceExhaustedError(f"loops, branches or calls nest more than {MAX_NESTING} deep")


@contextmanager
def limit_memory(limit: int) -> Iterator[None]:
    token = memory_limit.set(limit)
    try:
        yield
    finally:
        memory_limit.reset(token)
