"""What the image decoders share."""

from __future__ import annotations

import struct
from typing import Any, TypeAlias

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.limits import check_size

Pixels: TypeAlias = Any  # an array of [height, width, channels]
UINT8 = np.dtype(np.uint8)


def unpack(layout: str, data: bytes, at: int = 0) -> tuple[Any, ...]:
    try:
        return struct.unpack_from(layout, data, at)
    except struct.error:
        raise InvalidArgumentError(f"the image's data is cut short, after {len(data)} bytes") from None


def check_channels(kind: str, channels: int, *allowed: int) -> None:
    if channels and channels not in allowed:
        raise InvalidArgumentError(
            f"channels must be 0 or one of {list(allowed)} for {kind}, but is {channels}"
        )


def decompress(data: bytes, height: int, width: int, mode: str, decoder: str, *arguments: Any) -> Pixels:
    """Run one of Pillow's decoders, having seen that its image fits the memory limit."""
    import PIL.Image

    if not 0 < min(height, width) <= max(height, width) < 1 << 27:
        raise InvalidArgumentError(f"an image cannot be {height} by {width}")
    check_size((height, width, 1 if len(mode) == 1 else 4), UINT8)  # Pillow pads a colour to four bytes.
    try:
        image = PIL.Image.frombytes(mode, (width, height), data, decoder, *arguments)
    except (ValueError, OSError) as error:
        raise InvalidArgumentError(f"the image's data is damaged: {error}") from error
    return np.frombuffer(bytearray(image.tobytes()), UINT8).reshape(height, width, -1)


def with_alpha(colour: Pixels, alpha: Any) -> Pixels:
    return np.dstack([colour, np.broadcast_to(np.asarray(alpha, colour.dtype), (*colour.shape[:2], 1))])
