"""Errors made while tracing, each with the user's line and a way to mend it."""

from __future__ import annotations

import linecache
import sys
from types import FrameType

from graphexec.errors import InvalidArgumentError

_NOT_THE_USERS = ("graphexec", "numpy", "contextlib")


class TraceError(InvalidArgumentError, TypeError):
    """A `gx.function` did something that cannot become part of a graph."""


def users_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    return frame


def mistake(problem: str, fix: str = "") -> TraceError:
    frame = users_frame()
    path, line = frame.f_code.co_filename, frame.f_lineno
    place = f"  at {path}:{line}: {linecache.getline(path, line).strip()}".rstrip(": ")
    return TraceError("\n".join(filter(None, [problem, place, fix])))
