"""The versions under a base path, which is a folder or an fsspec URL. All of this blocks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import fsspec

from graphexec.errors import OpError, PathNotFoundError, PermissionDeniedError, UnavailableError
from graphexec.formats.load import SAVED_MODEL_NAMES
from graphexec.graph.files import reporting

# What the file systems call the facts that change when a file does.
_STAMPS = ("size", "mtime", "created", "ETag", "etag", "generation", "LastModified", "last_modified")
_SIZE = _STAMPS.index("size")

Listing: TypeAlias = Mapping[str, tuple[Any, ...]]


class Storage:
    def __init__(self, base_path: str) -> None:
        self.base_path = base_path

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, str]]:
        """Yield the file system and the base path in it. Each kind has errors of its own."""
        try:
            if "://" in self.base_path:
                system, root = fsspec.url_to_fs(self.base_path)
                system.invalidate_cache()
                yield system, root
            else:
                with reporting("read", self.base_path):
                    yield fsspec.filesystem("file"), os.path.abspath(self.base_path)
        except FileNotFoundError:
            raise PathNotFoundError(f"there is nothing at {self.base_path!r}") from None
        except OpError:
            raise
        except Exception as error:
            raise UnavailableError(f"cannot read {self.base_path!r}: {error}") from error

    def versions(self) -> dict[int, str]:
        """Return each version's folder. A base path that is itself a SavedModel is version 1."""
        with self._opened() as (system, root):
            paths = {PurePosixPath(path).name: path for path in system.ls(root, detail=False)}
            numbered = {name: path for name, path in paths.items() if re.fullmatch("0*[0-9]{1,18}", name)}
            found = {int(name): path for name, path in sorted(numbered.items()) if system.isdir(path)}
            if found or not paths.keys() & SAVED_MODEL_NAMES:
                return found
            return {1: root if system.isdir(root) else system._parent(root)}

    def listing(self, folder: str) -> Listing:
        """Return something of each file in a version that changes while it is being written."""
        with self._opened() as (system, _):
            found = system.find(folder, detail=True).items()
        return {path: tuple(map(about.get, _STAMPS)) for path, about in found}

    def assets_have_grown(self, folder: str, listing: Listing) -> bool:
        """An asset has no checksum, so only its growing shows that a copy had stalled partway through it."""
        assets = f"{folder.rstrip('/')}/assets/"
        if not any(path.startswith(assets) for path in listing):
            return False
        now = self.listing(assets)
        return any(now[path][_SIZE] > listing[path][_SIZE] for path in now.keys() & listing.keys())

    def fetch(self, folder: str, listing: Listing, scratch: Path) -> Path:
        """Return a version's folder on this machine, having copied it into `scratch` if it is elsewhere."""
        with self._opened() as (system, _):
            if "file" in system.protocol:
                return Path(folder)
            for path in (path for path in listing if not path.endswith("/")):
                target = scratch / PurePosixPath(path).relative_to(folder)
                if ".." in target.parts:
                    raise PermissionDeniedError(f"{path!r} leads out of its version's folder")
                target.parent.mkdir(parents=True, exist_ok=True)
                system.get_file(path, str(target))
        return scratch
