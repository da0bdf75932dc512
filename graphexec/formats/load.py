"""`gx.load`: from whatever holds a graph to a Graph."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from google.protobuf.message import Message

from graphexec.errors import InvalidArgumentError, PathNotFoundError
from graphexec.formats import checkpoints, messages, meta_graph, near_misses
from graphexec.formats.access import Access, AllowFiles, PathLike, own_folders, real
from graphexec.formats.saver import has_state
from graphexec.graph import files, proto
from graphexec.graph.graph import Graph
from graphexec.graph.weights import Weights

_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")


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

    Raises an OpError that says what the source is, if it is none of these.
    """
    message, path = _read(source, allow_files)
    kind = message.DESCRIPTOR.name.replace("MetaGraphDef", "MetaGraph")
    access = Access.of(_folders(path), allow_files)
    meta = meta_graph.choose(message, tags)
    graph = Graph.from_proto(message if meta is None else meta.graph_def)
    graph.model = replace(graph.model, kind=kind, folders=access.own)
    if meta is not None:
        graph.model = meta_graph.describe(meta, graph, path and path.parent, access)
    if checkpoint is not None:
        weights: Weights | None = checkpoints.load_checkpoint(checkpoint, allow_files=allow_files)
    else:
        weights = _weights_beside(graph, path, access, allow_files)
    # A bare MetaGraph is a recipe, whose initialisers are the caller's to run.
    opens_ready = weights is not None or kind == "SavedModel"
    graph.model = replace(graph.model, weights=weights, init_targets=graph.model.init_targets * opens_ready)
    return graph


def _read(source: object, allow_files: AllowFiles) -> tuple[proto.Message, Path | None]:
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
            content = Access.of(own_folders(path.parent), allow_files).readable(path).read_bytes()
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
    entries = sorted(folder.iterdir())
    versions = sorted((entry for entry in entries if entry.name.isdecimal()), key=lambda e: -int(e.name))
    for place in (folder, *versions):
        for name in (*_SAVED_MODEL_NAMES, "export.meta"):
            if os.path.lexists(place / name):
                return place / name
    raise near_misses.no_model_in(folder, entries)


def _folders(path: Path | None) -> tuple[Path, ...]:
    """A lone file may lie among anything, as in a home folder, so it owns only a model's two subfolders."""
    if path is None:
        return ()
    folder, *stores = own_folders(path.parent)
    own = [folder] if path.name in _SAVED_MODEL_NAMES else [folder / "assets", folder / "variables"]
    return *own, *stores


def _weights_beside(
    graph: Graph, path: Path | None, access: Access, allow_files: AllowFiles
) -> Weights | None:
    if graph.model.kind == "MetaGraph" and path is not None:
        prefix = str(path.with_suffix(""))
        found = path.suffix == ".meta" and checkpoints.exists(prefix)
        return checkpoints.load_checkpoint(prefix, allow_files=allow_files) if found else None
    if graph.model.kind != "SavedModel" or graph.model.saver is None:
        return None
    if path is not None and checkpoints.exists(prefix := str(path.parent / "variables" / "variables")):
        return checkpoints.read(prefix, access)
    if has_state(graph):
        place = "a SavedModel in memory has none" if path is None else f"{prefix + '.index'!r} is missing"
        raise PathNotFoundError(
            f"the model needs its variables, and {place}; load the whole folder, or pass checkpoint="
        )
    return None
