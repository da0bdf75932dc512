"""Which files a model may touch. Every path that a model's own data names goes through here."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from graphexec.errors import InvalidArgumentError, PermissionDeniedError, UnimplementedError
from graphexec.graph.files import counted, reporting
from graphexec.limits import check_size

PathLike: TypeAlias = str | os.PathLike[str]
AllowFiles: TypeAlias = bool | PathLike | Iterable[PathLike]

_URL = re.compile(r"[a-zA-Z][\w.]*://")


def real(path: PathLike) -> Path:
    """Return where a path leads, through every `..` and symbolic link."""
    if "\0" in os.fspath(path):
        raise InvalidArgumentError(f"a path cannot hold a NUL, but {os.fspath(path)!r:.200} does")
    return Path(os.path.realpath(path))


def on_disk(name: str) -> str:
    """Return the path that a name in a model stands for: its UTF-8 bytes, whatever our locale."""
    return os.fsdecode(name.encode())


def own_folders(folder: Path) -> tuple[Path, ...]:
    """Return a model's folder, and the store that its files link to if it lies in a Hugging Face cache."""
    folder = real(folder)
    return folder, *(parent.with_name("blobs") for parent in folder.parents if parent.name == "snapshots")


@dataclass(frozen=True)
class Access:
    """A model may read in its `own` folders, and both read and write in the `granted` ones."""

    own: tuple[Path, ...] = ()
    granted: tuple[Path, ...] = ()

    @classmethod
    def of(cls, own: tuple[Path, ...], allow_files: AllowFiles) -> Access:
        if isinstance(allow_files, bool):
            return cls(own, (Path("/"),) * allow_files)
        folders = allow_files if isinstance(allow_files, list | tuple | set) else [allow_files]
        if not all(isinstance(folder, str | os.PathLike) and os.fspath(folder) for folder in folders):
            raise InvalidArgumentError(f"allow_files is True, False or some folders, not {allow_files!r}")
        return cls(own, tuple(map(real, folders)))  # type: ignore[arg-type]

    def readable(self, path: PathLike) -> Path:
        """Return the real path of something that the model may read, whether or not it exists."""
        place = _local(path, self.own + self.granted, "read {}, which is outside its own folder")
        with reporting("read", path):
            if place.exists() and not (place.is_file() or place.is_dir()):  # A pipe could block for ever.
                raise InvalidArgumentError(f"{os.fspath(path)!r} is not a regular file")
        return place

    def writable(self, path: PathLike) -> Path:
        return _local(path, self.granted, "write {}")

    def read(self, path: PathLike) -> bytes:
        place = self.readable(path)
        with reporting("read", path):
            check_size([place.stat().st_size], np.dtype(np.uint8))
            return counted(place.read_bytes())


ANYWHERE = Access.of((), True)


def _local(path: PathLike, folders: tuple[Path, ...], attempt: str) -> Path:
    place, name = real(path), os.fspath(path)
    if not any(map(place.is_relative_to, folders)):
        raise PermissionDeniedError(
            f"the model may not {attempt.format(f'{name!r:.300}')}; "
            "to let it, pass allow_files=True, or the folders to allow"
        )
    if _URL.match(name):
        raise UnimplementedError(f"graphexec opens only local files, not {name!r:.300}; download it first")
    return place
