"""Fingerprints outside machine code: by pyfarmhash, or on Python and NumPy where it is not installed."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphexec.arrays.farmhash import BLOCK, LIMITS, PATHS, State, Word
from graphexec.system.polling import poll

try:
    from farmhash import fingerprint64 as _library
except ImportError:
    _library = None

_FEW = 32  # strings, which Python hashes sooner than NumPy does
_BATCH, _BATCH_BYTES = 1 << 14, 1 << 26  # The most strings to hash together, and the most bytes to copy.


def of_strings(strings: Sequence[bytes]) -> Any:
    if _library or len(strings) < _FEW:
        return _one_by_one(strings, _library or _of_string)
    return np.concatenate([_of_batch(strings[at : at + _BATCH]) for at in range(0, len(strings), _BATCH)])


def _one_by_one(strings: Sequence[bytes], function: Callable[[bytes], int]) -> Any:
    return np.fromiter(map(function, strings), np.uint64, len(strings))


def _of_string(string: bytes) -> int:
    return int(PATHS[bisect_left(LIMITS, len(string))](_OneString(string)))


def _of_batch(strings: Sequence[bytes]) -> Any:
    """Hash together the strings that take one path and have as many blocks."""
    poll()
    lengths = np.fromiter(map(len, strings), np.intp, len(strings))
    if lengths.sum() > _BATCH_BYTES:
        half = len(strings) // 2
        return np.concatenate([of_strings(strings[:half]), of_strings(strings[half:])])
    data, starts = b"".join([*strings, bytes(8)]), lengths.cumsum() - lengths
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    kinds = np.searchsorted(LIMITS, lengths) + np.maximum(lengths - 1, 0) // BLOCK
    order, hashes = np.argsort(kinds), np.empty(len(strings), np.uint64)
    for rows in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
        if len(rows) < _FEW:
            hashes[rows] = _one_by_one([strings[row] for row in rows], _of_string)
        else:
            path = PATHS[bisect_left(LIMITS, lengths[rows[0]])]
            hashes[rows] = path(_ManyStrings(words, starts[rows], lengths[rows]))
    return hashes


def _fold(step: Callable[[State, Word], State], state: State, length: int) -> State:
    for start in range(0, length - BLOCK, BLOCK):
        poll()
        state = step(state, start)
    return state


class _OneString:
    __slots__ = ("_string", "length")

    def __init__(self, string: bytes) -> None:
        self._string, self.length = string, len(string)

    def read(self, start: int, size: int = 8) -> int:
        return int.from_bytes(self._string[start : start + size], "little")

    def fold(self, step: Callable[[State, Word], State], state: State) -> State:
        return _fold(step, state, self.length)


class _ManyStrings:
    """`words` has the word that starts at each byte of the joined strings."""

    def __init__(self, words: Any, starts: Any, lengths: Any) -> None:
        self._words, self._starts, self.length = words, starts.astype(np.uint64), lengths.astype(np.uint64)

    def read(self, start: Word, size: int = 8) -> Word:
        words = self._words[(self._starts + start).view(np.int64)]
        return words if size == 8 else words & (1 << 8 * size) - 1

    def fold(self, step: Callable[[State, Word], State], state: State) -> State:
        return _fold(step, state, int(self.length[0]))
