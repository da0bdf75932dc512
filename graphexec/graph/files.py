"""Writing a message to disk without losing anything."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

from google.protobuf import text_format

from graphexec.errors import InvalidArgumentError
from graphexec.graph import proto


def to_text(message: proto.Message) -> bytes:
    known = type(message)()
    known.CopyFrom(message)
    known.DiscardUnknownFields()
    if known.ByteSize() != message.ByteSize():
        raise InvalidArgumentError(
            "the graph has fields that only the binary format can hold; save it as .pb"
        )
    return text_format.MessageToString(message).encode()


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    path = Path(path).resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
