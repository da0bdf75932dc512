"""Errors for code that a composed function cannot run as Python would, each with the user's line."""

from __future__ import annotations

import linecache
import sys
from functools import lru_cache
from types import FrameType
from typing import Any

from graphexec.errors import InvalidArgumentError
from graphexec.runtime.runnable import call_recorder

_NOT_THE_USERS = {"graphexec", "numpy", *sys.stdlib_module_names}


class TraceError(InvalidArgumentError, TypeError):
    """A `gx.function` did something that would not mean what it does in plain Python."""


@lru_cache(1024)
def is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package not in _NOT_THE_USERS and not package.startswith("namedtuple_")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def is_users_frame(frame: FrameType) -> bool:
    return is_users(frame.f_globals.get("__name__"))


def is_library(module: str | None, frame: FrameType) -> bool:
    return is_library_of(module, frame.f_globals.get("__name__", ""))


def is_library_of(module: str | None, user: str) -> bool:
    """Say whether a module is Python's own or an installed one, and not of the same package as another."""
    if not is_users(module):
        return True
    package = (module or "").partition(".")[0]
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""  # A namespace package has none.
    return package != user.partition(".")[0] and "-packages" in path


def users_frame() -> FrameType:
    """Return the innermost frame of the running body's own code, or else of any that is not ours."""
    frames: list[FrameType] = []
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_code.co_name != "run_body" or not frames):
        frames += [frame] * is_users_frame(frame)
        frame = frame.f_back
    if frame.f_back is None:
        return (*frames, frame)[0]
    return next(each for each in frames if not is_library(each.f_globals.get("__name__"), frames[-1]))


def quoted(path: str, line: int) -> str:
    return f"  at {path}:{line}: {linecache.getline(path, line).strip()}".rstrip(": ")


def mistake(problem: str, fix: str = "", place: str = "") -> TraceError:
    """Return an error to raise. A body that is running ends with it, even if that body catches it."""
    if not place:
        place = quoted((frame := users_frame()).f_code.co_filename, frame.f_lineno)
    error = TraceError("\n".join(filter(None, [problem, place, fix])))
    if (recorder := call_recorder.get()) is not None:
        recorder.first_mistake = recorder.first_mistake or error
    return error


def not_awaited(coroutine: Any) -> TraceError:
    return mistake(
        f"{coroutine.__qualname__} is an `async def`, which nothing here awaits.",
        "Put @gx.op on it, or call it through gx.op(...), and it will be awaited for you.",
    )
