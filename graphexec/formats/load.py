"""`gx.load`: from whatever holds a graph to a Graph."""

from __future__ import annotations

import os
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from graphexec.errors import DataLossError, PathNotFoundError
from graphexec.graph import proto
from graphexec.graph.graph import Graph


def load(source: str | os.PathLike[str] | bytes | Message) -> Graph:
    """Read a binary or text GraphDef from a path, from bytes, or from a protobuf message."""
    if isinstance(source, Message):
        source = source.SerializeToString()
    if isinstance(source, bytes):
        return Graph.from_proto(parse_graph_def(source, "the data"))
    try:
        content = Path(source).read_bytes()
    except FileNotFoundError:
        raise PathNotFoundError(f"there is no file at {os.fspath(source)!r}") from None
    return Graph.from_proto(parse_graph_def(content, repr(os.fspath(source))))


def parse_graph_def(content: bytes, origin: str) -> proto.Message:
    try:
        return proto.GraphDef.FromString(content)
    except DecodeError:
        pass
    try:
        return text_format.Parse(content.decode("utf-8-sig"), proto.GraphDef())
    except (UnicodeDecodeError, text_format.ParseError) as error:
        raise DataLossError(f"{origin} is neither a binary nor a text GraphDef: {error}"[:300]) from None
