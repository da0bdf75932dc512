"""Which of a model's symbolic links are followed out of its folder.

DVC, git-annex, Nix, Bazel and caches leave a model as links into a store. An archive from a stranger can
hold links too, to any file of ours. So a link is followed only into a store that is known by its layout,
or into the one that holds the model's main file. That grants the link's target, not the whole store.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from graphexec.formats.access import real

# To link to a file in one of these, you must know the hash of its content or its build.
_KNOWN_STORES = re.compile(
    r"/[0-9a-f]{2}/[0-9a-f]{30}\Z"  # DVC
    r"|/annex/objects/.+/([^/]+)/\1\Z"  # git-annex
    r"|/store/[0-9a-z]{32}-"  # Nix and Guix
)
# How any other store names a file by its hash: "/ab/HASH", or "/HASH/name".
_HASHED_NAME = re.compile(r"(/[0-9a-f]{2})*/[^/]*[0-9a-f]{16}[^/]*(/[^/]+)?\Z")


def stored_targets(main: Path, entries: Iterable[Path]) -> tuple[Path, ...]:
    """Return where the links among `entries`, and beneath them, lead into a store.

    `main` is the file that the caller named: a graph, or a checkpoint's index.
    """
    store = _store_of(main)
    found: dict[Path, None] = {}
    pending = list(entries)
    for entry in pending:
        if os.path.islink(entry):
            target = real(entry)
            is_stored = _KNOWN_STORES.search(str(target)) or (store and target.is_relative_to(store))
            if not is_stored or target in found:
                continue
            found[target] = None
        pending += _links_and_folders(entry)
    return tuple(found)


def _store_of(main: Path) -> Path | None:
    """A folder that encloses the model is no store: it may be a home, into which an archive was unpacked."""
    target, folder = real(main), real(main.parent)
    hashed = _HASHED_NAME.search(str(target))
    choices = [Path(str(target)[: hashed.start()] or "/"), target.parent] if hashed else [target.parent]
    return next((store for store in choices if not folder.is_relative_to(store)), None)


def _links_and_folders(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (Path(entry) for entry in entries if entry.is_symlink() or entry.is_dir())
