"""The elementwise functions of the IR, by their NumPy names. NumPy defines their answers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphexec.arrays.primitives import UntraceableError, extreme, fingerprints, special
from graphexec.native.ir.types import BOOL, FLOAT32, NUMBERS, STRING, DType, is_half

# By the kinds of dtype that they take.
_FUNCTIONS = {
    "b": "logical_and logical_not logical_or logical_xor",
    "iu": "floor_divide left_shift right_shift",
    "biu": "bitwise_and bitwise_or bitwise_xor invert",
    "f": """ceil copysign divide floor isfinite isinf reciprocal rint sqrt trunc exp expm1 log log1p power erf
        erfc sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh""",
    "iuf": "absolute add conjugate fmax fmin fmod negative positive remainder sign square subtract view",
    "biuf": "cast greater greater_equal isnan less less_equal maximum minimum multiply",
    "biufO": "equal not_equal where",
    "O": "fingerprints",
}
KINDS = {name: kinds for kinds, names in _FUNCTIONS.items() for name in names.split()}
MOVES_BITS = ("cast", "view", "where")  # Only these accept half floats.


def check_supported(name: str, operand: DType, result: DType) -> None:
    if name in MOVES_BITS:
        operand, result = (FLOAT32 if is_half(each) else each for each in (operand, result))
    # The processors disagree on a float that is too large for an int64.
    kinds = "biu" if name == "cast" and result == np.uint64 else KINDS.get(name, "")
    held = NUMBERS - {BOOL} if name == "view" else NUMBERS if name == "cast" else NUMBERS | {STRING}
    if operand not in held or result not in held or operand.kind not in kinds:
        raise UntraceableError(f"machine code has no {name} from {operand} to {result}")


def on_numpy(name: str) -> Callable[..., Any]:
    if name == "fingerprints":
        return fingerprints
    return partial(special, name) if name in ("erf", "erfc") else getattr(np, name)


def identity(name: str, dtype: DType) -> Any:
    """Return the value that a reduction starts from."""
    check_supported(name, dtype, dtype)
    if name in ("maximum", "minimum"):
        return extreme(dtype, high=name == "minimum")
    if name not in ("add", "multiply", "logical_and", "logical_or"):
        raise UntraceableError(f"machine code cannot reduce with {name}")
    return int(name in ("multiply", "logical_and"))
