"""GIF files. As in TensorFlow, each frame is painted over the last, whatever disposal it asks for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.formats.images.pixels import UINT8, Pixels, check_channels, decompress, unpack
from graphexec.limits import check_size

_EXTENSION, _IMAGE, _TRAILER, _GRAPHIC_CONTROL = b"!,;\xf9"


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    interlaced: bool
    palette: Pixels
    transparent: int
    data: bytes  # the LZW code size, then the blocks

    def paint(self, canvas: Pixels) -> None:
        arguments = self.data[0], self.interlaced, -1
        area = canvas[self.top : self.top + self.height, self.left : self.left + self.width]
        indices = decompress(self.data[1:], self.height, self.width, "P", "gif", *arguments)
        indices = indices[: area.shape[0], : area.shape[1], 0]
        opaque = indices != self.transparent
        if (shown := indices[opaque]).size and shown.max() >= len(self.palette):
            raise InvalidArgumentError(f"the GIF uses colour {shown.max()} of only {len(self.palette)}")
        area[opaque] = self.palette[shown]


def _palette(data: bytes, at: int, flags: int) -> Pixels:
    (table,) = unpack(f"{6 << (flags & 7) if flags & 0x80 else 0}s", data, at)
    return np.frombuffer(table, np.uint8).reshape(-1, 3)


def _after_blocks(data: bytes, at: int) -> int:
    while size := unpack("B", data, at)[0]:
        at += 1 + size
    return at + 1


def _frames(data: bytes) -> Iterator[_Frame]:
    shared = _palette(data, 13, *unpack("B", data, 10))
    at, transparent = 13 + shared.size, -1
    while at < len(data) and data[at] != _TRAILER:
        if data[at] == _EXTENSION:
            if unpack("xB", data, at) == (_GRAPHIC_CONTROL,):
                flags, index = unpack("3xB2xB", data, at)
                transparent = index if flags & 1 else -1
            at = _after_blocks(data, at + 2)
        elif data[at] == _IMAGE:
            left, top, width, height, flags = unpack("<x4HB", data, at)
            own = _palette(data, at + 10, flags)
            start = at + 10 + own.size
            at, palette = _after_blocks(data, start + 1), own if own.size else shared
            yield _Frame(left, top, width, height, bool(flags & 0x40), palette, transparent, data[start:at])
            transparent = -1
        else:
            raise InvalidArgumentError(f"the GIF has a block of the unknown type {data[at]} at byte {at}")


def decode(data: bytes, channels: int, all_frames: bool) -> Pixels:
    """Return [frames, height, width, 3]."""
    check_channels("GIF", channels, 3)
    if not (frames := list(_frames(data))):
        raise InvalidArgumentError("the GIF holds no image")
    height, width = max(frame.height for frame in frames), max(frame.width for frame in frames)
    check_size(shape := (len(frames) if all_frames else 1, height, width, 3), UINT8)
    film = np.zeros(shape, UINT8)
    for index, frame in enumerate(frames[: len(film)]):
        film[index] = film[max(index - 1, 0)]
        frame.paint(film[index])
    return film
