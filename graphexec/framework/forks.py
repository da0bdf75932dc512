"""What a forked child must renew. It has only the thread that forked, so no other will ever let go."""

from __future__ import annotations

import os
import weakref
from typing import Any, TypeVar

T = TypeVar("T")

_renewed: weakref.WeakSet[Any] = weakref.WeakSet()


def renewed_after_fork(thing: T) -> T:
    """Return a lock, which a child will find free, or anything else that has a lock's `_at_fork_reinit`."""
    _renewed.add(thing)
    return thing


def _renew() -> None:
    for thing in list(_renewed):
        thing._at_fork_reinit()


os.register_at_fork(after_in_child=_renew)
