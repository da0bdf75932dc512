"""The gradients of activations, and of the bias added before them."""

from __future__ import annotations

import numpy as np

from graphexec.framework.primitives import Tensor, reduce
from graphexec.framework.registry import kernel
from graphexec.kernels.activations import SELU_ALPHA, SELU_SCALE
from graphexec.kernels.rules import check_min_rank, check_same_shape, in_float32
from graphexec.kernels.sliding import channels_last


@kernel("ReluGrad")
def relu_grad(gradients: Tensor, features: Tensor) -> Tensor:
    check_same_shape(gradients, features)
    return gradients * (features > 0).astype(gradients.dtype)  # A NaN gets through, as in TensorFlow.


@kernel("Relu6Grad")
def relu6_grad(gradients: Tensor, features: Tensor) -> Tensor:
    check_same_shape(gradients, features)
    return gradients * ((features > 0) & (features < 6)).astype(gradients.dtype)


@kernel("LeakyReluGrad")
@in_float32
def leaky_relu_grad(gradients: Tensor, features: Tensor, *, alpha: float) -> Tensor:
    check_same_shape(gradients, features)
    return np.where(features > 0, gradients, gradients * alpha)


@kernel("EluGrad")
@in_float32
def elu_grad(gradients: Tensor, outputs: Tensor) -> Tensor:
    check_same_shape(gradients, outputs)
    return np.where(outputs < 0, gradients * (outputs + 1), gradients)


@kernel("SeluGrad")
@in_float32
def selu_grad(gradients: Tensor, outputs: Tensor) -> Tensor:
    check_same_shape(gradients, outputs)
    return gradients * np.where(outputs < 0, outputs + SELU_SCALE * SELU_ALPHA, SELU_SCALE)


@kernel("SoftplusGrad")
@in_float32
def softplus_grad(gradients: Tensor, features: Tensor) -> Tensor:
    check_same_shape(gradients, features)
    return gradients / (1 + np.exp(-features))


@kernel("SoftsignGrad")
@in_float32
def softsign_grad(gradients: Tensor, features: Tensor) -> Tensor:
    check_same_shape(gradients, features)
    return gradients / np.square(1 + np.abs(features))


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
