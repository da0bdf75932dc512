"""PNG files."""

from __future__ import annotations

import struct
import zlib
from collections import defaultdict

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.formats.images.pixels import Pixels, decompress, unpack, with_alpha
from graphexec.limits import check_size

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = ">IIBBxxB"  # width, height, bits a sample, colour type, interlacing
_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GRAY: 1, _GRAY_ALPHA: 2, _RGB: 3, _RGBA: 4, _PALETTE: 1}
_BITS = {_GRAY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8), _RGB: (8, 16), _GRAY_ALPHA: (8, 16), _RGBA: (8, 16)}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_LUMA = np.array([9797, 19234, 3737], np.uint32)  # out of 1 << 15
_SRGB_GAMMA = 0.45455
_FILTER_UP = 2


def _chunks(data: bytes) -> dict[bytes, bytes]:
    """Return the contents of each type of chunk. A damaged one is an error only if the image needs it."""
    parts, at = defaultdict(list), len(SIGNATURE)
    while b"IEND" not in parts:
        size, name = unpack(">I4s", data, at)
        body, checksum = unpack(f">{size}sI", data, at + 8)
        if zlib.crc32(body, zlib.crc32(name)) == checksum:
            parts[name].append(body)
        elif name[:1].isupper():
            raise InvalidArgumentError(f"the PNG's {name!r} chunk fails its checksum")
        at += 12 + size
    return {name: b"".join(bodies) for name, bodies in parts.items()}


def _samples(stream: bytes, height: int, width: int, bits: int, count: int, interlaced: int) -> Pixels:
    def read(mode: str, layout: str) -> Pixels:
        return decompress(stream, height, width, mode, "zip", layout, interlaced)

    if bits < 8:
        return read("P", f"P;{bits}")
    if mode := _MODES.get(count * bits // 8):  # Filters work on bytes, whatever those stand for.
        return read(mode, mode) if bits == 8 else read(mode, mode).view(">u2").astype(np.uint16)
    mode = _MODES[count]
    return read(mode, f"{mode};16B").astype(np.uint16) << 8 | read(mode, f"{mode};16L")


def _colour_and_alpha(
    samples: Pixels, kind: int, bits: int, chunks: dict[bytes, bytes]
) -> tuple[Pixels, Pixels]:
    transparency = chunks.get(b"tRNS", b"")
    if kind == _PALETTE:
        if b"PLTE" not in chunks:
            raise InvalidArgumentError("the PNG lacks its palette")
        colours = np.frombuffer(chunks[b"PLTE"].ljust(768, b"\0"), np.uint8, 768).reshape(256, 3)
        alphas = np.frombuffer(transparency.ljust(256, b"\xff"), np.uint8)
        return colours[samples[..., 0]], alphas[samples] if transparency else None
    if kind in (_GRAY_ALPHA, _RGBA):
        return samples[..., :-1], samples[..., -1:]
    top = 0xFFFF if bits > 8 else 0xFF
    colour = samples * (top // ((1 << bits) - 1)) if bits < 8 else samples
    if len(transparency) != 2 * samples.shape[2]:
        return colour, None
    return colour, (samples != np.frombuffer(transparency, ">u2")).any(2, keepdims=True) * top


def _gray(colour: Pixels, chunks: dict[bytes, bytes]) -> Pixels:
    """Mix as libpng does: in linear light if the file states its gamma, and with its rounding."""
    top = np.iinfo(colour.dtype).max
    gamma = _SRGB_GAMMA if b"sRGB" in chunks else int.from_bytes(chunks.get(b"gAMA", b"")[:4]) / 100_000
    if not gamma or abs(gamma - 1) <= 0.05:
        return ((colour @ _LUMA + (top > 255) * (1 << 14)) >> 15).astype(colour.dtype)[..., None]
    levels = np.arange(top + 1) / top
    to_linear, from_linear = (
        np.rint(top * levels**power).astype(colour.dtype) for power in (1 / gamma, gamma)
    )
    mixed = from_linear[(to_linear[colour] @ _LUMA + (1 << 14)) >> 15]
    return np.where(colour.min(2) == colour.max(2), colour[..., 0], mixed)[..., None]


def decode(data: bytes, channels: int, wide: bool) -> Pixels:
    """Return uint16 if `wide`, or else uint8."""
    chunks = _chunks(data)
    width, height, bits, kind, interlaced = unpack(_HEADER, chunks.get(b"IHDR", b""))
    if bits not in _BITS.get(kind, ()):
        raise InvalidArgumentError(f"a PNG of colour type {kind} cannot have {bits} bits a sample")
    channels = channels or (3 + (b"tRNS" in chunks) if kind == _PALETTE else _SAMPLES[kind])
    check_size((height, width, max(channels, _SAMPLES[kind])), np.dtype("u2" if wide or bits > 8 else "u1"))
    samples = _samples(chunks.get(b"IDAT", b""), height, width, bits, _SAMPLES[kind], interlaced)
    pixels, alpha = _colour_and_alpha(samples, kind, bits, chunks)
    if (channels < 3) != (pixels.shape[2] == 1):
        pixels = _gray(pixels, chunks) if channels < 3 else pixels.repeat(3, 2)
    if channels % 2 == 0:  # Where there is no alpha, TensorFlow adds the file's largest sample.
        pixels = with_alpha(pixels, (1 << bits) - 1 if alpha is None else alpha)
    if wide == (bits > 8):
        return pixels
    return pixels.astype(np.uint16) * 257 if wide else (pixels >> 8).astype(np.uint8)


def encode(pixels: Pixels, level: int) -> bytes:
    height, width, count = pixels.shape
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, _FILTER_UP, 1)
    kind = (_GRAY, _GRAY_ALPHA, _RGB, _RGBA)[count - 1]
    chunks = (
        b"IHDR" + struct.pack(_HEADER, width, height, 8 * pixels.itemsize, kind, 0),
        b"IDAT" + zlib.compress(filtered.tobytes(), level),
        b"IEND",
    )
    return SIGNATURE + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
