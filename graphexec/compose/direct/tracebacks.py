"""An error's traceback shows the user's lines: those that made each call on the way, and then the op's."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType, TracebackType

from graphexec.compose import bytecode
from graphexec.compose.mistakes import is_users_frame, package_of, quoted
from graphexec.compose.recording import Site


def add_call_site(error: BaseException, site: Site) -> None:
    """Put the frames that made a call, which have long returned, above those that ran it."""
    error.__traceback__ = _chain(site, error.__traceback__)


def hide_our_frames(error: BaseException) -> None:
    frames, traceback = [], error.__traceback__
    while traceback is not None:
        if not _is_machinery(traceback.tb_frame):
            frames.append((traceback.tb_frame, traceback.tb_lasti))
        traceback = traceback.tb_next
    error.__traceback__ = _chain(reversed(frames), None)


def _is_machinery(frame: FrameType) -> bool:
    is_generated = frame.f_code.co_filename.startswith("<graphexec ")
    return is_generated or package_of(frame) in ("graphexec", "concurrent")


def _chain(
    innermost_first: Iterable[tuple[FrameType, int]], rest: TracebackType | None
) -> TracebackType | None:
    for frame, offset in innermost_first:
        rest = TracebackType(rest, frame, offset, bytecode.line_at(frame.f_code, offset))
    return rest


def users_call(site: Site) -> tuple[FrameType, int] | None:
    return next((each for each in site if is_users_frame(each[0])), None)


def line_of(site: Site) -> int:
    return bytecode.line_at(found[0].f_code, found[1]) if (found := users_call(site)) else 0


def place_of(site: Site) -> str:
    return quoted(found[0].f_code.co_filename, line_of(site)) if (found := users_call(site)) else " "
