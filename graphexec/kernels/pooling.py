"""Pooling."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor, extreme, reduce, widened
from graphexec.framework.registry import kernel
from graphexec.kernels.rules import check_rank
from graphexec.kernels.sliding import Sliding, channels_last, in_format, spatial

Sizes = tuple[int, ...]


def _largest(x: Tensor, sliding: Sliding) -> Tensor:
    lowest = x.dtype.type(extreme(x.dtype, high=False))
    return reduce(np.maximum, sliding.windows(x, lowest), sliding.window_axes)


def _average(x: Tensor, sliding: Sliding) -> Tensor:
    """Padding does not count, so a window at the edge divides by less."""
    wide = widened(x)
    inside = np.ones((1, *x.shape[1:-1], 1), wide.dtype)
    total, count = (reduce(np.add, sliding.windows(each), sliding.window_axes) for each in (wide, inside))
    return (total / count).astype(x.dtype, copy=False)


def _pooling(summarize: Callable[[Tensor, Sliding], Tensor]) -> Callable[..., Tensor]:
    def pool(
        image: Tensor,
        *,
        ksize: Sizes,
        strides: Sizes,
        padding: str,
        data_format: str,
        explicit_paddings: Sizes = (),
    ) -> Tensor:
        x = channels_last(image, data_format)
        check_rank(image, len(data_format), "the input")
        sizes = spatial(ksize, data_format, "ksize")
        sliding = Sliding.over(x.shape[1:-1], sizes, strides, padding, data_format, None, explicit_paddings)
        if any(max(amounts) >= size for amounts, size in zip(sliding.padding, sizes, strict=True)):
            raise InvalidArgumentError(
                f"the padding {sliding.padding} must be smaller than the window of {list(sizes)}"
            )
        return in_format(summarize(x, sliding), data_format)

    return pool


kernel("MaxPool", "MaxPool3D")(_pooling(_largest))
kernel("AvgPool", "AvgPool3D")(_pooling(_average))
