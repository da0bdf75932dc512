"""Arithmetic, comparisons and logic, element by element."""

from __future__ import annotations

from functools import reduce

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor, require, widened
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import STRING, DType, describe
from graphexec.kernels.rules import (
    broadcasting,
    check_broadcast,
    check_same_shape,
    conjugate,
    in_float32,
    truncated_quotient,
)

UNARY = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Exp": np.exp,
    "Floor": np.floor,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "Log": np.log,
    "LogicalNot": np.logical_not,
    "Neg": np.negative,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Tanh": np.tanh,
}
BINARY = {
    "AddV2": np.add,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Sub": np.subtract,
}

for _op, _unary in UNARY.items():
    kernel(_op)(_unary)
for _op, _binary in BINARY.items():
    kernel(_op)(broadcasting(_binary))


@kernel("Add")
@broadcasting
def add(x: Tensor, y: Tensor) -> Tensor:
    return np.asarray(x + y, object) if x.dtype == STRING else x + y


@kernel("AddN")
def add_n(inputs: list[Tensor]) -> Tensor:
    check_same_shape(*inputs)
    return reduce(np.add, map(widened, inputs)).astype(inputs[0].dtype, copy=False)


def _is_integer(x: Tensor) -> bool:
    return x.dtype.kind in "iu"


def _check_divisor(x: Tensor, y: Tensor) -> None:
    if _is_integer(y) and x.size:
        require(y != 0, lambda: "integer division by zero")


@kernel("Div", "RealDiv")
@broadcasting
def divide(x: Tensor, y: Tensor) -> Tensor:
    _check_divisor(x, y)
    return truncated_quotient(x, y)


@kernel("FloorDiv")
@broadcasting
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    _check_divisor(x, y)
    # For floats NumPy's own is exact, where TensorFlow rounds the quotient first: 1 // 0.1 is 10.
    return x // y if _is_integer(x) else np.floor(x / y)


@kernel("FloorMod")
@broadcasting
def floor_mod(x: Tensor, y: Tensor) -> Tensor:
    _check_divisor(x, y)
    return x % y


@kernel("Pow")
@broadcasting
def power(x: Tensor, y: Tensor) -> Tensor:
    if _is_integer(y) and x.size:
        require(y >= 0, lambda: "an integer cannot be raised to a negative power")
    return np.power(x, y)


@kernel("SquaredDifference")
@broadcasting
def squared_difference(x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return difference * conjugate(difference)


@kernel("Rsqrt")
@in_float32
def rsqrt(x: Tensor) -> Tensor:
    return 1 / np.sqrt(x)


@kernel("Erf")
@in_float32
def erf(x: Tensor) -> Tensor:
    from scipy import special

    return special.erf(x)


@kernel("Equal")
def equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool) -> Tensor:
    if x.shape != y.shape:
        pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
        if not incompatible_shape_error and any(a != b and 1 not in (a, b) for a, b in pairs):
            return np.False_
        check_broadcast((x, y))
    return np.equal(x, y)


@kernel("NotEqual")
def not_equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool) -> Tensor:
    return ~equal(x, y, incompatible_shape_error=incompatible_shape_error)


@kernel("SelectV2")
def select_v2(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    check_broadcast((condition, then, otherwise))
    return np.where(condition, then, otherwise)


@kernel("Select")
def select(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    """The condition is a scalar, has a value for each row, or has one for each element."""
    if condition.ndim:
        check_same_shape(then, otherwise)
    if condition.shape not in ((), then.shape[:1], then.shape):
        raise InvalidArgumentError(f"{describe(condition)} cannot choose among the rows of {describe(then)}")
    if then.shape != otherwise.shape:
        return then if condition else otherwise
    return np.where(condition.reshape(condition.shape + (1,) * (then.ndim - condition.ndim)), then, otherwise)


@kernel("Cast")
def cast(x: Tensor, *, DstT: DType) -> Tensor:
    drops_imaginary = x.dtype.kind == "c" and DstT.kind != "c"
    return (x.real if drops_imaginary else x).astype(DstT, copy=False)
