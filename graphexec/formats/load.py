"""`gx.load`: from whatever holds a graph to a Graph."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from graphexec.errors import DataLossError, InvalidArgumentError, PathNotFoundError, PermissionDeniedError
from graphexec.graph import proto
from graphexec.graph.graph import Graph


def load(source: str | os.PathLike[str] | bytes | Message) -> Graph:
    """Read a binary or text GraphDef from a path, from bytes, or from a protobuf message."""
    if isinstance(source, Message):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        return Graph.from_proto(parse_graph_def(bytes(source), "the data"))
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(f"expected a path, bytes or a GraphDef, but got {type(source).__name__}")
    return Graph.from_proto(parse_graph_def(read_file(source), repr(os.fspath(source))))


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise PathNotFoundError(f"there is no file at {os.fspath(path)!r}") from None
    except OSError as error:
        status = PermissionDeniedError if isinstance(error, PermissionError) else InvalidArgumentError
        raise status(f"cannot read {os.fspath(path)!r:.200}: {error.strerror}") from None


def parse_graph_def(content: bytes, origin: str) -> proto.Message:
    with suppress(DecodeError):
        message = proto.GraphDef.FromString(content)
        if message.ListFields():  # Other bytes may parse by chance, as nothing but unknown fields.
            return message
    try:
        return text_format.Parse(content.decode("utf-8-sig"), proto.GraphDef())
    except (UnicodeDecodeError, text_format.ParseError) as error:
        raise DataLossError(f"{origin} is neither a binary nor a text GraphDef: {error}"[:300]) from None
