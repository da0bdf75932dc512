"""Ops that shift and scale each channel."""

from __future__ import annotations

import math

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.op_kernel import NodeContext
from graphexec.framework.primitives import Tensor, reduce, widened
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import describe
from graphexec.kernels.rules import check_min_rank, check_rank
from graphexec.kernels.sliding import channels_last, in_format


def check_channels(x: Tensor, **vectors: Tensor) -> None:
    for name, each in vectors.items():
        if each.shape != x.shape[-1:]:
            raise InvalidArgumentError(f"{name} must hold {x.shape[-1]} channels, but is {describe(each)}")


@kernel("BiasAdd", "BiasAddV1")
def bias_add(value: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    check_min_rank(value, 2, "the value")
    x = channels_last(value, data_format)
    check_channels(x, bias=bias)
    return in_format(x + bias, data_format)


@kernel("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    image: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
    ctx: NodeContext,
) -> tuple[Tensor, ...]:
    """Return the result, the running mean and variance, and those that were used."""
    check_rank(image, 5 if image.ndim > 4 else 4, "x")
    x = widened(channels_last(image, data_format))
    check_channels(x, scale=scale, offset=offset)
    if not is_training or exponential_avg_factor != 1:
        check_channels(x, mean=mean, variance=variance)
    running = [mean, variance]
    if is_training:
        mean, variance, unbiased = _moments(x)
        pairs = zip(running, (mean, unbiased), strict=True)
        running = [_moving_average(old, new, exponential_avg_factor) for old, new in pairs]
    y = normalized(x, scale, offset, mean, variance, epsilon)
    statistics = [each.astype(scale.dtype, copy=False) for each in (*running, mean, variance)]
    unused = [np.zeros((), scale.dtype)] * (len(ctx.output_types) - 5)
    return in_format(y.astype(image.dtype, copy=False), data_format), *statistics, *unused


def normalized(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    return (x - mean) * (scale / np.sqrt(widened(variance) + epsilon)) + offset


def _moments(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each channel's mean, its variance, and that with Bessel's correction."""
    axes, count = range(x.ndim - 1), math.prod(x.shape[:-1])
    mean = reduce(np.add, x, axes) / count
    variance = reduce(np.add, np.square(x - mean), axes) / count
    return mean, variance, variance * (count / max(count - 1, 1))


def _moving_average(old: Tensor, new: Tensor, weight: float) -> Tensor:
    return new if weight == 1 else (1 - weight) * old + weight * new
