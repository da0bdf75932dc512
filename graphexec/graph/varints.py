"""Protobuf's base-128 integers, where TensorFlow's files use them outside any message."""

from __future__ import annotations

from collections.abc import Iterable

from graphexec.errors import InvalidArgumentError

_MOST_BYTES = 10


def read(data: bytes, count: int, at: int = 0) -> tuple[list[int], int]:
    """Return so many integers that start at `at`, and where they end."""
    numbers = []
    for _ in range(count):
        number, at = _read_one(data, at)
        numbers.append(number)
    return numbers, at


def _read_one(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + _MOST_BYTES]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise InvalidArgumentError("a variable-length integer is cut off")


def write(numbers: Iterable[int]) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number >= 0x80:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)
