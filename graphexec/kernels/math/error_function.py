"""Erf and Erfc, which GELU applies to whole layers.

SciPy takes one element at a time, in float64. So a large float32 array goes through rational functions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from graphexec.arrays import polynomials
from graphexec.arrays.primitives import Tensor, is_static, special
from graphexec.framework.registry import kernel
from graphexec.kernels.rules import in_float32

_LARGE = 2048
_BLOCK = 1 << 15  # This many elements stay in the cache from one pass to the next.


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def _erf(x: Tensor) -> Tensor:
    x = x.clip(-4.5, 4.5)  # The fit has passed 1 by here.
    square = x * x
    return (x * _polynomial(square, polynomials.ERF[0]) / _polynomial(square, polynomials.ERF[1])).clip(-1, 1)


def _erfc(x: Tensor) -> Tensor:
    size = abs(x).clip(0, 10.1)
    tail = (
        np.exp(-size * size) * _polynomial(size, polynomials.ERFC[0]) / _polynomial(size, polynomials.ERFC[1])
    )
    return abs((x < 0) * np.float32(2) - tail)


def _error_function(name: str, fit: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    @in_float32
    def error_function(x: Tensor) -> Tensor:
        if is_static(x) and x.dtype == np.float32 and x.size >= _LARGE:
            flat, y = x.reshape(-1), np.empty(x.size, x.dtype)
            for start in range(0, x.size, _BLOCK):
                y[start : start + _BLOCK] = fit(flat[start : start + _BLOCK])
            return y.reshape(x.shape)
        return special(name, x)

    return error_function


erf = kernel("Erf")(_error_function("erf", _erf))
kernel("Erfc")(_error_function("erfc", _erfc))
