"""3 x 3 convolution with 16 multiplications for each 2 x 2 outputs, not 36: Winograd's F(2 x 2, 3 x 3).

Along one axis, four inputs d and three weights g give two outputs:

    m = (d0 - d2) g0,  (d1 + d2) (g0 + g1 + g2) / 2,  (d2 - d1) (g0 - g1 + g2) / 2,  (d3 - d1) g2
    y = m0 + m1 + m2,  m1 - m2 + m3

Each output depends only on the inputs in its own window. Tiles of four would save ResNet-50 a twentieth of
its time, but lose that, and several bits of precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphexec.arrays.primitives import Padding, Tensor, is_static, pad, require, sum_of_products, windows
from graphexec.native.constants import shared
from graphexec.native.ir.sizes import bounds, usual
from graphexec.native.trace.tracer import current_trace

_INPUTS = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, -1, 0, 1]])
_WEIGHTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_OUTPUTS = np.array([[1, 1, 1, 0], [0, 1, -1, 1]])
# With fewer channels the transforms cost more than they save, and with fewer outputs the larger weights do.
_MIN_CHANNELS, _MIN_OUTPUTS = 64, 100


def suits(x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int]) -> bool:
    return (
        weights.shape[:-2] == (3, 3)
        and {*strides, *dilations} == {1}
        and x.dtype.kind == "f"
        and min(weights.shape[2:]) >= _MIN_CHANNELS
        and min(map(usual, x.shape[1:3])) > 4
        and usual(math.prod(x.shape[1:-1])) * max(bounds(x.shape[0])[0], 1) >= _MIN_OUTPUTS
        and is_static(weights)
        and bool(np.isfinite(weights).all())
    )


def conv(
    x: Tensor, weights: Tensor, padding: Padding, multiply: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`multiply` takes [16, *tiles, in] and [16, in, out] to [16, *tiles, out]."""
    height, width = (size + sum(pair) - 2 for size, pair in zip(x.shape[1:3], padding, strict=True))
    whole_tiles = [
        (before, after + -size % 2) for size, (before, after) in zip((height, width), padding, strict=True)
    ]
    padded = pad(x, [(0, 0), *whole_tiles, (0, 0)])
    # An infinity, given or reached in a sum, would meet itself in a difference and come out as NaN.
    require(abs(padded) < np.finfo(x.dtype).max ** 0.5, lambda: "the image is nearly infinite")
    transformed = current_trace().derived(_transform_weights, weights)
    products = multiply(np.moveaxis(_transform_inputs(padded), 3, 0), transformed)
    return _transform_outputs(products)[:, :height, :width]


def _transform_weights(g: Tensor) -> Tensor:
    """[3, 3, in, out] to [16, in, out]."""
    return shared(np.kron(_WEIGHTS, _WEIGHTS).astype(g.dtype) @ g.reshape(9, -1)).reshape(16, *g.shape[2:])


def _transform_inputs(d: Tensor) -> Tensor:
    """[batch, height, width, in] to [batch, rows, columns, 16, in]."""
    channels, down = d.shape[-1], _applied(_INPUTS, windows(d, (4, 1), (2, 1), (1, 1))[..., 0, :])
    across = windows(down.reshape(*down.shape[:3], 4 * channels), (1, 4), (1, 2), (1, 1))
    tiles = across.shape[:3]
    return _applied(_INPUTS, across.reshape(*tiles, 4, 4, channels).swapaxes(3, 4)).reshape(
        *tiles, 16, channels
    )


def _transform_outputs(m: Tensor) -> Tensor:
    """[16, batch, rows, columns, out] to [batch, 2 * rows, 2 * columns, out]."""
    _, batch, rows, columns, channels = m.shape
    down = _applied(_OUTPUTS, m.reshape(4, 4, *m.shape[1:]).transpose(2, 3, 4, 1, 0, 5))
    return _applied(_OUTPUTS, down.transpose(0, 1, 4, 2, 3, 5)).reshape(
        batch, 2 * rows, 2 * columns, channels
    )


def _applied(matrix: Any, x: Tensor) -> Tensor:
    """Multiply a small matrix by the last two axes of x."""
    return sum_of_products(x[..., None, :, :], matrix.astype(x.dtype)[..., None], [x.ndim - 1])
