"""The instructions for each function of `ir/elementwise.py`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from graphexec.native.ir.types import FLOAT32, INT32, INT64, STRING, DType, is_half
from graphexec.native.llvm import strings, transcendental
from graphexec.native.llvm.builder import Reg
from graphexec.native.target import host


def _is_nan(x: Reg) -> Reg:
    return x.differs(x)


def _equal(x: Reg, y: Reg) -> Reg:
    return strings.equal(x, y) if x.dtype == STRING else x.equals(y)


def _flushed(x: Reg) -> Reg:
    """Zero a denormal, if the processor's mode says so. Arithmetic does that, but a select copies bits."""
    # LLVM 22 cannot compile `canonicalize` on two lanes, and drops an addition of a constant -0.
    return x + x.like(0).intrinsic("copysign", x) if x.dtype.kind == "f" else x


def _extreme(beats: Callable[[Reg, Reg], Reg], spreads_nan: bool) -> Callable[[Reg, Reg], Reg]:
    """As on NumPy, the second operand wins a tie of 0 and -0, except on Arm, where -0 is the less."""
    on_arm = ("max" if beats is operator.gt else "min") + ("imum" if spreads_nan else "num")

    def choose(x: Reg, y: Reg) -> Reg:
        if x.dtype.kind == "f" and host().is_arm:
            return _flushed(x.intrinsic(on_arm, y))
        return _flushed(_is_nan(x if spreads_nan else y).select(x, beats(x, y).select(x, y)))

    return choose


def _safe_divisor(y: Reg) -> Reg:
    """Dividing by 0, or the lowest integer by -1, would trap."""
    return (y.equals(0) | y.equals(-1) if y.dtype.kind == "i" else y.equals(0)).select(1, y)


def _fmod(x: Reg, y: Reg) -> Reg:
    return x % (y if x.dtype.kind == "f" else _safe_divisor(y))


def _crosses_zero(rest: Reg, y: Reg) -> Reg:
    return rest.differs(0) & ((rest < 0) ^ (y < 0))


def _remainder(x: Reg, y: Reg) -> Reg:
    rest = _fmod(x, y)
    rest = _flushed(_crosses_zero(rest, y).select(rest + y, rest))
    return rest.intrinsic("copysign", y) if x.dtype.kind == "f" else rest


def _floor_divide(x: Reg, y: Reg) -> Reg:
    quotient = x // _safe_divisor(y) - cast(_crosses_zero(_fmod(x, y), y), x.dtype)
    return y.equals(0).select(0, y.equals(-1).select(-x, quotient) if x.dtype.kind == "i" else quotient)


def _absolute(x: Reg) -> Reg:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _sign(x: Reg) -> Reg:
    return _is_nan(x).select(x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype))


def _shift(move: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg], Reg]:
    def shifted(x: Reg, count: Reg) -> Reg:
        last = 8 * x.dtype.itemsize - 1
        return ((count >= 0) & (count <= last)).select(
            move(x, count & last), move(move(x, x.like(last)), x.like(1))
        )

    return shifted


def cast(x: Reg, dtype: DType) -> Reg:
    source = x.dtype
    if source == dtype:
        return x
    if is_half(source) or is_half(dtype):
        return _from_half(x) if is_half(source) else _to_half(x, dtype)
    if dtype.kind == "b":
        return x.differs(0)
    if source.kind == "f":
        return (
            _to_integer(x, dtype)
            if dtype.kind != "f"
            else x.convert("fpext" if dtype > source else "fptrunc", dtype)
        )
    if dtype.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", dtype)
    if source.kind != "b" and dtype.itemsize <= source.itemsize:
        return x.convert("trunc" if dtype.itemsize < source.itemsize else "bitcast", dtype)
    return x.convert("sext" if source.kind == "i" else "zext", dtype)


def _from_half(x: Reg) -> Reg:
    """Integer arithmetic does it on every processor. LLVM's own way may call a library that is not there."""
    bits = x.convert("zext", INT32)
    if x.dtype != np.float16:
        return (bits << 16).convert("bitcast", FLOAT32)
    size = (bits & 0x7FFF) << 13
    # Counting from 2 ** -14 keeps the subnormals out of float32's, which are slow.
    tiny = ((size + (113 << 23)).convert("bitcast", FLOAT32) - 2.0**-14).convert("bitcast", INT32)
    size = (size < 1 << 23).select(tiny, (size < 31 << 23).select(size + (112 << 23), size | 255 << 23))
    return (size | (bits >> 15) << 31).convert("bitcast", FLOAT32)


