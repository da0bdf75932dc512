"""FarmHash's Fingerprint64, which TensorFlow hashes strings with.

It is written once, over a `Text`, for three kinds of word: Python's ints, NumPy's arrays of uint64, and the
registers of machine code. Python's ints do not wrap, so a word is masked wherever its high bits could matter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

Word: TypeAlias = Any
State: TypeAlias = Sequence[Word]

BLOCK = 64  # bytes
_MASK = (1 << 64) - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


class Text(Protocol):
    """One string, or many that take the same path through the hash."""

    length: Word

    def read(self, start: Word, size: int = 8) -> Word:
        """Return the little-endian number in `size` bytes."""

    def fold(self, step: Callable[[State, Word], State], state: State) -> State:
        """Call `step` with the start of each whole block that some byte follows."""


def _rotate(x: Word, bits: int) -> Word:
    x = x & _MASK
    return x >> bits | x << 64 - bits


def _scramble(x: Word) -> Word:
    x = x & _MASK
    return x ^ x >> 47


def _merge(a: Word, b: Word, factor: Word) -> Word:
    return _scramble((b ^ _scramble((a ^ b) * factor)) * factor) * factor & _MASK


def _empty(text: Text) -> Word:
    return text.length + _K2


def _up_to_3(text: Text) -> Word:
    length = text.length
    front, back = text.read(0, 1) + (text.read(length >> 1, 1) << 8), length + (text.read(length - 1, 1) << 2)
    return _scramble(front * _K2 ^ back * _K0) * _K2 & _MASK


def _up_to_7(text: Text) -> Word:
    length = text.length
    return _merge(length + (text.read(0, 4) << 3), text.read(length - 4, 4), length * 2 + _K2)


def _up_to_16(text: Text) -> Word:
    first, last, factor = text.read(0) + _K2, text.read(text.length - 8), text.length * 2 + _K2
    return _merge(_rotate(last, 37) * factor + first, (_rotate(first, 25) + last) * factor, factor)


def _mix_four(a: Word, b: Word, c: Word, d: Word, key: Word, factor: Word) -> tuple[Word, Word]:
    """Return a partial mix of four words, and their hash."""
    partial = _rotate(a + b, 43) + _rotate(c, 30) + d
    return partial, _merge(partial, a + _rotate(b + key, 18) + c, factor)


def _mix_ends(text: Text, first: Word, factor: Word) -> tuple[Word, Word]:
    last, next_to_last = text.read(text.length - 8) * factor, text.read(text.length - 16) * _K2
    return _mix_four(first, text.read(8), last, next_to_last, _K2, factor)


def _up_to_32(text: Text) -> Word:
    return _mix_ends(text, text.read(0) * _K1, text.length * 2 + _K2)[1]


def _up_to_64(text: Text) -> Word:
    first, factor = text.read(0) * _K2, text.length * 2 + _K2
    partial, ends = _mix_ends(text, first, factor)
    c, d = (partial + text.read(text.length - 32)) * factor, (ends + text.read(text.length - 24)) * factor
    return _mix_four(text.read(16) * factor, text.read(24), c, d, first, factor)[1]


def _absorb_half(words: Sequence[Word], a: Word, b: Word) -> tuple[Word, Word]:
    a = a + words[0]
    total = a + words[1] + words[2]
    return total + words[3] & _MASK, _rotate(b + a + words[3], 21) + _rotate(total, 44) + a & _MASK


def _absorb(text: Text, state: State, start: Word, factor: Word = _K1, weight: int = 1) -> State:
    x, y, z, v0, v1, w0, w1 = state
    words = [text.read(start + offset) for offset in range(0, BLOCK, 8)]
    x = _rotate(x + y + v0 + words[1], 37) * factor ^ w1 * weight
    y = _rotate(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
    z = _rotate(z + w0, 33) * factor
    v, w = _absorb_half(words[:4], v1 * factor, x + w0), _absorb_half(words[4:], z + w1, y + words[2])
    return z, y, x, *v, *w


def _longer(text: Text) -> Word:
    seed, zero = 81, text.length * 0
    y = seed * _K1 + 113 & _MASK
    start = [text.read(0) + (seed * _K2 & _MASK), zero + y, zero + (_scramble(y * _K2 + 113) * _K2 & _MASK)]
    x, y, z, v0, v1, w0, w1 = text.fold(lambda state, at: _absorb(text, state, at), start + [zero] * 4)
    factor, w0 = ((z & 0xFF) << 1) + _K1, w0 + (text.length - 1 & BLOCK - 1)
    state = x, y, z, v0 + w0, v1, v0 + w0 * 2, w1
    x, y, z, v0, v1, w0, w1 = _absorb(text, state, text.length - BLOCK, factor, 9)
    return _merge(_merge(v0, w0, factor) + _scramble(y) * _K0 + z, _merge(v1, w1, factor) + x, factor)


# A string takes the first path whose limit its length does not pass. The last path has none.
LIMITS = 0, 3, 7, 16, 32, BLOCK
PATHS = _empty, _up_to_3, _up_to_7, _up_to_16, _up_to_32, _up_to_64, _longer
