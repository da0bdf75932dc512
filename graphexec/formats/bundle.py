"""The tensor bundle, which is TensorFlow's checkpoint.

PREFIX.index is a table from each tensor's name to its place in one of the shards,
PREFIX.data-00000-of-0000N. A partitioned tensor's entry lists its slices, each under a key of its own.
"""

from __future__ import annotations

import math
import os
import re
import struct
import threading
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from graphexec.errors import (
    DataLossError,
    InvalidArgumentError,
    OpError,
    PathNotFoundError,
    UnimplementedError,
)
from graphexec.formats import near_misses, table
from graphexec.formats.access import ANYWHERE, Access, real
from graphexec.graph import dtypes, files, proto, shapes, varints
from graphexec.graph.attrs import as_bytes
from graphexec.graph.dtypes import DType
from graphexec.graph.tensors import Array
from graphexec.graph.weights import Extent, Shape, Weights, sizes, whole
from graphexec.limits import check_size
from graphexec.system.pages import Pages

_writing = threading.Lock()
_LARGE_BYTES, _PIECE_BYTES = 64 << 10, 256 << 10


def index_of(prefix: str) -> Path:
    return Path(f"{prefix}.index")


def shard_of(prefix: str, number: int, count: int) -> Path:
    return Path(f"{prefix}.data-{number:05}-of-{count:05}")


def shards_of(prefix: str) -> list[Path]:
    """Return the data files that are there, of whatever count."""
    return files_after(prefix, r"\.data-\d{5}-of-\d{5}")