def _to_half(x: Reg, dtype: DType) -> Reg:
    """Round a float32 to the nearest, and a tie to even."""
    bits = x.convert("bitcast", INT32)
    size, sign = bits & 0x7FFFFFFF, (bits >> 16) & 0x8000
    if dtype != np.float16:
        size = _is_nan(x).select(0x7FC0, (size + 0x7FFF + ((size >> 16) & 1)) >> 16)
    else:
        normal = (size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13
        tiny = (x.intrinsic("fabs") + 0.5).convert("bitcast", INT32) - (126 << 23)
        size = _is_nan(x).select(0x7E00, (size < 113 << 23).select(tiny, normal.intrinsic("smin", 0x7C00)))
    return (size | sign).convert("trunc", dtype)


def _to_integer(x: Reg, dtype: DType) -> Reg:
    """Out of range, give what x86 gives, and so NumPy and TensorFlow: the lowest int32 or int64."""
    wide = INT32 if np.can_cast(dtype, INT32) else INT64
    lowest = np.iinfo(wide).min
    return cast((x.intrinsic("fabs") < -float(lowest)).select(x.convert("fptosi", wide), lowest), dtype)


def _transcendental(name: str, *args: Reg) -> Reg:
    if args[0].dtype == np.float32 and name in transcendental.FLOAT32:
        return transcendental.FLOAT32[name](*args)
    result = transcendental.from_libm(LIBM[name], *(map(_flushed, args) if len(args) == 2 else args))
    # While denormals are flushed, glibc's log of one is neither its logarithm nor that of zero.
    return args[0].equals(0).select(-np.inf, result) if name == "log" else result


LIBM = {name: name for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")}
LIBM |= {"arc" + name: "a" + name for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
LIBM |= {"erf": "erf", "erfc": "erfc", "power": "pow"}

INSTRUCTIONS: dict[str, Callable[..., Reg]] = {
    "absolute": _absolute,
    "add": operator.add,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "ceil": lambda x: x.intrinsic("ceil"),
    "conjugate": lambda x: x,
    "copysign": lambda x, y: x.intrinsic("copysign", y),
    "divide": operator.truediv,
    "equal": _equal,
    "fingerprints": strings.fingerprint,
    "floor": lambda x: x.intrinsic("floor"),
    "floor_divide": _floor_divide,
    "fmax": _extreme(operator.gt, spreads_nan=False),
    "fmin": _extreme(operator.lt, spreads_nan=False),
    "fmod": _fmod,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "invert": operator.invert,
    "isfinite": lambda x: _absolute(x) < np.inf,
    "isinf": lambda x: _absolute(x).equals(np.inf),
    "isnan": _is_nan,
    "left_shift": _shift(operator.lshift),
    "less": operator.lt,
    "less_equal": operator.le,
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "maximum": _extreme(operator.gt, spreads_nan=True),
    "minimum": _extreme(operator.lt, spreads_nan=True),
    "multiply": operator.mul,
    "negative": operator.neg,
    "not_equal": lambda x, y: ~_equal(x, y),
    "positive": lambda x: x,
    "reciprocal": lambda x: 1 / x,
    "remainder": _remainder,
    "right_shift": _shift(operator.rshift),
    "rint": lambda x: x.intrinsic("rint"),
    "sign": _sign,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "square": lambda x: x * x,
    "subtract": operator.sub,
    "trunc": lambda x: x.intrinsic("trunc"),
    "where": Reg.select,
    **{name: partial(_transcendental, name) for name in LIBM},
}


def apply(name: str, args: list[Reg], dtype: DType) -> Reg:
    if name == "view":
        return args[0].convert("bitcast", dtype)
    return cast(args[0], dtype) if name == "cast" else INSTRUCTIONS[name](*args)


def cost(name: str, dtype: DType) -> int:
    """Return roughly how many cycles a function takes for a vector's worth of elements."""
    if name == "fingerprints":
        return 120
    if name in LIBM:
        return 10 if dtype == np.float32 and name in transcendental.FLOAT32 else 200
    return {"divide": 4, "sqrt": 6, "floor_divide": 20, "fmod": 20, "remainder": 20}.get(name, 1)
