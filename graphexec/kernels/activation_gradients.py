"""The gradients of activations, and of the bias added before them."""

from __future__ import annotations

import numpy as np

from graphexec.framework.primitives import Tensor, reduce
from graphexec.framework.registry import kernel
from graphexec.kernels.rules import check_min_rank, check_same_shape, in_float32
from graphexec.kernels.sliding import channels_last


@kernel("ReluGrad")
def relu_grad(gradients: Tensor, features: Tensor) -> Tensor:
    check_same_shape(gradients, features)
    return gradients * (features > 0).astype(gradients.dtype)  # A NaN gets through, as in TensorFlow.


@kernel("SigmoidGrad")
@in_float32
def sigmoid_grad(y: Tensor, dy: Tensor) -> Tensor:
    check_same_shape(y, dy)
    return dy * y * (1 - y)


@kernel("TanhGrad")
@in_float32
def tanh_grad(y: Tensor, dy: Tensor) -> Tensor:
    check_same_shape(y, dy)
    return dy * (1 - y * y)


@kernel("BiasAddGrad")
def bias_add_grad(gradients: Tensor, *, data_format: str) -> Tensor:
    check_min_rank(gradients, 2, "the gradients")
    return reduce(np.add, channels_last(gradients, data_format), range(gradients.ndim - 1))
