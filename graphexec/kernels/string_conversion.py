"""Numbers to text, and back."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import repeat
from operator import contains

import numpy as np

from graphexec.errors import InvalidArgumentError, UnimplementedError
from graphexec.framework.primitives import Tensor, widened
from graphexec.framework.registry import kernel
from graphexec.graph import dtypes
from graphexec.graph.dtypes import DType
from graphexec.kernels.strings import check_text_size, elements, map_elements

# Python's own parsers take more than TensorFlow's do, such as underscores.
_INTEGER = re.compile(rb"([+-]?)0*([1-9]\d{0,19}|0)")
_DECIMAL = re.compile(rb"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan(\(\w*\))?)", re.IGNORECASE)
_HEXADECIMAL = re.compile(rb"[+-]?0x([\da-f]+(\.[\da-f]*)?|\.[\da-f]+)(p[+-]?\d+)?", re.IGNORECASE)


@kernel("AsString")
def as_string(
    x: Tensor, *, T: DType, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Tensor:
    """Format as C's printf does, with `fill` as its flag."""
    if dtypes.is_opaque(T):
        raise UnimplementedError("a variant cannot be turned into a string")
    x = widened(x)
    if x.dtype.kind not in "fc" and (scientific or shortest or precision >= 0):
        raise InvalidArgumentError(f"precision, scientific and shortest do not apply to {dtypes.name_of(T)}")
    if scientific and shortest:
        raise InvalidArgumentError("scientific and shortest cannot both be chosen")
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise InvalidArgumentError(f"fill must be one of ' ', '+', '-', '0' and '#', but is {fill!r}")
    check_text_size(x.size * max(width, precision, 0))
    flag = "" if x.dtype.kind == "u" and fill in " +" else fill  # An unsigned number has no place for a sign.
    start = f"%{flag}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}".encode()
    pattern = start + (b"g" if shortest else b"e" if scientific else b"f")
    real = partial(_format_real, pattern)
    match x.dtype.kind:
        case "b":
            return map_elements(lambda value: b"true" if value else b"false", x)
        case "f":
            return map_elements(pattern.__mod__ if np.isfinite(x).all() else real, x)
        case "c":
            return map_elements(lambda value: b"(%s,%s)" % (real(value.real), real(value.imag)), x)
    return map_elements((start + (b"s" if T == dtypes.STRING else b"d")).__mod__, x)


def _format_real(pattern: bytes, value: float) -> bytes:
    if math.isfinite(value):
        return pattern % value
    # Unlike Python, C pads these with spaces whatever the flag, and shows the sign of a NaN.
    text = pattern.replace(b"%0", b"%") % math.copysign(math.inf, value)
    return text.replace(b"inf", b"nan") if math.isnan(value) else text


@kernel("StringToNumber")
def string_to_number(strings: Tensor, *, out_type: DType) -> Tensor:
    if out_type.kind in "iu":
        limits = np.iinfo(out_type)
        parse = partial(_parse_integer, range(limits.min, limits.max + 1))
        return _parse_all(strings, b"_" if limits.min else b"_-", int, parse, out_type)
    wide = _parse_all(strings, b"_", float, _parse_float64, np.dtype(np.float64))
    if out_type == np.float32:
        is_halfway = wide.view(np.uint64) % (1 << 29) == 1 << 28  # A float32 has 29 bits fewer.
        wide[is_halfway] = map_elements(_break_tie, strings[is_halfway], wide[is_halfway], dtype=wide.dtype)
    return wide.astype(out_type, copy=False)


def _parse_all(
    strings: Tensor, misread: bytes, builtin: type, parse: Callable[[bytes], float], dtype: DType
) -> Tensor:
    """Without the characters that it would misread, Python's parser agrees with `parse` and is far faster."""
    if not any(any(map(contains, elements(strings), repeat(byte))) for byte in misread):
        with suppress(ValueError, OverflowError):
            return map_elements(builtin, strings, dtype=dtype)
    return map_elements(parse, strings, dtype=dtype)


def _parse_integer(allowed: range, text: bytes) -> int:
    parts = _INTEGER.fullmatch(text.strip())
    if parts and (value := int(parts[1] + parts[2])) in allowed and (allowed.start or parts[1] != b"-"):
        return value
    raise InvalidArgumentError(f"{text[:100]!r} is not an integer in [{allowed.start}, {allowed.stop})")


def _parse_float64(text: bytes) -> float:
    text = text.strip()
    if _DECIMAL.fullmatch(text):
        return float(text.partition(b"(")[0])
    if not _HEXADECIMAL.fullmatch(text):
        raise InvalidArgumentError(f"{text[:100]!r} is not a number")
    try:
        return float.fromhex(text.decode())
    except OverflowError:
        return -math.inf if text.startswith(b"-") else math.inf


def _break_tie(text: bytes, value: float) -> float:
    """Move a float64 that falls just between two float32s toward the one that the text is nearer."""
    if b"x" not in text.lower() and (side := Decimal(text.decode()).compare(Decimal(value))):
        return math.nextafter(value, math.copysign(math.inf, side))
    return value
