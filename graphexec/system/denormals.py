"""Flushing denormal numbers to zero, as TensorFlow does around its kernels. The mode belongs to a thread."""

from __future__ import annotations

import ctypes
import logging
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

# The bits of the control register that flush inputs and results: MXCSR's on x86, and FPCR's on Arm.
X86_BITS, ARM_BITS = 0x8040, 1 << 24
# Which 32-bit word of C's `fenv_t` is that register.
_CONTROL_WORDS = {
    ("linux", "x86_64"): (7, X86_BITS),
    ("linux", "aarch64"): (0, ARM_BITS),
    ("darwin", "x86_64"): (1, X86_BITS),
    ("darwin", "arm64"): (2, ARM_BITS),
}
_Environment = ctypes.c_uint32 * 16


class _Control(NamedTuple):
    get: Callable[[Any], int]
    set: Callable[[Any], int]
    flushing: Any
    keeping: Any


def _call(flush: bool, function: Callable[..., T], *args: Any) -> T:
    """Call a function with denormals flushed or, as a user's code expects, kept."""
    get, put, flushing, keeping = _control()
    get(saved := _Environment())
    put(flushing if flush else keeping)
    try:
        return function(*args)
    finally:
        put(saved)


flushing, keeping = partial(_call, True), partial(_call, False)


@cache
def _control() -> _Control:
    # Older releases of NumPy work these out at first use, and would keep what a flush made of them.
    for dtype in (np.float16, np.float32, np.float64):
        np.finfo(dtype)
    library = ctypes.PyDLL(None)
    if place := _CONTROL_WORDS.get((sys.platform, os.uname().machine)):
        word, bits = place
        control = _Control(library.fegetenv, library.fesetenv, _Environment(), _Environment())
        control.get(control.flushing)
        control.get(control.keeping)
        control.flushing[word] |= bits
        control.keeping[word] &= ~bits
        if _flushes(control):
            return control
    logging.getLogger(__name__).warning(
        "Denormals cannot be flushed here, so tiny results may not be TensorFlow's."
    )
    return _Control(id, id, None, None)


def _flushes(control: _Control) -> bool:
    control.get(saved := _Environment())
    control.set(control.flushing)
    half_of_the_least = sys.float_info.min / 2
    control.set(saved)
    return half_of_the_least == 0
