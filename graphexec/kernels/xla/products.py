"""General products and convolutions, on the kernels of Einsum and Conv2D."""

from __future__ import annotations

import string
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphexec.arrays.primitives import Padding, Tensor, static, zeros
from graphexec.errors import InvalidArgumentError
from graphexec.graph.dtypes import DType, describe
from graphexec.graph.shapes import Axes
from graphexec.kernels.nn.convolution import depthwise, grouped
from graphexec.kernels.nn.convolution_gradients import transposed_convolution
from graphexec.kernels.rules import any_negative, check_shape, distinct_axes
from graphexec.kernels.sliding import Sliding
from graphexec.kernels.xla.windows import padded

_LABELS = string.ascii_letters + "".join(map(chr, range(0x100, 0x180)))  # enough for two of any rank


def dot_equation(ranks: Sequence[int], batch: Sequence[Axes], contracted: Sequence[Axes]) -> str:
    """Write a general product for Einsum. Each argument has an entry for each of the two operands."""
    left, right = list(_LABELS[: ranks[0]]), list(_LABELS[ranks[0] : sum(ranks)])
    paired = [distinct_axes([*batch[side], *contracted[side]], ranks[side]) for side in (0, 1)]
    if len(batch[0]) != len(batch[1]) or len(paired[0]) != len(paired[1]):
        raise InvalidArgumentError("the operands must have as many axes of batch, and to contract")
    for own, other in zip(*paired, strict=True):
        right[other] = left[own]
    free = [label for label in left + right if (label in left) != (label in right)]
    return f"{''.join(left)},{''.join(right)}->{''.join([left[axis] for axis in batch[0]] + free)}"


def accumulator(operands: Sequence[DType], result: DType) -> DType:
    """Return the type to multiply in: the result's, unless an operand's holds more."""
    if result.kind == "b":
        return np.dtype(np.int64)  # A sum of truths is then a count, which is true if any is.
    return max([result, *operands], key=lambda dtype: (dtype.kind == "c", dtype.kind in "fV", dtype.itemsize))


def convolution_axes(numbers: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Turn XLA's dimension numbers into those of `convolution`."""
    axes = {
        f"{side}_axes": (
            numbers[f"{side}_batch_dimension"],
            *numbers[f"{side}_spatial_dimensions"],
            numbers[f"{side}_feature_dimension"],
        )
        for side in ("input", "output")
    }
    features = numbers["kernel_input_feature_dimension"], numbers["kernel_output_feature_dimension"]
    return axes | {"kernel_axes": (*numbers["kernel_spatial_dimensions"], *features)}


def convolution(
    lhs: Tensor,
    rhs: Tensor,
    padding: Tensor,
    *,
    input_axes: Axes,
    kernel_axes: Axes,
    output_axes: Axes,
    window_strides: Sequence[int],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    feature_group_count: int,
    batch_group_count: int,
) -> Tensor:
    """The axes are listed as (batch, *space, features), and the kernel's as (*space, in, out)."""
    x, weights = lhs.transpose(input_axes), rhs.transpose(kernel_axes)
    check_shape(padding, (x.ndim - 2, 2), "the padding")
    steps = window_strides, lhs_dilation, rhs_dilation
    if weights.ndim != x.ndim or any(len(each) != x.ndim - 2 or min(each, default=1) < 1 for each in steps):
        raise InvalidArgumentError(
            f"{describe(lhs)} needs a window, and positive steps, for each axis of space"
        )
    if x.shape[-1] != weights.shape[-2] * feature_group_count or batch_group_count < 1:
        raise InvalidArgumentError(f"{describe(rhs)} does not suit the features of {describe(lhs)}")
    if batch_group_count > 1:  # Each group of the batch becomes a group of features.
        groups = x.reshape((batch_group_count, x.shape[0] // batch_group_count, *x.shape[1:]))
        x = np.moveaxis(groups, 0, -2).reshape((*groups.shape[1:-1], batch_group_count * x.shape[-1]))
    if x.ndim == 2:
        y = _convolve(x[:, None], weights[None], [(0, 0)], [1], [1], [1])[:, 0]
    else:
        y = _convolve(x, weights, static(padding), *steps)
    return y.transpose([list(output_axes).index(axis) for axis in range(y.ndim)])


def _convolve(
    x: Tensor, weights: Tensor, padding: Padding, strides: Axes, spacing: Axes, dilations: Axes
) -> Tensor:
    sizes, (depth, outputs) = weights.shape[:-2], weights.shape[-2:]
    reaches = [(size - 1) * dilation for size, dilation in zip(sizes, dilations, strict=True)]
    space = [
        max((((length - 1) * step + 1 if length else 0) + sum(pair) - reach - 1) // stride + 1, 0)
        for length, step, pair, reach, stride in zip(
            x.shape[1:-1], spacing, padding, reaches, strides, strict=True
        )
    ]
    if not (x.size and weights.size and all(space)):
        return zeros((x.shape[0], *space, outputs), x.dtype)
    if max(spacing) > 1 and max(strides) == 1 and depth == x.shape[-1]:
        # This is the gradient of a strided convolution, which skips the zeros between the elements.
        forward = [[reach - amount for amount in pair] for reach, pair in zip(reaches, padding, strict=True)]
        if not any(map(any_negative, forward)):
            flipped = np.flip(weights, tuple(range(len(sizes)))).swapaxes(-1, -2)
            sliding = Sliding(sizes, spacing, dilations, forward)
            return transposed_convolution(x, flipped, (x.shape[0], *space, outputs), sliding)
    if max(spacing) > 1 or any(map(any_negative, padding)):
        x = padded(x, x.dtype.type(0), [(0, 0), *padding, (0, 0)], [1, *spacing, 1])
        padding = [(0, 0)] * len(sizes)
    sliding = Sliding(sizes, strides, dilations, padding)
    if depth == 1 and x.shape[-1] > 1:
        return depthwise(x, weights.reshape((*sizes, x.shape[-1], outputs // x.shape[-1])), sliding)
    return grouped(x, weights, sliding)
