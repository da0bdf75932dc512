"""What the recorders need to know of a `gx.function` that a body calls."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeGuard

from graphexec.runtime.runnable import Runnable


class Wrapper(Runnable):
    """A runnable whose body is a Python function."""

    run_id: str | None = None

    def __init__(self, python: Callable[..., Any], is_static: bool) -> None:
        self.python, self.is_static = python, is_static

    @abstractmethod
    def _rewrap(self, python: Callable[..., Any]) -> Wrapper:
        """Return one with the same options, around another function."""


def is_wrapper(value: Any) -> TypeGuard[Wrapper]:
    return issubclass(type(value), Wrapper)  # A stand-in refuses `isinstance`.


def is_direct(value: Any) -> TypeGuard[Wrapper]:
    """Say whether it is a `gx.function` whose body runs at every call."""
    return is_wrapper(value) and not value.is_static


def can_inline(value: Any) -> TypeGuard[Wrapper]:
    """One with a time-out or a journal needs a step of its own."""
    return is_wrapper(value) and value.timeout is None and value.run_id is None


def unwrapped(value: Any) -> Any:
    return value.python if is_wrapper(value) else value
