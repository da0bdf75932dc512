"""Object code on disk, under a hash of the LLVM IR that it was made from.

It is machine code, so only a folder that belongs to this user alone is trusted. Whatever goes wrong here
costs a compilation and nothing else. A file is a checksum of its name and its code, and then that code.
"""

from __future__ import annotations

import hashlib
import logging
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from graphexec.native.llvm.helper_client import HELPER_SCRIPT
from graphexec.native.target import Target

logger = logging.getLogger(__name__)

MAX_BYTES = 512 << 20
_CHECKSUM_BYTES, _BLOCK_BYTES = 32, 4096
_ENTRY = re.compile(r"[0-9a-f]{64}\.code(\.[0-9a-f]{16})?")  # with a suffix while it is being written
_TRIMS_ONE_IN = 16  # Listing the folder takes far longer than a write.


def key_of(text: str, target: Target) -> str:
    return hashlib.sha256(f"{_compiler()}\n{target}\n{text}".encode()).hexdigest() + ".code"


@cache
def _compiler() -> str:
    """Identify LLVM, and the passes and options that the helper gives it."""
    import llvmlite
    from llvmlite import binding

    recipe = hashlib.sha256(HELPER_SCRIPT.read_bytes()).hexdigest()
    return f"{llvmlite.__version__} {binding.llvm_version_info} {recipe}"


def read(key: str) -> bytes | None:
    with suppress(OSError), _opened_folder() as folder, open(key, "rb", opener=_opener(folder)) as file:
        _check_private(file.fileno())
        checksum, code = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(key, code):
            with suppress(OSError):
                os.utime(file.fileno())  # The least recently used go first.
            return code
    return None


def write(key: str, code: bytes) -> None:
    draft = f"{key}.{os.urandom(8).hex()}"
    with suppress(OSError), _opened_folder() as folder:
        try:
            with open(draft, "xb", opener=_opener(folder)) as file:
                file.write(_checksum(key, code) + code)
            os.replace(draft, key, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
        if int(key[:8], 16) % _TRIMS_ONE_IN == 0 or len(code) > MAX_BYTES >> 10:
            _trim(folder)


def _trim(folder: int) -> None:
    with os.scandir(folder) as found:
        entries = {entry.name: entry.stat() for entry in found if _ENTRY.fullmatch(entry.name)}
    total = 0
    for name in sorted(entries, key=lambda name: -entries[name].st_mtime):
        if (total := total + max(entries[name].st_size, _BLOCK_BYTES)) > MAX_BYTES:
            os.unlink(name, dir_fd=folder)


@contextmanager
def _opened_folder() -> Iterator[int]:
    """Files are reached through the open folder, so nobody can swap it once it has been checked."""
    if not (root := _root()):
        raise OSError("the cache is turned off")
    (path := Path(root, "code")).mkdir(0o700, parents=True, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            _check_private(folder)
        except PermissionError:
            _warn_of(str(path))
            raise
        yield folder
    finally:
        os.close(folder)


def _root() -> str:
    """For a user with no home, some releases of platformdirs raise, and others leave the `~` in place."""
    from platformdirs import user_cache_dir

    if (chosen := os.environ.get("GRAPHEXEC_CACHE_DIR")) is not None:
        return chosen
    with suppress(RuntimeError):
        if os.path.isabs(default := user_cache_dir("graphexec")):
            return default
    return ""


def _check_private(descriptor: int) -> None:
    found = os.fstat(descriptor)
    if found.st_uid != os.geteuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError


@cache
def _warn_of(path: str) -> None:
    logger.warning("Machine code is not cached, since other users can write to %r.", path)


def _opener(folder: int) -> partial[int]:
    return partial(os.open, mode=0o600, dir_fd=folder)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