def files_after(prefix: str, ending: str) -> list[Path]:
    """Return the files whose paths are a prefix and then what a pattern matches."""
    folder, name = os.path.split(prefix)
    pattern = re.compile(re.escape(name) + ending)
    return sorted(path for path in Path(folder).glob("*") if pattern.fullmatch(path.name))


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report whatever in a file breaks its format as damage to that file."""
    try:
        yield
    except (ValueError, OverflowError, DecodeError, InvalidArgumentError) as error:
        raise DataLossError(f"{str(path)!r} is damaged: {error}; copy it again") from None


def extent_of(message: proto.Message, shape: Shape) -> Extent:
    return tuple(
        range(span.start, span.start + span.length) if span.HasField("length") else range(size)
        for span, size in zip(message.extent, shape, strict=True)
    )


def read(prefix: str, access: Access, names: Container[str] | None = None) -> Weights:
    """Read every tensor, or those with these names, and verify each one's checksum.

    A numeric array can never change, so sessions and machine code all share it.
    """
    index = index_of(prefix)
    content = access.read(index)
    near_misses.refuse_stand_in(content, repr(str(index)))
    weights = Weights(f"the checkpoint {prefix!r}")
    with parsing(index), ExitStack() as opened:
        records = dict(table.read(content))
        header = proto.BundleHeader.FromString(records.pop(b"", b""))
        if header.big_endian or header.version.min_consumer > 1:
            raise UnimplementedError(f"{weights.origin} is big-endian, or of a newer format")
        shards = _Shards(prefix, header.num_shards, access, opened, reads_all=names is None)
        for key in records:
            name = key.decode(errors="surrogateescape")
            if not key.startswith(b"\0") and (names is None or name in names):
                _read_tensor(name, records, shards, weights)
    return weights


def _read_tensor(name: str, records: dict[bytes, bytes], shards: _Shards, weights: Weights) -> None:
    entry = proto.BundleEntry.FromString(records[as_bytes(name)])
    dtype, shape = dtypes.from_enum(entry.dtype), tuple(dim.size for dim in entry.shape.dim)
    if dtypes.is_opaque(dtype):  # The state of a tf.data iterator, which no kernel here could use.
        return
    if not entry.slices:
        weights.add(name, dtype, shape, whole(shape), shards.read(name, entry, dtype, shape))
    for part in entry.slices:
        extent = extent_of(part, shape)
        place = proto.BundleEntry.FromString(records.get(slice_key(name, part), b""))
        weights.add(name, dtype, shape, extent, shards.read(name, place, dtype, sizes(extent)))


class _Shards:
    """A bundle's data files, each opened when it is first needed."""

    def __init__(self, prefix: str, count: int, access: Access, opened: ExitStack, reads_all: bool) -> None:
        self.prefix, self.count, self.access, self.opened = prefix, count, access, opened
        self.files: dict[int, tuple[Path, BinaryIO]] = {}
        self.unread, self.reads_all = 0, reads_all
        self.pages: dict[int, Pages] = {}

    def read(self, name: str, entry: proto.Message, dtype: DType, shape: Shape) -> Array:
        path, file = self.files.get(entry.shard_id) or self._open(entry.shard_id)
        check_size(shape, dtypes.storage(dtype))
        with files.reporting("read", path):
            length = file.seek(0, os.SEEK_END)
            self.unread -= entry.size
            try:
                with parsing(path):
                    if not 0 <= entry.offset <= entry.offset + entry.size <= length or self.unread < 0:
                        raise ValueError(f"it is cut off at {length:,} bytes, before the end of {name!r}")
                    file.seek(entry.offset)
                    if entry.size >= _LARGE_BYTES and dtype != dtypes.STRING:
                        block = self._block(entry.shard_id, entry.size, length)
                        _check(name, table.checksum_of(_filling(block, file)), entry.crc32c)
                        return np.frombuffer(block.toreadonly(), dtypes.storage(dtype)).reshape(shape)
                    return _decode(name, files.counted(file.read(entry.size)), entry.crc32c, dtype, shape)
            except DataLossError:
                file.seek(0)
                near_misses.refuse_stand_in(file.read(near_misses.HEAD), repr(str(path)))
                raise

    def _block(self, shard: int, size: int, length: int) -> memoryview:
        """A whole shard's tensors share their pages. One that is picked out gets only the room it needs."""
        if not self.reads_all:
            return Pages(size, 1).cut(size)
        if shard not in self.pages:
            self.pages[shard] = Pages(length, length // _LARGE_BYTES)
        if len(block := self.pages[shard].cut(size)) < size:
            raise ValueError("its tensors overlap")
        return block

    def _open(self, number: int) -> tuple[Path, BinaryIO]:
        place = self.access.readable(path := shard_of(self.prefix, number, self.count))
        with files.reporting("read", path):
            if not place.exists():
                files.refuse_broken_link(path)
                raise PathNotFoundError(f"the checkpoint's shard {str(path)!r} is missing; copy it again")
            self.files[number] = path, self.opened.enter_context(place.open("rb"))
            self.unread += place.stat().st_size  # Entries that overlap could claim far more than this.
        return self.files[number]


def _filling(block: memoryview, file: BinaryIO) -> Iterator[bytes]:
    """Read into a block, and yield each piece while the processor's cache still has it."""
    for start in range(0, len(block), _PIECE_BYTES):
        piece = files.counted(file.read(min(_PIECE_BYTES, len(block) - start)))
        block[start : start + len(piece)] = piece
        yield piece


def _check(name: str, checksum: int, expected: int) -> None:
    if checksum != expected:
        raise ValueError(f"{name!r} fails its checksum")


def _decode(name: str, data: bytes, expected: int, dtype: DType, shape: Shape) -> Array:
    """Strings are stored as their lengths, a checksum of those, and then their bytes."""
    lengths, start = varints.read(data, math.prod(shape) if dtype == dtypes.STRING else 0)
    _check(name, table.checksum(_fixed_width(lengths), data[start:]), expected)
    if dtype != dtypes.STRING:
        return np.frombuffer(data, dtypes.storage(dtype)).reshape(shape)
    at = start + 4
    return np.array([data[at : (at := at + length)] for length in lengths], object).reshape(shape)


def _encode(array: Array) -> tuple[bytes, int]:
    if array.dtype != dtypes.STRING:
        data = array.tobytes()
        return data, table.checksum(data)
    lengths = list(map(len, array.flat))
    summed = _fixed_width(lengths)
    rest = b"".join([struct.pack("<I", table.checksum(summed)), *array.flat])
    return varints.write(lengths) + rest, table.checksum(summed, rest)


def _fixed_width(lengths: list[int]) -> bytes:
    return np.array(lengths, "<u4").tobytes()


def slice_key(name: str, part: proto.Message) -> bytes:
    """Spell a name and a slice in the code that TensorFlow uses, whose bytes sort as its values do."""
    escaped = re.sub(rb"[\0\xff]", lambda found: found[0] + bytes([found[0][0] ^ 0xFF]), as_bytes(name))
    spans = ((span.start, span.length if span.HasField("length") else -1) for span in part.extent)
    numbers = b"".join(_sortable(number) for span in spans for number in span)
    rank = bytes([1, len(part.extent)]) if part.extent else b"\0"
    return b"\0" + escaped + b"\0\1" + rank + numbers


def _sortable(number: int) -> bytes:
    """Two's complement in as few bytes as leave room to flip one leading bit for each."""
    width = max(number, ~number).bit_length() // 7 + 1
    return ((number % (1 << 8 * width)) ^ (((1 << width) - 1) << 7 * width)).to_bytes(width)


def write(prefix: str, weights: Weights, access: Access = ANYWHERE) -> None:
    """Write a bundle of one shard. Stopped at any point, it leaves the earlier bundle or the new one.

    Replacing the index is what commits it. If the earlier index names the very shard that we must
    write, the data first goes in under another count of shards, and then moves.
    """
    index, shard, detour = index_of(prefix), shard_of(prefix, 0, 1), shard_of(prefix, 0, 2)
    folder = access.writable(index.parent)
    records: dict[bytes, bytes] = {}

    def commit(count: int) -> None:
        header = proto.BundleHeader(num_shards=count, version={"producer": 1})
        files.write_atomically(index, [table.write(records | {b"": header.SerializeToString()})])

    with _writing, files.reporting("write", index):
        folder.mkdir(parents=True, exist_ok=True)
        if _shard_count(index) == 1:
            files.write_atomically(detour, _serialize(weights, records), like=index)
            commit(2)
            files.copy_atomically(detour, shard)
        else:
            files.write_atomically(shard, _serialize(weights, records), like=index)
        commit(1)
        for stale in set(shards_of(prefix)) - {shard}:
            stale.unlink()


def merge(parts: list[str], prefix: str, access: Access) -> None:
    """Write the tensors of several bundles as one, and remove those."""
    merged = Weights()
    for part in parts:
        access.writable(index_of(part).parent)
        for name, stored in read(part, access).stored.items():
            for extent, piece in stored.pieces.items():
                merged.add(name, stored.dtype, stored.shape, extent, piece)
    write(prefix, merged, access)
    for part in parts:
        if real(index_of(part)) != real(index_of(prefix)):
            with files.reporting("write", part):
                for path in (index_of(part), *shards_of(part)):
                    path.unlink()


def _shard_count(index: Path) -> int:
    with suppress(OpError, StopIteration), parsing(index):
        _, header = next(table.read(ANYWHERE.read(index)))
        return int(proto.BundleHeader.FromString(header).num_shards)
    return 0


def _serialize(weights: Weights, records: dict[bytes, bytes]) -> Iterator[bytes]:
    """Yield the shard's bytes, a tensor at a time, and fill in the records of its index."""
    offset = 0
    for name, stored in sorted(weights.stored.items()):
        dtype = dtypes.to_enum(stored.dtype)
        listing = proto.BundleEntry(dtype=dtype, shape=shapes.to_proto(stored.shape))
        for extent, piece in stored.pieces.items():
            data, crc = _encode(piece)
            key = as_bytes(name)
            if extent != whole(stored.shape):
                spans = [{"start": span.start, "length": len(span)} for span in extent]
                key = slice_key(name, listing.slices.add(extent=spans))
            shape = shapes.to_proto(piece.shape)
            entry = proto.BundleEntry(dtype=dtype, shape=shape, offset=offset, size=len(data), crc32c=crc)
            records[key] = entry.SerializeToString()
            offset += len(data)
            yield data
        records.setdefault(as_bytes(name), listing.SerializeToString())
