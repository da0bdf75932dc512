"""Activation functions."""

from __future__ import annotations

import numpy as np

from graphexec.framework.primitives import Tensor, reduce
from graphexec.framework.registry import kernel
from graphexec.kernels.rules import check_min_rank, in_float32


@kernel("Relu")
def relu(features: Tensor) -> Tensor:
    return np.maximum(features, features.dtype.type(0))


@kernel("Relu6")
def relu6(features: Tensor) -> Tensor:
    return np.minimum(relu(features), features.dtype.type(6))


@kernel("LeakyRelu")
@in_float32
def leaky_relu(features: Tensor, *, alpha: float) -> Tensor:
    return np.where(features > 0, features, features * alpha)


@kernel("Sigmoid")
@in_float32
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + np.exp(-x))


def _shifted(logits: Tensor) -> Tensor:
    """Move each row's largest logit to zero, so that exp cannot overflow."""
    check_min_rank(logits, 1, "the logits")
    return logits - reduce(np.maximum, logits, [-1], keepdims=True)


@kernel("Softmax")
@in_float32
def softmax(logits: Tensor) -> Tensor:
    weights = np.exp(_shifted(logits))
    return weights * (1 / reduce(np.add, weights, [-1], keepdims=True))


@kernel("LogSoftmax")
@in_float32
def log_softmax(logits: Tensor) -> Tensor:
    shifted = _shifted(logits)
    return shifted - np.log(reduce(np.add, np.exp(shifted), [-1], keepdims=True))
