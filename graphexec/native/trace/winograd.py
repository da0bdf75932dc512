"""3 x 3 convolution in fewer multiplications: Winograd's F(m x m, 3 x 3), for tiles of 2 or 4.

Along one axis, a convolution is a product of two polynomials. Each is evaluated at m + 2 points, the values
are multiplied, and the product is interpolated. An output then takes 4 or 2.25 multiplications, not 9.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from graphexec.arrays.primitives import Padding, Tensor, is_static, pad, require, sum_of_products, windows
from graphexec.native.constants import shared
from graphexec.native.ir.sizes import bounds, usual
from graphexec.native.trace.tracer import current_trace

# Beside infinity. Those for tiles of 4 lose fewer bits than the customary 0, 1, -1, 2, -2.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
# With fewer channels the transforms cost more than they save, and with fewer tiles the larger weights do.
_MIN_CHANNELS, _MIN_TILES = 64, 25


class _Transforms(NamedTuple):
    inputs: Any
    weights: Any
    outputs: Any


@cache
def _transforms(tile: int) -> _Transforms:
    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    # Scaling moves the fractions out of the inputs' transform, which is then exact, into the weights'.
    interpolation = np.linalg.inv(evaluation(tile + 2)).T
    scales = np.array([np.abs(row[np.abs(row) > 1e-9]).min() for row in interpolation])[:, None]
    return _Transforms((interpolation / scales).round(9), evaluation(3) * scales, evaluation(tile).T)


def tile_size(x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int]) -> int:
    """Return the size of tile that suits a convolution, or 0 if none does."""
    if not (
        weights.shape[:-2] == (3, 3)
        and {*strides, *dilations} == {1}
        and x.dtype.kind == "f"
        and min(weights.shape[2:]) >= _MIN_CHANNELS
        and is_static(weights)
        and np.isfinite(weights).all()
    ):
        return 0
    sides = list(map(usual, x.shape[1:3]))
    pixels = math.prod(sides) * bounds(x.shape[0])[0]
    suiting = (tile for tile in (4, 2) if min(sides) > 2 * tile and pixels >= _MIN_TILES * tile**2)
    return next(suiting, 0)


def conv(
    x: Tensor, weights: Tensor, padding: Padding, tile: int, multiply: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`multiply` takes [point, *tiles, in] and [point, in, out] to [point, *tiles, out]."""
    sides = [size + sum(pair) - 2 for size, pair in zip(x.shape[1:3], padding, strict=True)]
    whole_tiles = [
        (before, after + -size % tile) for size, (before, after) in zip(sides, padding, strict=True)
    ]
    padded = pad(x, [(0, 0), *whole_tiles, (0, 0)])
    # An infinity would meet itself in a difference, and come out as NaN. So would a sum that overflows.
    require(abs(padded) < np.finfo(x.dtype).max ** 0.5, lambda: "the image is not finite")
    transformed = current_trace().derived(_transform_weights, weights, tile)
    products = multiply(np.moveaxis(_transform_inputs(padded, tile), 3, 0), transformed)
    return _transform_outputs(products, tile)[:, : sides[0], : sides[1]]


def _transform_weights(g: Tensor, tile: int) -> Tensor:
    """[3, 3, in, out] to [point, in, out]."""
    matrix = _transforms(tile).weights
    return shared(np.kron(matrix, matrix).astype(g.dtype) @ g.reshape(9, -1)).reshape(-1, *g.shape[2:])


def _applied(matrix: Any, x: Tensor) -> Tensor:
    """Multiply a small matrix by the last two axes of x."""
    return sum_of_products(x[..., None, :, :], matrix.astype(x.dtype)[..., None], [x.ndim - 1])


def _transform_inputs(d: Tensor, tile: int) -> Tensor:
    """[batch, height, width, in] to [batch, rows, columns, point, in]."""
    matrix, span, channels = _transforms(tile).inputs, tile + 2, d.shape[-1]
    down = _applied(matrix, windows(d, (span, 1), (tile, 1), (1, 1))[..., 0, :])
    across = windows(down.reshape(*down.shape[:3], span * channels), (1, span), (1, tile), (1, 1))
    tiles = across.shape[:3]
    return _applied(matrix, across.reshape(*tiles, span, span, channels).swapaxes(3, 4)).reshape(
        *tiles, span**2, channels
    )


def _transform_outputs(m: Tensor, tile: int) -> Tensor:
    """[point, batch, rows, columns, out] to [batch, height, width, out]."""
    matrix, (_, batch, rows, columns, channels) = _transforms(tile).outputs, m.shape
    down = _applied(matrix, m.reshape(tile + 2, tile + 2, *m.shape[1:]).transpose(2, 3, 4, 1, 0, 5))
    return _applied(matrix, down.transpose(0, 1, 4, 2, 3, 5)).reshape(
        batch, tile * rows, tile * columns, channels
    )
