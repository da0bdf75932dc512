"""Convolutions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor, conv, sum_of_products
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import describe
from graphexec.kernels.rules import check_rank
from graphexec.kernels.sliding import Sliding, channels_last, in_format

Sizes = tuple[int, ...]


def _grouped(x: Tensor, weights: Tensor, sliding: Sliding) -> Tensor:
    """Where the filter has fewer input channels than the image, each group of those has its own outputs."""
    depth, outputs = weights.shape[-2:]
    if 0 in weights.shape[:-1] or not x.shape[-1] or x.shape[-1] % depth or outputs % (x.shape[-1] // depth):
        raise InvalidArgumentError(
            f"a filter of {describe(weights)} does not suit {x.shape[-1]} input channels"
        )
    groups = x.shape[-1] // depth
    pairs = zip(np.split(x, groups, -1), np.split(weights, groups, -1), strict=True)
    parts = [conv(*pair, sliding.strides, sliding.dilations, sliding.padding) for pair in pairs]
    return parts[0] if groups == 1 else np.concatenate(parts, -1)


def _depthwise(x: Tensor, weights: Tensor, sliding: Sliding) -> Tensor:
    if x.shape[-1] != weights.shape[-2]:
        raise InvalidArgumentError(
            f"a filter of {describe(weights)} does not suit {x.shape[-1]} input channels"
        )
    y = sum_of_products(sliding.windows(x)[..., None], weights, sliding.window_axes)
    return y.reshape((*y.shape[:-2], y.shape[-2] * y.shape[-1]))


def _convolution(correlate: Callable[[Tensor, Tensor, Sliding], Tensor]) -> Callable[..., Tensor]:
    def convolve(
        image: Tensor,
        weights: Tensor,
        *,
        strides: Sizes,
        padding: str,
        data_format: str,
        dilations: Sizes,
        explicit_paddings: Sizes = (),
    ) -> Tensor:
        check_rank(image, len(data_format), "the input")
        check_rank(weights, len(data_format), "the filter")
        x = channels_last(image, data_format)
        space, sizes = x.shape[1:-1], weights.shape[:-2]
        sliding = Sliding.over(space, sizes, strides, padding, data_format, dilations, explicit_paddings)
        return in_format(correlate(x, weights, sliding), data_format)

    return convolve


convolve = kernel("Conv2D", "Conv3D")(_convolution(_grouped))
kernel("DepthwiseConv2dNative")(_convolution(_depthwise))
