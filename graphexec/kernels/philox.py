"""Philox 4x32-10, TensorFlow's generator, and the basic distributions that are cut from its bits.

A block of four words depends only on the key and its own counter, so any set of blocks is computed at once.
"""

from __future__ import annotations

import math
import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphexec.framework.current import poll
from graphexec.framework.primitives import Tensor
from graphexec.graph.dtypes import DType

WORD = (1 << 32) - 1
LONG = (1 << 64) - 1
BLOCKS_PER_SAMPLE = 256  # An op sets aside this many for each sample, in case it rejects some.
CHUNK = 1 << 13  # This many blocks stay in the cache through all ten rounds.
FEW = 12  # Up to this many blocks, Python's integers are faster than NumPy's calls.


def _rounds(key: int, low: Any, high: Any) -> tuple[Any, Any, Any, Any]:
    """Scramble a counter, given as its halves: Python integers or uint64 arrays."""
    a, b, c, d = low & WORD, low >> 32, high & WORD, high >> 32
    left, right = key & WORD, key >> 32
    for _ in range(10):
        a *= 0xD2511F53
        c *= 0xCD9E8D57
        b ^= c >> 32
        d ^= a >> 32
        b ^= left
        d ^= right
        a &= WORD
        c &= WORD
        a, b, c, d = b, c, d, a
        left, right = (left + 0x9E3779B9) & WORD, (right + 0xBB67AE85) & WORD
    return a, b, c, d


@dataclass(frozen=True, slots=True)
class Stream:
    """The blocks that follow a 128-bit counter, under a 64-bit key."""

    key: int
    counter: int

    @staticmethod
    def of(key: int, low: int, high: int) -> Stream:
        """Make one from three 64-bit numbers, signed or not."""
        return Stream(key & LONG, (high & LONG) << 64 | low & LONG)

    @staticmethod
    def scrambled(first: int, second: int) -> Stream:
        """Return the stream of a stateless op's seed, whose halves need not be well mixed."""
        a, b, c, d = _rounds(0x02461E293EC8F720, first & LONG, second & LONG)
        return Stream.of(b << 32 | a, 0, d << 32 | c)

    @property
    def halves(self) -> tuple[int, int]:
        return self.counter & LONG, self.counter >> 64 & LONG

    def skip(self, blocks: int) -> Stream:
        return Stream(self.key, self.counter + (blocks & LONG))

    def blocks(self, offsets: Tensor) -> Tensor:
        """Return the blocks at these distances from the counter, as uint32[n, 4]."""
        if len(offsets) <= FEW:
            rows = [_rounds(self.key, *self.skip(offset).halves) for offset in offsets.tolist()]
            return np.array(rows, np.uint32).reshape(-1, 4)
        start, high = map(np.uint64, self.halves)
        low = offsets.astype(np.uint64) + start
        return np.stack(_rounds(self.key, low, high + (low < start)), 1, dtype=np.uint32, casting="unsafe")

    def fill(self, count: int, dtype: DType, convert: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `count` samples, which `convert` makes from consecutive blocks."""
        return in_groups(count, dtype, lambda groups: convert(self.blocks(groups)))


# Sets aside some blocks for one op, and returns the stream that starts with them.
Reserve: TypeAlias = Callable[[int], Stream]


class Seeded:
    """The stream of a node or a queue, which hands each caller a stretch of its own."""

    def __init__(self, seed: int, seed2: int) -> None:
        if not (seed or seed2):
            seed, seed2 = secrets.randbits(64), secrets.randbits(64)
        self._stream = Stream.of(seed, 0, seed2)
        self._lock = threading.Lock()

    def reserve(self, blocks: int) -> Stream:
        with self._lock:
            start, self._stream = self._stream, self._stream.skip(blocks)
        return start

    def words(self) -> Iterator[int]:
        while True:
            yield from self.reserve(FEW).blocks(np.arange(FEW)).reshape(-1).tolist()


def group_size(dtype: DType) -> int:
    """Say how many samples one block gives."""
    return 2 if dtype.itemsize == 8 else 4


def in_groups(count: int, dtype: DType, draw: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `count` samples. `draw` takes the numbers of some groups, and gives a row for each."""
    samples = np.empty((-(-count // group_size(dtype)), group_size(dtype)), dtype)
    for start in range(0, len(samples), CHUNK):
        poll()
        samples[start : start + CHUNK] = draw(np.arange(start, min(start + CHUNK, len(samples))))
    return samples.reshape(-1)[:count]


def uniform(blocks: Tensor, dtype: DType) -> Tensor:
    """Return floats in [0, 1): random mantissas under the exponent of one, less one."""
    one = np.ones((), dtype)
    unsigned = f"u{dtype.itemsize}"
    if dtype.itemsize == 8:  # Here the first word of a pair is the high one.
        pairs = blocks.view(unsigned)
        blocks = pairs << 32 | pairs >> 32
    exponent = one.view(unsigned)
    mantissa = (int(exponent) & -int(exponent)) - 1
    return (blocks.astype(unsigned, copy=False) & mantissa | exponent).view(dtype) - one


def normal(blocks: Tensor, dtype: DType) -> Tensor:
    """Return standard normals by Box and Muller's method, in float32 where `dtype` is narrower."""
    real = np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
    draws = uniform(blocks, real)
    # NumPy's own float32 log, sin and cos are rougher than the C library's, which TensorFlow calls.
    log = np.log(np.maximum(draws[:, 0::2], 1e-7), dtype=np.float64).astype(real)
    turn = np.exp(1j * (2 * math.pi * draws[:, 1::2].astype(np.float64)).astype(real))
    radius = np.sqrt(-2 * log)
    draws[:, 0::2], draws[:, 1::2] = turn.imag * radius, turn.real * radius
    return draws


def truncated_normal(stream: Stream, groups: Tensor, dtype: DType) -> Tensor:
    """Return for each group its first normals that lie within two deviations."""
    size = group_size(dtype)
    offsets = groups * (size * BLOCKS_PER_SAMPLE // 4)
    samples = normal(stream.blocks(offsets), dtype)
    short = np.unique(np.flatnonzero(abs(samples) >= 2) // size)
    while len(short):
        offsets += 1
        candidates = np.hstack([samples[short], normal(stream.blocks(offsets[short]), dtype)])
        good_first = np.argsort(abs(candidates) >= 2, axis=1, kind="stable")[:, :size]
        samples[short] = np.take_along_axis(candidates, good_first, 1)
        short = short[abs(samples[short, -1]) >= 2]
    return samples
