"""Gradients of arithmetic, from the forward op's output `y` and the incoming gradient `dy`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphexec.framework.primitives import Tensor
from graphexec.framework.registry import kernel
from graphexec.kernels.rules import check_same_shape, conjugate, in_float32


def _gradient(formula: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    @in_float32
    def gradient(y: Tensor, dy: Tensor) -> Tensor:
        """Where no gradient comes in none goes out, even if the slope is infinite."""
        check_same_shape(y, dy)
        return np.where(dy == 0, 0, formula(conjugate(y), dy))

    return gradient


kernel("InvGrad", "ReciprocalGrad")(_gradient(lambda y, dy: -dy * y * y))
kernel("RsqrtGrad")(_gradient(lambda y, dy: -0.5 * (dy * y) * (y * y)))
kernel("SqrtGrad")(_gradient(lambda y, dy: 0.5 * dy / y))
