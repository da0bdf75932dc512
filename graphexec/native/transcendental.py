"""Vector forms of float32's transcendental functions, good to a few units in the last place.

Each table of coefficients, lowest power first, is a minimax fit in relative error over the range given.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphexec.native.code import INT32, Reg

# (exp(r) - 1 - r) / r^2 in r, for |r| <= ln(2) / 2
_EXP = (0.5, 0.16666578, 0.041666854, 0.008363162, 0.0013901294)
# (2 atanh(s) - 2s) / s^3 in s^2, for |s| <= 0.172
_LOG = (0.66666687, 0.3998876, 0.29580784)
# Numerators and denominators. tanh(x) / x in x^2, for |x| <= 9.02
_TANH = (
    (1.0, 0.13379718, 0.0034940357, 2.05835e-05, 1.3319095e-08),
    (1.0, 0.46713033, 0.025871078, 0.00032830948, 7.7620297e-07),
)
# erf(x) / x in x^2, for |x| <= 3.93
_ERF = (
    (1.1283791, 0.19078365, 0.05279026, 0.0037796013, 0.0002848084, 2.0419718e-06),
    (1.0, 0.50241035, 0.11425745, 0.014997422, 0.0011652107, 3.8004076e-05),
)
# erfc(x) exp(x^2) in x, for 0 <= x <= 10.1
_ERFC = (
    (1.0, 1.2384268, 0.73162127, 0.22922698, 0.032798234),
    (1.0, 2.3668065, 2.402267, 1.3254006, 0.40632063, 0.05813266),
)

# ln(2) in two parts. The first is short enough for its multiples to be exact.
_LN2_HIGH = round(math.log(2) * 2**12) / 2**12
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this leaves a float's nearest integer in its lowest bits.
_ROUNDER = 1.5 * 2**23
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def _clamp(x: Reg, low: float, high: float) -> Reg:
    """A NaN stays one."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _power_of_two(exponent: Reg) -> Reg:
    return ((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).convert("bitcast", np.float32)


def _expm1_near_zero(r: Reg) -> Reg:
    return _polynomial(r, _EXP).fma(r * r, r)


def exp(x: Reg) -> Reg:
    """exp(x) = 2^n exp(r), with 2^n in two halves so that overflow and underflow come out right."""
    bounded = _clamp(x, -104, 89)
    rounded = bounded.fma(1 / math.log(2), _ROUNDER)
    n, exponent = rounded - _ROUNDER, rounded.convert("bitcast", INT32) - _bits(_ROUNDER)
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, bounded))
    half = exponent >> 1
    # Underflowing is slow on some processors, and a masked softmax would do it all the time.
    last = (x > -104).select(_power_of_two(exponent - half), 0)
    return (_expm1_near_zero(r) + 1) * _power_of_two(half) * last


def expm1(x: Reg) -> Reg:
    return (x.intrinsic("fabs") < math.log(2) / 2).select(_expm1_near_zero(x), exp(x) - 1)


def log(x: Reg) -> Reg:
    """log(2^n m) = n ln(2) + 2 atanh((m - 1) / (m + 1)), with m within a factor of sqrt(2) of 1."""
    is_tiny = x < float(np.finfo(np.float32).tiny)
    bits = is_tiny.select(x * 2.0**_MANTISSA_BITS, x).convert("bitcast", INT32)
    exponent = (bits - _bits(math.sqrt(0.5))) >> _MANTISSA_BITS
    m = (bits - (exponent << _MANTISSA_BITS)).convert("bitcast", np.float32)
    n = is_tiny.select(exponent - _MANTISSA_BITS, exponent).convert("sitofp", np.float32)
    s = (m - 1) / (m + 1)
    result = n.fma(_LN2_HIGH, n.fma(_LN2_LOW, (s * s * s).fma(_polynomial(s * s, _LOG), s + s)))
    special = x.equals(0).select(-np.inf, (x < 0).select(np.nan, x))
    return ((x > 0) & (x < np.inf)).select(result, special)


def log1p(x: Reg) -> Reg:
    """The ratio undoes the rounding of 1 + x."""
    rounded = x + 1
    return (rounded.equals(1) | x.equals(np.inf)).select(x, log(rounded) * (x / (rounded - 1)))


def _saturating(table: Sequence[Sequence[float]], limit: float) -> Callable[[Reg], Reg]:
    """Return an odd function that is 1 from `limit` on."""

    def function(x: Reg) -> Reg:
        square = x * x
        value = x * _polynomial(square, table[0]) / _polynomial(square, table[1])
        is_flat = square > limit**2
        return is_flat.select(x.like(1).intrinsic("copysign", x), _clamp(value, -1, 1))

    return function


def erfc(x: Reg) -> Reg:
    size = _clamp(x.intrinsic("fabs"), 0, 10.1)
    square = size * size
    # exp would magnify the square's rounding error, so that is taken out again.
    tail = exp(-square) * _polynomial(size, _ERFC[0]) / _polynomial(size, _ERFC[1])
    tail = tail.fma((-size).fma(size, square), tail)
    return (x < 0).select(2 - tail, tail)


FLOAT32: dict[str, Callable[..., Reg]] = {
    "erf": _saturating(_ERF, 3.93),
    "erfc": erfc,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": _saturating(_TANH, 9.02),
}
