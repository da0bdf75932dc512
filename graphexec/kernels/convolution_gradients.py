"""The gradients of convolutions. That of the input is also the transposed convolution of decoders."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import poll
from graphexec.framework.primitives import Shape, Tensor, conv, matmul, pad, sum_of_products, widened, zeros
from graphexec.framework.registry import kernel
from graphexec.kernels.convolution import check_depthwise, count_groups
from graphexec.kernels.rules import check_rank, check_shape, vector
from graphexec.kernels.sliding import Sizes, Sliding, channels_last, in_format, shape_channels_last
from graphexec.limits import check_size


@dataclass(frozen=True)
class _Forward:
    """The convolution whose gradient is wanted, with its channels last."""

    input_shape: Shape
    filter_shape: Shape
    sliding: Sliding

    def check_gradient(self, dy: Tensor, channels: int) -> None:
        positions = self.sliding.positions(self.input_shape[1:-1])
        check_shape(dy, (self.input_shape[0], *positions, channels), "out_backprop, with its channels last,")

    def groups(self, dy: Tensor) -> int:
        self.check_gradient(dy, self.filter_shape[-1])
        return count_groups(self.input_shape[-1], self.filter_shape)

    def by_multiplier(self, dy: Tensor) -> Tensor:
        """Return a depthwise gradient as [batch, *positions, channels, multiplier]."""
        check_depthwise(self.input_shape[-1], self.filter_shape)
        self.check_gradient(dy, math.prod(self.filter_shape[-2:]))
        return dy.reshape((*dy.shape[:-1], *self.filter_shape[-2:]))


def _split_phases(weights: Tensor, axis: int, stride: int, dilation: int) -> Tensor:
    """Split an axis of the window into [taps, stride]: the taps that reach each phase of the stride."""
    before, size, after = weights.shape[:axis], weights.shape[axis], weights.shape[axis + 1 :]

    def extended(x: Tensor, at: int, amount: int) -> Tensor:
        return pad(x, [(0, amount if each == at else 0) for each in range(x.ndim)])

    if stride > 1 and dilation > 1:
        weights = extended(np.expand_dims(weights, axis + 1), axis + 1, dilation - 1)
        weights = weights.reshape((*before, size * dilation, *after))
    weights = extended(weights, axis, -weights.shape[axis] % stride)
    return np.flip(weights.reshape((*before, weights.shape[axis] // stride, stride, *after)), axis)


def _transposed(dy: Tensor, weights: Tensor, space: Shape, sliding: Sliding) -> Tensor:
    """Compute every phase of the stride as the channels of one convolution, then interleave them."""
    rank, depth, strides = len(space), weights.shape[-2], sliding.strides
    for axis in reversed(range(rank)):
        weights = _split_phases(weights, axis, strides[axis], sliding.dilations[axis])
    weights = weights.transpose(*range(0, 2 * rank, 2), -1, *range(1, 2 * rank, 2), -2)
    weights = weights.reshape((*weights.shape[: rank + 1], math.prod(strides) * depth))
    dilations = [each if stride == 1 else 1 for each, stride in zip(sliding.dilations, strides, strict=True)]
    padding, kept = [], []
    for axis, (stride, (before, _)) in enumerate(zip(strides, sliding.padding, strict=True)):
        reach = (weights.shape[axis] - 1) * dilations[axis]
        first, end = min(before // stride, reach), -(-(before + space[axis]) // stride)
        padding.append((reach - first, max(end - dy.shape[1 + axis], 0)))
        kept.append(slice(start := before - first * stride, start + space[axis]))
    phases = conv(dy, weights, [1] * rank, dilations, padding)
    counts = phases.shape[1:-1]
    order = [at for axis in range(1, rank + 1) for at in (axis, rank + axis)]
    woven = phases.reshape((len(dy), *counts, *strides, depth)).transpose(0, *order, -1)
    return woven.reshape((len(dy), *map(math.prod, zip(counts, strides, strict=True)), depth))[:, *kept]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)


def _grouped_input(dy: Tensor, weights: Tensor, forward: _Forward) -> Tensor:
    groups = forward.groups(dy)
    if not dy.size:
        return zeros(forward.input_shape, dy.dtype)
    pairs = zip(np.split(dy, groups, -1), np.split(weights, groups, -1), strict=True)
    return _joined([_transposed(*pair, forward.input_shape[1:-1], forward.sliding) for pair in pairs])


def _correlation(dy: Tensor, x: Tensor, sliding: Sliding) -> Tensor:
    """Multiplying copies the windows, which overlap, so take one row of the window at a time."""
    patches, flat = sliding.windows(x), dy.reshape(-1, dy.shape[-1])
    rows = []
    for row in np.moveaxis(patches, x.ndim - 1, 0):
        poll()
        check_size(row.shape, row.dtype)
        rows.append(matmul(row.reshape(len(flat), -1).T, flat))
    return np.stack(rows).reshape((*sliding.sizes, x.shape[-1], dy.shape[-1]))


def _grouped_filter(dy: Tensor, x: Tensor, forward: _Forward) -> Tensor:
    groups = forward.groups(dy)
    if not dy.size:
        return zeros(forward.filter_shape, dy.dtype)
    pairs = zip(np.split(dy, groups, -1), np.split(x, groups, -1), strict=True)
    return _joined([_correlation(*pair, forward.sliding) for pair in pairs])


def _depthwise_input(dy: Tensor, weights: Tensor, forward: _Forward) -> Tensor:
    dy = forward.by_multiplier(dy)
    return forward.sliding.spread(
        lambda place: sum_of_products(dy, weights[place], [dy.ndim - 1]), forward.input_shape, dy.dtype
    )


def _depthwise_filter(dy: Tensor, x: Tensor, forward: _Forward) -> Tensor:
    dy = forward.by_multiplier(dy)
    return sum_of_products(forward.sliding.windows(x)[..., None], dy[:, :, :, None, None], range(3))


Gradient = Callable[[Tensor, Tensor, _Forward], Tensor]


def _sizes(x: Tensor) -> Sequence[int]:
    return vector(x, "the sizes")


def _input_gradient(gradient: Gradient, shape_of: Callable[[Tensor], Sequence[int]]) -> Callable[..., Tensor]:
    def backprop_input(
        image: Tensor,
        weights: Tensor,
        out_backprop: Tensor,
        *,
        strides: Sizes,
        padding: str,
        dilations: Sizes,
        data_format: str = "NDHWC",
        explicit_paddings: Sizes = (),
    ) -> Tensor:
        check_rank(weights, len(data_format), "the filter")
        check_rank(out_backprop, len(data_format), "out_backprop")
        dy, given = channels_last(out_backprop, data_format), shape_of(image)
        if len(given) == 2 == dy.ndim - 2:  # The height and the width alone.
            shape = shape_channels_last((len(dy), *given, weights.shape[-2]), "NHWC")
        else:
            shape = shape_channels_last(given, data_format)
        check_size(shape, dy.dtype)
        space, sizes = shape[1:-1], weights.shape[:-2]
        sliding = Sliding.over(space, sizes, strides, padding, data_format, dilations, explicit_paddings)
        if 0 in shape:
            return in_format(zeros(shape, dy.dtype), data_format)
        dx = gradient(widened(dy), widened(weights), _Forward(shape, weights.shape, sliding))
        return in_format(dx.astype(dy.dtype, copy=False), data_format)

    return backprop_input


def _filter_gradient(
    gradient: Gradient, shape_of: Callable[[Tensor], Sequence[int]]
) -> Callable[..., Tensor]:
    def backprop_filter(
        image: Tensor,
        weights: Tensor,
        out_backprop: Tensor,
        *,
        strides: Sizes,
        padding: str,
        dilations: Sizes,
        data_format: str = "NDHWC",
        explicit_paddings: Sizes = (),
    ) -> Tensor:
        check_rank(image, len(data_format), "the input")
        check_rank(out_backprop, len(data_format), "out_backprop")
        x, dy = channels_last(image, data_format), channels_last(out_backprop, data_format)
        check_size(shape := tuple(shape_of(weights)), dy.dtype)
        if len(shape) != x.ndim:
            raise InvalidArgumentError(f"the filter's shape must be {x.ndim} sizes, but is {list(shape)}")
        space, sizes = x.shape[1:-1], shape[:-2]
        sliding = Sliding.over(space, sizes, strides, padding, data_format, dilations, explicit_paddings)
        if 0 in shape:
            return zeros(shape, dy.dtype)
        return gradient(widened(dy), widened(x), _Forward(x.shape, shape, sliding)).astype(
            dy.dtype, copy=False
        )

    return backprop_filter


kernel("Conv2DBackpropInput", "Conv3DBackpropInputV2")(_input_gradient(_grouped_input, _sizes))
kernel("Conv3DBackpropInput")(_input_gradient(_grouped_input, np.shape))
kernel("DepthwiseConv2dNativeBackpropInput")(_input_gradient(_depthwise_input, _sizes))
kernel("Conv2DBackpropFilter", "Conv3DBackpropFilterV2")(_filter_gradient(_grouped_filter, _sizes))
kernel("Conv3DBackpropFilter")(_filter_gradient(_grouped_filter, np.shape))
kernel("DepthwiseConv2dNativeBackpropFilter")(_filter_gradient(_depthwise_filter, _sizes))
