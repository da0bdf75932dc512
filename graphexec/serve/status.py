"""Each OpError's status, as gRPC and HTTP spell it."""

from __future__ import annotations

from typing import NamedTuple

from graphexec import errors
from graphexec.analysis.text import printable

_LONGEST_MESSAGE = 600  # gRPC sends it in a header of at most 8 kB, and a character may take 12 bytes.


class TooLargeError(errors.ResourceExhaustedError):
    """A request is past a limit on its size, so sending it again cannot help."""


class Status(NamedTuple):
    name: str
    code: int
    http: int


OK = Status("OK", 0, 200)
_STATUSES: dict[type, Status] = {
    errors.CancelledError: Status("CANCELLED", 1, 499),
    errors.UnknownError: Status("UNKNOWN", 2, 500),
    errors.InvalidArgumentError: Status("INVALID_ARGUMENT", 3, 400),
    errors.DeadlineExceededError: Status("DEADLINE_EXCEEDED", 4, 504),
    errors.NotFoundError: Status("NOT_FOUND", 5, 404),
    errors.AlreadyExistsError: Status("ALREADY_EXISTS", 6, 409),
    errors.PermissionDeniedError: Status("PERMISSION_DENIED", 7, 403),
    errors.ResourceExhaustedError: Status("RESOURCE_EXHAUSTED", 8, 429),
    TooLargeError: Status("RESOURCE_EXHAUSTED", 8, 413),
    errors.FailedPreconditionError: Status("FAILED_PRECONDITION", 9, 400),
    errors.AbortedError: Status("ABORTED", 10, 409),
    errors.OutOfRangeError: Status("OUT_OF_RANGE", 11, 400),
    errors.UnimplementedError: Status("UNIMPLEMENTED", 12, 501),
    errors.UnavailableError: Status("UNAVAILABLE", 14, 503),
    errors.DataLossError: Status("DATA_LOSS", 15, 500),
    errors.UnauthenticatedError: Status("UNAUTHENTICATED", 16, 401),
    object: Status("INTERNAL", 13, 500),
}
NAMES = {status.code: status.name for status in (OK, *_STATUSES.values())}


def status_of(error: BaseException) -> Status:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def message_of(error: BaseException) -> str:
    """Return one short line of printable text, whatever the request or the model put in the error."""
    text = str(error) if isinstance(error, errors.OpError) else f"{type(error).__name__}: {error}"
    return printable(text[:_LONGEST_MESSAGE])
