"""From bytes to a GraphDef, MetaGraphDef or SavedModel, binary or text. Content decides, not the name."""

from __future__ import annotations

import io
import json
import re
from contextlib import suppress

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from graphexec.formats.misspellings import first_misspelling
from graphexec.formats.near_misses import HEAD, not_a_graph
from graphexec.graph import proto

KINDS = ("GraphDef", "MetaGraphDef", "SavedModel")
# The text format spells out a packed message under its type's URL, which our schemas do not answer to.
_PACKED = re.compile(r"\[(?<![^\s{<]\[)type\.googleapis\.com/[\w.]*\.(\w+)\](?=\s*:?\s*[{<])")


def parse(content: bytes, origin: str, name: str = "") -> proto.Message:
    """Return the message, or raise an OpError that says what the content is instead."""
    for kind in KINDS:
        with suppress(DecodeError, UnicodeDecodeError):
            if _holds_a_graph(message := getattr(proto, kind).FromString(content)):
                return message
    try:
        message, misspelling = _parse_text(content)
        if misspelling is None and _holds_a_graph(message):
            return message
        fault = misspelling or "it has no node with a name and an op"
    except text_format.ParseError as error:
        fault = _complaint(error)
    except UnicodeDecodeError as error:
        fault = f"byte {error.start:,} is not UTF-8; save it in that encoding"
    except DeprecationWarning:  # Only where warnings are errors.
        fault = "a string in it has an unknown escape"
    except RecursionError:
        fault = "it is nested too deeply"
    is_binary = re.search(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]", content[:HEAD])  # Text may have colour codes.
    raise not_a_graph(content, origin, name, "" if is_binary else fault)


def _holds_a_graph(message: proto.Message) -> bool:
    """Other bytes may parse by chance, as unknown fields or as nodes that make no sense."""
    match message.DESCRIPTOR.name:
        case "SavedModel":
            return any(map(_holds_a_graph, message.meta_graphs))
        case "MetaGraphDef":
            return _holds_a_graph(message.graph_def)
    if message.node:
        return any(node.name and node.op and node.op.isprintable() for node in message.node)
    names = [function.signature.name for function in message.library.function]
    return all(name and name.isprintable() for name in names) and bool(names or message.versions.producer)


def as_text(content: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that Windows' shells write, with any line endings."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()


def _parse_text(content: bytes) -> tuple[proto.Message, str | None]:
    """Return the message, and what is wrong with its spelling if anything is."""
    text = _PACKED.sub(r"\1", as_text(content))
    first_field = text_format.Tokenizer(text.split("\n")).token
    kinds = (getattr(proto, kind) for kind in KINDS)
    kind = next((kind for kind in kinds if first_field in kind.DESCRIPTOR.fields_by_name), proto.GraphDef)
    message = text_format.Parse(text, kind(), allow_unknown_field=True, allow_unknown_extension=True)
    return message, first_misspelling(text, kind.DESCRIPTOR)


def _complaint(error: text_format.ParseError) -> str:
    """Return where and why the text did not parse, without the line that the parser quotes."""
    reason = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error), flags=re.S)
    return f"at line {error.GetLine()}: {' '.join(reason.split()):.120}"
