"""LevelDB's sorted table, which is a checkpoint's index.

A file is blocks of records, then a block that lists those, then a footer that points to that one.
Each block is followed by its compression and its checksum. A damaged table raises ValueError.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping

import google_crc32c

from graphexec.graph import varints

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_SIZE = 48
_TRAILER = struct.Struct("<BI")
_PLAIN, _SNAPPY = 0, 1
_MOST_SNAPPY_EXPANSION = 32


def checksum(*chunks: bytes) -> int:
    return checksum_of(chunks)


def checksum_of(chunks: Iterable[bytes]) -> int:
    """Return the CRC-32C, rotated and offset as LevelDB stores it."""
    crc = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each key and value, in order."""
    if len(content) < _FOOTER_SIZE or not content.endswith(MAGIC):
        raise ValueError("its footer is missing, so it is cut off or is no checkpoint")
    (_, _, offset, size), _ = varints.read(content[-_FOOTER_SIZE:], 4)
    end = 0
    for _, place in _records(_block(content, offset, size)):
        (offset, size), _ = varints.read(place, 2)
        if offset < end:
            raise ValueError("its blocks overlap")
        end = offset + size
        yield from _records(_block(content, offset, size))


def _block(content: bytes, offset: int, size: int) -> bytes:
    if offset + size + _TRAILER.size > len(content):
        raise ValueError("a block lies past its end")
    block = content[offset : offset + size]
    compression, expected = _TRAILER.unpack_from(content, offset + size)
    if checksum(block, bytes([compression])) != expected:
        raise ValueError("a block fails its checksum")
    if compression == _PLAIN:
        return block
    if compression != _SNAPPY or varints.read(block, 1)[0][0] > _MOST_SNAPPY_EXPANSION * size:
        raise ValueError("a block is compressed in an unknown way")
    import cramjam  # Only a few old files need it.

    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def _records(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key is written as a length to keep from the last, and new bytes. Seek points come last."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    key, at = b"", 0
    while at < end:
        (kept, added, size), at = varints.read(block, 3, at)
        key = key[:kept] + block[at : (at := at + added)]
        yield key, block[at : (at := at + size)]
    if at != end:
        raise ValueError("a record runs past the end of its block")


def write(records: Mapping[bytes, bytes]) -> bytes:
    content = bytearray()

    def append(block: bytes) -> bytes:
        place = varints.write([len(content), len(block)])
        content.extend(block + _TRAILER.pack(_PLAIN, checksum(block, bytes([_PLAIN]))))
        return place

    data = append(_pack(records))
    places = append(_pack({})) + append(_pack({max(records): data}))
    return bytes(content) + places.ljust(_FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC


def _pack(records: Mapping[bytes, bytes]) -> bytes:
    block, starts = bytearray(), []
    for key, value in sorted(records.items()):
        starts.append(len(block))
        block += varints.write([0, len(key), len(value)]) + key + value
    starts = starts or [0]
    return bytes(block) + struct.pack(f"<{len(starts) + 1}I", *starts, len(starts))
