"""Writing to disk without losing anything, and saying why the disk refused."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import IO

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

_DRAFT = re.compile(r"\.[0-9a-f]{16}\.draft")
# A writer locks its draft. Its age is the only sign of life where locks do not reach, as between some hosts.
_ABANDONED_AFTER_SECONDS = 600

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
        refuse_broken_link(path)
        raise PathNotFoundError(
            f"there is no {'file at' if action == 'read' else 'folder for'} {name}"
        ) from None
    except OSError as error:
        status = _STATUSES.get(error.errno, FailedPreconditionError)
        raise status(f"cannot {action} {name}: {error.strerror}") from None
    except MemoryError:
        raise ResourceExhaustedError(f"there is not enough memory to {action} {name}") from None


def refuse_broken_link(path: str | os.PathLike[str]) -> None:
    if os.path.islink(path) and not os.path.exists(path):
        raise PathNotFoundError(
            f"{os.fspath(path)!r:.300} links to {os.readlink(path)!r:.300}, which is missing; "
            "fetch it, as with `dvc pull` or `git annex get`"
        )


def write_atomically(path: str | os.PathLike[str], chunks: Iterable[bytes], like: Path | None = None) -> None:
    """Write a file whole or not at all. It gets the permissions of `like`, or of the file it replaces."""
    path = Path(path)
    _remove_abandoned_drafts(path.parent)
    with _draft_of(path) as draft, draft.open("xb") as file:
        _lock(file)
        if (like := like or path).exists():
            draft.chmod(like.stat().st_mode)
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
        draft.replace(path)


def copy_atomically(source: Path, target: Path) -> None:
    """Give a file a second name, in the place of any file that has it."""
    with _draft_of(target) as draft, source.open("rb") as file:
        _lock(file)  # The draft will be this same file.
        try:
            draft.hardlink_to(source)
        except OSError:  # Some file systems have no links.
            write_atomically(target, iter(partial(file.read, 1 << 20), b""), like=source)
        else:
            draft.replace(target)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """Yield a new name beside a file, and remove whatever still has it afterwards."""
    draft = path.with_name(f".{os.urandom(8).hex()}.draft")
    with reporting("write", path):
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def _lock(file: IO[bytes]) -> None:
    """Mark a draft as in use until it is closed, or its writer dies."""
    with suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_locked(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _remove_abandoned_drafts(folder: Path) -> None:
    """Clear away what killed writers left. Nothing that goes wrong here may stop a write."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if _DRAFT.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(OSError), open(entry, "rb") as file:
                    is_old = time.time() - entry.stat().st_mtime > _ABANDONED_AFTER_SECONDS
                    if is_old and not _is_locked(file):
                        os.unlink(entry)
