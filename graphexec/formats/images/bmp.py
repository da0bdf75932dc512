"""Uncompressed BMP files."""

from __future__ import annotations

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.formats.images.pixels import Pixels, check_channels, unpack, with_alpha


def decode(data: bytes, channels: int) -> Pixels:
    """A byte a pixel is gray, whatever the palette says."""
    check_channels("BMP", channels, 3, 4)
    start, width, height, bits = unpack("<10xi4xii2xh2x", data)
    depth = bits // 8
    row_size = -(-depth * width // 4) * 4
    if depth not in (1, 3, 4) or width <= 0 or not height:
        raise InvalidArgumentError(f"cannot read a BMP of {height} by {width} with {bits} bits a pixel")
    if start < 0 or len(data) != start + row_size * abs(height):
        raise InvalidArgumentError(
            f"the BMP should have {start + row_size * abs(height)} bytes, not {len(data)}"
        )
    rows = np.frombuffer(data, np.uint8, offset=start).reshape(-1, row_size)[:: -1 if height > 0 else 1]
    stored = rows[:, : depth * width].reshape(-1, width, depth)
    if not channels and depth == 1:
        return stored.copy()
    colour = stored[..., [2, 1, 0] if depth > 1 else [0, 0, 0]]
    return colour if (channels or depth) == 3 else with_alpha(colour, stored[..., 3:] if depth == 4 else 255)
