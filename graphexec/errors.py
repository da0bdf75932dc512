"""One exception class for each of TensorFlow's statuses."""

from __future__ import annotations

import difflib
import heapq
from collections.abc import Iterable
from typing import Any

# Comparing two names takes time in the product of their lengths, so few are compared, and no long ones.
_MOST_COMPARED, _LONGEST_COMPARED = 100, 300


class OpError(Exception):
    """A graph could not be loaded or run.

    Whoever finds the fault states the fact. The executor adds `node` and `op`, and `callers`: the
    control-flow nodes and calls that led there, innermost first.
    """

    def __init__(self, message: str, node: str | None = None, op: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.node = node
        self.op = op
        self.callers: list[str] = []

    def __str__(self) -> str:
        if self.node is None:
            return self.message
        places = [f"{self.op} {self.node!r}", *self.callers]
        if len(places) > 12:  # Recursion can go thousands deep.
            places[5:-5] = [f"{len(places) - 10:,} more calls"]
        return f"{', in '.join(places)}: {self.message}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,), self.__dict__


class CancelledError(OpError):
    """The step's session, or a queue that it used, was closed. Not asyncio's CancelledError."""


class UnknownError(OpError):
    """A fault that fits no other status."""


class InvalidArgumentError(OpError):
    """A graph, a feed or a node's input breaks the rules of its op."""


class DeadlineExceededError(OpError, TimeoutError):
    """The step ran past its time-out."""


class NotFoundError(OpError):
    """A node, function, resource or file does not exist."""


class PathNotFoundError(NotFoundError, FileNotFoundError):
    """The path to load does not exist."""


class AlreadyExistsError(OpError):
    """Something of that name was created before."""


class PermissionDeniedError(OpError):
    """The graph tried something that the session does not allow."""


class UnauthenticatedError(OpError):
    """Credentials are missing or wrong."""


class ResourceExhaustedError(OpError):
    """A limit on memory or depth was reached."""


class FailedPreconditionError(OpError):
    """Something is not in the state that the op needs, such as a variable with no value yet."""


class AbortedError(OpError):
    """A concurrent action got in the way."""


class OutOfRangeError(OpError):
    """The end of a queue or a count was passed."""


class UnimplementedError(OpError):
    """graphexec has no kernel for an op, or for one of its attr values."""


class InternalError(OpError):
    """A kernel, or graphexec itself, broke its contract."""


class UnavailableError(OpError):
    """A device or a worker cannot be reached."""


class DataLossError(OpError):
    """A file is damaged, or is not what it claims to be."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known names nearest to `name`, or nothing."""
    if len(name) > _LONGEST_COMPARED:
        return ""
    known = list(known)
    in_other_scopes = [other for other in known if other.lower().endswith("/" + name.lower())]
    pieces = {name[at : at + 3] for at in range(0, len(name), 1 + len(name) // 16)}
    likely = heapq.nlargest(_MOST_COMPARED, known, key=lambda other: sum(map(other.__contains__, pieces)))
    near = in_other_scopes[:3] or difflib.get_close_matches(name, likely)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
