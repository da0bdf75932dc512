"""Arithmetic, comparisons and logic, element by element."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from graphexec.arrays.primitives import Tensor, is_one, is_static, require, small_power, widened
from graphexec.errors import FailedPreconditionError, InternalError, InvalidArgumentError, OpError
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import STRING, DType, describe, storage
from graphexec.kernels.math.complex_numbers import complex_
from graphexec.kernels.rules import (
    broadcasting,
    check_broadcast,
    check_min_rank,
    check_same_shape,
    conjugate,
    in_float32,
    is_float,
    nan_as,
    truncated_quotient,
)
from graphexec.kernels.text.strings import join_columns


def _flushed(x: Tensor) -> Tensor:
    """Arithmetic flushes a denormal to zero, but C's functions would tell the two apart by their bits."""
    return x * x.dtype.type(1)


def _log(x: Tensor) -> Tensor:
    return np.log(_flushed(x) if is_float(x) else x)


UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Invert": np.invert,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "Log": _log,
    "Log1p": np.log1p,
    "LogicalNot": np.logical_not,
    "Neg": np.negative,
    "Rint": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
BINARY = {
    "AddV2": np.add,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "NextAfter": np.nextafter,
    "Sub": np.subtract,
}

for _op, _unary in UNARY.items():
    kernel(_op)(_unary)
for _op, _binary in BINARY.items():
    kernel(_op)(broadcasting(_binary))


