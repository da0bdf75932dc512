"""What a model's files hold beside its nodes. All of it is in memory, and pickles with the graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from graphexec.graph.specs import SignatureSpec
from graphexec.graph.weights import Weights


class Saver(NamedTuple):
    """The nodes that save and restore a graph's state, given a checkpoint's name at `filename`."""

    filename: str
    save: str
    restore: str


class Asset(NamedTuple):
    """A file whose path is fed to `tensor` while a session opens."""

    tensor: str
    path: str


@dataclass(frozen=True)
class Model:
    kind: str = "GraphDef"
    tags: tuple[str, ...] = ()
    tensorflow_version: str = ""
    signatures: Mapping[str, SignatureSpec] = field(default_factory=dict)
    saver: Saver | None = None
    weights: Weights | None = None
    init_targets: tuple[str, ...] = ()  # run once the weights are restored
    assets: tuple[Asset, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # the assets' contents, by path
    folders: tuple[Path, ...] = ()  # where the graph may read
    objects: bytes = field(default=b"", repr=False)  # a SavedObjectGraph, parsed only if it is used
