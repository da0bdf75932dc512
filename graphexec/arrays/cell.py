"""A tensor that can be replaced, such as a variable's value, and that compiled code may depend on."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from graphexec.arrays.primitives import Tensor, primitive
from graphexec.system.forks import renewed_after_fork
from graphexec.system.pages import Pages


class Cell:
    """Compiled code treats a cell's value as a constant, so a weight is packed only once.

    Replacing the value invalidates that code. After a few invalidations the cell is `volatile`, and new code
    takes its value as an input instead.
    """

    def __init__(self, value: Any = None) -> None:
        self.value = value
        self._watchers: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._invalidations = 0
        self._lock = renewed_after_fork(threading.Lock())

    @property
    def volatile(self) -> bool:
        return self._invalidations >= 2

    def set(self, value: Any) -> None:
        """Replace the value, which the caller must own and never change: see `frozen`."""
        with self._lock:
            self.value = value
            self._invalidations += bool(self._watchers)
            while self._watchers:
                if on_change := self._watchers.pop()():
                    on_change()

    def is_watched_with(self, value: Any) -> bool:
        """Say whether compiled code has taken exactly these numbers for the cell's value."""
        if not (self._watchers and isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject):
            return False
        old = self.value
        is_alike = isinstance(old, np.ndarray | np.generic) and (old.dtype, old.shape) == (
            value.dtype,
            value.shape,
        )
        return is_alike and old.tobytes() == value.tobytes()

    def watch(self, on_change: Callable[[], None]) -> Any:
        """Return the value, and call the method `on_change` once, when it is next replaced."""
        with self._lock:
            others = [watcher for watcher in self._watchers if watcher() not in (None, on_change)]
            self._watchers = [*others, weakref.WeakMethod(on_change)]
            return self.value


@primitive
def read(cell: Cell) -> Tensor:
    """Return a cell's value. A traceable kernel reads state in no other way."""
    return cell.value


def frozen(value: Any) -> Any:
    """Return a read-only copy of an array, which a resource can keep. Other values are immutable."""
    if not isinstance(value, np.ndarray):
        return value
    owner: Any = value
    while isinstance(owner, np.ndarray):
        owner = owner.base
    is_weights = isinstance(owner, memoryview) and isinstance(owner.obj, Pages)
    if (is_weights or isinstance(owner, bytes)) and len(owner) == value.nbytes:
        return value.view()  # It can never change, so sessions share a checkpoint's weights.
    copy = value.copy()
    copy.setflags(write=False)
    return copy