@kernel("Add")
@broadcasting
def add(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype != STRING:
        return x + y
    return join_columns(b"", list(np.broadcast_arrays(x, y)) if x.ndim and y.ndim else [x, y])


@kernel("AddN", "AccumulateNV2")
def add_n(inputs: list[Tensor]) -> Tensor:
    check_same_shape(*inputs)
    return reduce(np.add, map(widened, inputs)).astype(inputs[0].dtype, copy=False)


def _is_integer(x: Tensor) -> bool:
    return x.dtype.kind in "iu"


def _check_divisor(x: Tensor, y: Tensor, status: type[OpError] = InvalidArgumentError) -> None:
    if _is_integer(y) and x.size:
        require(y != 0, lambda: "integer division by zero", status)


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
    return x % (_flushed(y) if is_float(y) else y)


@kernel("TruncateDiv")
@broadcasting
def truncate_divide(x: Tensor, y: Tensor) -> Tensor:
    _check_divisor(x, y, InternalError)  # That is TensorFlow's status, for this op and TruncateMod.
    return truncated_quotient(x, y) if _is_integer(x) else np.trunc(x / y)


@kernel("TruncateMod")
@broadcasting
def truncate_mod(x: Tensor, y: Tensor) -> Tensor:
    _check_divisor(x, y, InternalError)
    return np.fmod(x, y)


@kernel("Mod")
@broadcasting
def mod(x: Tensor, y: Tensor) -> Tensor:
    _check_divisor(x, y)
    return np.fmod(x, y)


def _zero_where(condition: Tensor, x: Tensor) -> Tensor:
    return np.where(condition, x.dtype.type(0), x)


@kernel("DivNoNan")
@broadcasting
def divide_no_nan(x: Tensor, y: Tensor) -> Tensor:
    # A complex divisor counts as zero once its square underflows.
    return _zero_where((y * conjugate(y) if y.dtype.kind == "c" else y) == 0, x / y)


@kernel("MulNoNan")
@broadcasting
def multiply_no_nan(x: Tensor, y: Tensor) -> Tensor:
    return _zero_where(y == 0, x * y)


@kernel("Xdivy")
@broadcasting
def x_divided_by_y(x: Tensor, y: Tensor) -> Tensor:
    return _zero_where(x == 0, x / y)


@kernel("Xlogy")
@broadcasting
def x_log_y(x: Tensor, y: Tensor) -> Tensor:
    return _zero_where(x == 0, x * _log(y))


@kernel("Xlog1py")
@broadcasting
def x_log1p_y(x: Tensor, y: Tensor) -> Tensor:
    return _zero_where(x == 0, x * np.log1p(y))


@kernel("Inv", "Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return divide(x.dtype.type(1), x)


@kernel("Round")
def round_(x: Tensor) -> Tensor:
    return x if _is_integer(x) else np.rint(x)


@kernel("ClipByValue")
def clip_by_value(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    check_same_shape(x, *(bound for bound in (low, high) if bound.ndim))
    if x.dtype.kind == "c":
        return complex_(*(clip_by_value(part(x), part(low), part(high)) for part in (np.real, np.imag)))
    return np.maximum(np.minimum(x, nan_as(np.inf, high)), nan_as(-np.inf, low))


def _shift(ufunc: np.ufunc) -> Callable[[Tensor, Tensor], Tensor]:
    def shift(x: Tensor, y: Tensor) -> Tensor:
        return ufunc(x, np.minimum(np.maximum(y, 0), 8 * y.dtype.itemsize - 1))

    return shift


kernel("LeftShift")(broadcasting(_shift(np.left_shift)))
kernel("RightShift")(broadcasting(_shift(np.right_shift)))


@kernel("PopulationCount")
def population_count(x: Tensor) -> Tensor:
    return np.bitwise_count(x.astype(f"u{x.dtype.itemsize}"))  # NumPy would count those of the magnitude.


@kernel("Atan2")
@broadcasting
def atan2(y: Tensor, x: Tensor) -> Tensor:
    return np.arctan2(_flushed(y), _flushed(x))


@kernel("Pow")
@broadcasting
def power(x: Tensor, y: Tensor) -> Tensor:
    if _is_integer(y) and x.size:
        require(y >= 0, lambda: "an integer cannot be raised to a negative power")
    if (product := small_power(x, y)) is not None:
        return product
    if x.dtype.kind == "f" and is_static(x) and is_static(y):
        x = _safe_for_square_roots(_flushed(x), y := _flushed(y))
    return np.power(x, y)


def _safe_for_square_roots(x: Tensor, y: Tensor) -> Tensor:
    """For a broadcast 0.5 NumPy calls sqrt, which unlike pow heeds the sign of a zero or an infinity."""
    if not (np.count_nonzero(is_half := y == 0.5) and np.signbit(x).any()):
        return x
    return np.where(is_half & ((x == 0) | np.isinf(x)), abs(x), x)


@kernel("SquaredDifference")
@broadcasting
def squared_difference(x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return difference * conjugate(difference)


@kernel("Rsqrt")
@in_float32
def rsqrt(x: Tensor) -> Tensor:
    return 1 / np.sqrt(x)


@kernel("Cross")
def cross(a: Tensor, b: Tensor) -> Tensor:
    check_same_shape(a, b)
    check_min_rank(a, 1, "a")
    if a.shape[-1] != 3:
        raise FailedPreconditionError(f"the last axis of {describe(a)} must have size 3")
    pairs = (1, 2), (2, 0), (0, 1)
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)


@kernel("ApproximateEqual")
def approximate_equal(x: Tensor, y: Tensor, *, tolerance: float) -> Tensor:
    check_same_shape(x, y)
    return abs(x - y) <= x.dtype.type(tolerance)


@kernel("Equal")
def equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool) -> Tensor:
    pairs = () if incompatible_shape_error else zip(x.shape[::-1], y.shape[::-1], strict=False)
    if any(not (is_one(a) or is_one(b)) and a != b and 1 not in (a, b) for a, b in pairs):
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
    check_same_shape(then, otherwise)
    if condition.shape not in ((), then.shape[:1], then.shape):
        raise InvalidArgumentError(f"{describe(condition)} cannot choose among the rows of {describe(then)}")
    return np.where(condition.reshape(condition.shape + (1,) * (then.ndim - condition.ndim)), then, otherwise)


@kernel("Cast")
def cast(x: Tensor, *, DstT: DType, Truncate: bool = False) -> Tensor:
    dtype = storage(DstT)
    if dtype.kind in "iu" and is_float(x):
        return _to_integer(widened(x), dtype)
    x = x.real if x.dtype.kind == "c" and dtype.kind != "c" else x
    return (_truncated(x, DstT) if Truncate else x).astype(dtype, copy=False)


def _to_integer(x: Tensor, dtype: DType) -> Tensor:
    """TensorFlow's vector code reaches a small integer through int32, and saturates. NumPy would wrap."""
    if dtype.itemsize <= 2:
        limits = np.iinfo(dtype)
        x = np.clip(x.astype(np.int32), np.int32(limits.min), np.int32(limits.max))
    elif dtype == np.uint32:  # Out of range, NumPy's own answer depends on the element's position.
        x = x.astype(np.int64)
    elif dtype == np.uint64:  # A negative number wraps on x86, but Arm would give 0.
        return np.where(x < 0, x.astype(np.int64).astype(dtype), x.astype(dtype))
    return x.astype(dtype)


_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def _truncated(x: Tensor, dtype: DType) -> Tensor:
    """Clear the bits of a float that a narrower one lacks, so that the cast cannot round up."""
    if x.dtype.kind == "c":
        return complex_(*(_truncated(part, np.finfo(dtype).dtype) for part in (x.real, x.imag)))
    if x.dtype.name not in _MANTISSA_BITS or dtype.name not in _MANTISSA_BITS or x.dtype.itemsize < 4:
        return x
    spare = max(_MANTISSA_BITS[x.dtype.name] - _MANTISSA_BITS[dtype.name], 0)
    return np.where(x != x, x, (np.asarray(x).view(f"u{x.dtype.itemsize}") >> spare << spare).view(x.dtype))


@kernel("Bitcast")
def bitcast(x: Tensor, *, type: DType) -> Tensor:
    """A narrower type adds a last axis, and a wider one takes it away."""
    old, new = x.dtype.itemsize, type.itemsize
    if old < new and x.shape[-1:] != (new // old,):
        raise InvalidArgumentError(f"the last axis of {describe(x)} must hold {new} bytes")
    if old == new:
        return x.view(storage(type))
    shape = x.shape[:-1] if old < new else (*x.shape, old // new)
    return np.ravel(x).view(storage(type)).reshape(shape)
