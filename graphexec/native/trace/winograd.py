"""3 x 3 convolution with 16 multiplications for each 2 x 2 outputs, not 36: Winograd's F(2 x 2, 3 x 3).

Along one axis, four inputs d and three weights g give two outputs:

    m = (d0 - d2) g0,  (d1 + d2) (g0 + g1 + g2) / 2,  (d2 - d1) (g0 - g1 + g2) / 2,  (d3 - d1) g2
    y = m0 + m1 + m2,  m1 - m2 + m3

Each output depends only on the inputs in its own window. Larger tiles would save more, but lose that,
and several bits of precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphexec.arrays.primitives import Padding, Tensor, is_static, pad, require, sum_of_products, windows
from graphexec.native.constants import shared
from graphexec.native.ir.sizes import bounds, usual
from graphexec.native.trace.tracer import current_trace

_WEIGHTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_PARTNER_SIGNS = np.array([[-1, 1], [-1, -1]])
_OUTPUT_SIGNS = np.array([[1, 1, 1], [1, -1, 1]])
# With fewer channels the transforms cost more than they save, and with fewer outputs the larger weights do.
_MIN_CHANNELS, _MIN_VECTORS, _MIN_OUTPUTS = 64, 8, 100


def suits(x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int]) -> bool:
    return (
        weights.shape[:-2] == (3, 3)
        and {*strides, *dilations} == {1}
        and x.dtype.kind == "f"
        and min(weights.shape[2:])
        >= max(_MIN_CHANNELS, _MIN_VECTORS * current_trace().target.lanes(x.dtype.itemsize))
        and min(map(usual, x.shape[1:3])) > 4
        and usual(math.prod(x.shape[1:-1])) * bounds(x.shape[0])[0] >= _MIN_OUTPUTS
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
    # An infinity would meet itself in a difference, and come out as NaN.
    require(np.isfinite(padded), lambda: "the image is not finite")
    tiles = _transform_inputs(windows(padded, (4, 4), (2, 2), (1, 1)))
    products = multiply(np.moveaxis(tiles, 3, 0), current_trace().derived(_transform_weights, weights))
    return _transform_outputs(products)[:, :height, :width]


def _transform_weights(g: Tensor) -> Tensor:
    """[3, 3, in, out] to [16, in, out]."""
    return shared(np.kron(_WEIGHTS, _WEIGHTS).astype(g.dtype) @ g.reshape(9, -1)).reshape(16, *g.shape[2:])


def _transform_inputs(d: Tensor) -> Tensor:
    """[*tiles, 4, 4, in] to [*tiles, 16, in]. Inputs 0 and 1 pair with input 2, and 2 and 3 with input 1."""
    tiles, channels = d.shape[:3], d.shape[-1]
    own, partners = (slice(None), (2, 2)), (slice(2, 0, -1), (2, 1))

    def picked(rows: tuple[slice, tuple[int, int]], columns: tuple[slice, tuple[int, int]]) -> Tensor:
        return d[..., rows[0], columns[0], :].reshape(*tiles, *rows[1], *columns[1], channels)

    across = _PARTNER_SIGNS.astype(d.dtype)[:, :, None]
    first, second = (picked(rows, own) + across * picked(rows, partners) for rows in (own, partners))
    return (first + across[..., None, None] * second).reshape(*tiles, 16, channels)


def _transform_outputs(m: Tensor) -> Tensor:
    """[16, batch, rows, columns, out] to [batch, 2 * rows, 2 * columns, out]."""
    _, batch, rows, columns, channels = m.shape
    overlapping = windows(m.reshape(1, 4, 4, math.prod(m.shape[1:])), (3, 3), (1, 1), (1, 1))
    terms = overlapping.reshape(2, 2, 3, 3, batch, rows, columns, channels).transpose(4, 5, 0, 6, 1, 7, 2, 3)
    signs = np.einsum("ap,bq->abpq", _OUTPUT_SIGNS, _OUTPUT_SIGNS).astype(m.dtype)[:, None, :, None]
    return sum_of_products(terms, signs, (6, 7)).reshape(batch, 2 * rows, 2 * columns, channels)
