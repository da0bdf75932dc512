"""`gx.load`: from whatever holds a graph to a Graph."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from google.protobuf.message import Message

from graphexec.errors import InvalidArgumentError, PathNotFoundError
from graphexec.formats import checkpoints, fitting, links, messages, meta_graph, near_misses, tf2_repairs
from graphexec.formats.access import ANYWHERE, Access, AllowFiles, PathLike, own_folders, real
from graphexec.formats.saver import has_state
from graphexec.graph import files, proto
from graphexec.graph.graph import Graph
from graphexec.graph.weights import Weights

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_SUBFOLDERS = ("assets", "variables")

log = logging.getLogger("graphexec")


def load(
    source: PathLike | bytes | Message,
    *,
    tags: str | Iterable[str] | None = None,
    checkpoint: PathLike | None = None,
    allow_files: AllowFiles = False,
) -> Graph:
    """Read a SavedModel, MetaGraph or GraphDef, binary or text, with its weights and assets.

    source: a file, a folder, a folder of numbered versions, bytes, or a protobuf message.
    tags: which of a SavedModel's graphs to take; by default the only one, else the one that serves.
    checkpoint: the weights to use, in place of those that lie with the graph.
    allow_files: whether to follow the model's symbolic links and asset names out of its folder.
        Links into a store, as DVC, git-annex, Bazel and Nix leave them, are always followed.

    Raises an OpError that says what the source is, if it is none of these.
    """
    message, path = _read(source)
    kind = message.DESCRIPTOR.name.replace("MetaGraphDef", "MetaGraph")
    access = Access.of(_folders(path), allow_files)
    meta = meta_graph.choose(message, tags)
    if meta is not None:
        tf2_repairs.name_anonymous_tables(meta)
    graph = Graph.from_proto(message if meta is None else meta.graph_def)
    graph.model = replace(graph.model, kind=kind, folders=access.own)
    if meta is not None:
        graph.model = meta_graph.describe(meta, graph, path and path.parent, access)
        graph = tf2_repairs.with_saver_on_live_variables(graph)
    if checkpoint is None:
        weights = _weights_beside(graph, path, access, allow_files)
    else:
        weights = fitting.under_own_keys(
            graph, checkpoints.load_checkpoint(checkpoint, allow_files=allow_files)
        )
    # A bare MetaGraph is a recipe, whose initialisers are the caller's to run.
    targets = graph.model.init_targets if weights is not None or kind == "SavedModel" else ()
    graph.model = replace(
        graph.model, weights=weights, weights_are_own=checkpoint is None, init_targets=targets
    )
    return graph


def _read(source: object) -> tuple[proto.Message, Path | None]:
    if isinstance(source, Message) and source.DESCRIPTOR.name in messages.KINDS:
        return getattr(proto, source.DESCRIPTOR.name).FromString(source.SerializeToString()), None
    if isinstance(source, bytes | bytearray | memoryview):
        return messages.parse(bytes(source), "the data"), None
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(f"expected a path, bytes or a GraphDef, but got {type(source).__name__}")
    if source == "":
        raise PathNotFoundError("the path to load is empty")
    if "://" in str(source) and not os.path.exists(source):
        raise PathNotFoundError(f"graphexec opens only local files, not {source!r:.300}; download it first")
    with files.reporting("read", source):
        if real(source).is_dir():
            path = _graph_in(Path(source))
            files.refuse_broken_link(path)
            content = ANYWHERE.readable(path).read_bytes()
        else:
            path = _graph_named(os.fspath(source))
            content = path.read_bytes()
        return messages.parse(files.counted(content), repr(str(path)), path.name), path.absolute()


def _graph_named(name: str) -> Path:
    """A checkpoint's prefix, or any of its files, stands for the MetaGraph that was saved with it."""
    prefix = checkpoints.prefix_of(name)
    if name.endswith(".meta") or (prefix == name and os.path.exists(name)):
        return Path(name)
    if os.path.exists(meta := f"{prefix}.meta"):
        return Path(meta)
    if checkpoints.exists(prefix):
        raise near_misses.only_a_checkpoint(Path(name))
    return Path(name)


def _graph_in(folder: Path) -> Path:
    if path := _graph_directly_in(folder):
        return path
    entries = sorted(folder.iterdir())
    if path := _newest_version([entry for entry in entries if entry.name.isdecimal()]):
        return path
    # A checkpoint's prefix may be this folder, with a closing slash or without.
    for meta in (folder / ".meta", Path(f"{folder}.meta")):
        if os.path.lexists(meta):
            return meta
    raise near_misses.no_model_in(folder, entries)


def _graph_directly_in(folder: Path) -> Path | None:
    for name in (*SAVED_MODEL_NAMES, "export.meta"):
        if os.path.lexists(folder / name):
            return folder / name
    if os.path.lexists(chunked := folder / "saved_model.cpb"):
        raise near_misses.in_chunks(chunked)
    return None


def _newest_version(versions: list[Path]) -> Path | None:
    """A version with no graph may be on its way, since TensorFlow writes the graph last."""
    versions = sorted(versions, key=lambda version: -int(version.name))
    for at, version in enumerate(versions):
        if path := _graph_directly_in(version):
            for newer in (each for each in versions[:at] if not each.is_file()):
                log.warning("Loading %r, since the newer %r has no saved_model.pb.", str(version), str(newer))
            return path
    return None


def _folders(path: Path | None) -> tuple[Path, ...]:
    """A lone file may lie among anything, as in a home folder, so it owns only a model's two subfolders."""
    if path is None:
        return ()
    folder, *stores = own_folders(path.parent)
    own = parts = [folder / name for name in _SUBFOLDERS]
    if path.name in SAVED_MODEL_NAMES:
        own, parts = [folder], [*parts, folder / "assets.extra", *filter(os.path.islink, folder.glob("*"))]
    return *own, *stores, *links.stored_targets(path, parts)


def _weights_beside(
    graph: Graph, path: Path | None, access: Access, allow_files: AllowFiles
) -> Weights | None:
    if graph.model.kind == "MetaGraph" and path is not None:
        prefix = str(path).removesuffix(".meta")
        found = path.name.endswith(".meta") and checkpoints.exists(prefix)
        return checkpoints.read_in(path.parent, prefix, allow_files, main=path) if found else None
    if graph.model.kind != "SavedModel" or not (graph.model.saver or has_state(graph)):
        return None
    if path is not None and checkpoints.exists(prefix := str(path.parent / "variables" / "variables")):
        return checkpoints.read(prefix, access)
    if graph.model.saver and has_state(graph):
        place = "a SavedModel in memory has none" if path is None else f"{prefix + '.index'!r} is missing"
        raise PathNotFoundError(
            f"the model needs its variables, and {place}; load the whole folder, or pass checkpoint="
        )
    return None
