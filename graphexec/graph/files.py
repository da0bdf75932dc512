"""Writing to disk without losing anything, and saying why the disk refused."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from google.protobuf import text_format

from graphexec.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    PathNotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
)
from graphexec.graph import proto

on_read: ContextVar[Callable[[int], None] | None] = ContextVar("on_read", default=None)

_STATUSES: dict[int | None, type[OpError]] = {
    errno.EACCES: PermissionDeniedError,
    errno.EPERM: PermissionDeniedError,
    errno.EROFS: PermissionDeniedError,
    errno.ENAMETOOLONG: InvalidArgumentError,
    errno.ENOSPC: ResourceExhaustedError,
    errno.EDQUOT: ResourceExhaustedError,
}


def to_text(message: proto.Message) -> bytes:
    known = type(message)()
    known.CopyFrom(message)
    known.DiscardUnknownFields()
    if known.ByteSize() != message.ByteSize():
        raise InvalidArgumentError(
            "the graph has fields that only the binary format can hold; save it as .pb"
        )
    return text_format.MessageToString(message).encode()


def counted(content: bytes) -> bytes:
    """Pass on what was read from a model's file, telling whoever shows the progress of a load."""
    if (listen := on_read.get()) is not None:
        listen(len(content))
    return content


@contextmanager
def reporting(action: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the operating system's refusal to read or write a file into an OpError."""
    name = f"{os.fspath(path)!r:.300}"
    try:
        yield
    except OpError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise PathNotFoundError(
            f"there is no {'file at' if action == 'read' else 'folder for'} {name}"
        ) from None
    except OSError as error:
        status = _STATUSES.get(error.errno, FailedPreconditionError)
        raise status(f"cannot {action} {name}: {error.strerror}") from None
    except MemoryError:
        raise ResourceExhaustedError(f"there is not enough memory to {action} {name}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft's path. If the block succeeds, the draft takes the place of `path` in one move."""
    draft = path.with_name(f".{os.urandom(8).hex()}.draft")
    with reporting("write", path):
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike[str], chunks: Iterable[bytes], like: Path | None = None) -> None:
    """Write a file whole or not at all. It gets the permissions of `like`, or of the file it replaces."""
    path = Path(path)
    with replacing(path) as draft, draft.open("xb") as file:
        if (like := like or path).exists():
            draft.chmod(like.stat().st_mode)
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
