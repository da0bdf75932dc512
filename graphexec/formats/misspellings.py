"""Finding a misspelt field in protobuf's text format.

The parser skips unknown fields, since a file may be older or newer than our schemas. It would skip `atr` too,
and the node would quietly run with its defaults.
"""

from __future__ import annotations

import difflib
import re
from functools import lru_cache
from typing import Any

_COMPLETE = ("graph.proto", "tensor.proto")  # the schemas that leave out none of TensorFlow's fields
_TOKEN = re.compile(
    r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|#.*"""
    r"|(?P<field>\b\w++|\[[\w./]++\])\s*+(?=[:{<])|(?P<opens>[{<])|(?P<closes>[}>])"
)


def first_misspelling(text: str, descriptor: Any) -> str | None:
    """Describe the first unknown field that is nearly one of its message's own. The text must parse."""
    inner, enclosing = None, []  # the type of the last field, and each message that is open with its own
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "opens":
            enclosing.append((descriptor, inner))
            descriptor = inner
        elif token.lastgroup == "closes" and enclosing:
            descriptor, inner = enclosing.pop()
        elif token.lastgroup == "field" and descriptor is not None:
            field = descriptor.fields_by_name.get(name := token["field"])
            inner = field and field.message_type
            is_suspect = field is None and descriptor.file.name in _COMPLETE
            if is_suspect and (meant := _nearest(name[:100], descriptor)):
                line = text.count("\n", 0, token.start()) + 1
                return f"at line {line}: there is no field {name!r}. Did you mean {meant!r}?"
    return None


@lru_cache(256)
def _nearest(name: str, descriptor: Any) -> str | None:
    return next(iter(difflib.get_close_matches(name, list(descriptor.fields_by_name), 1, 0.75)), None)
