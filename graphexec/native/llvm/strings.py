"""Strings in machine code. Each is the address of a `bytes`, which the code moves, compares and hashes.

The code creates no strings, so each belongs to a constant or an input, and stays alive while the code runs.
"""

from __future__ import annotations

import ctypes
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from graphexec.native.ir.types import BOOL, BYTE, INT32, INT64
from graphexec.native.llvm.builder import Code, Local, Reg

_FINGERPRINT_64 = "_ZN4util13Fingerprint64EPKcm"  # uint64_t util::Fingerprint64(const char*, size_t)
# The fields of a PyBytesObject, in bytes.
_TYPE, _LENGTH, _TEXT = object.__basicsize__ - 8, object.__basicsize__, bytes.__basicsize__ - 1


def addresses(strings: Any) -> Any:
    return np.fromiter(map(id, strings.flat), INT64, strings.size).reshape(strings.shape)


@cache
def hash_function() -> int:
    """Python would take ten times as long to call FarmHash as that takes, so the code calls it directly.

    Returns its address, or 0 if it cannot be found.
    """
    import farmhash

    with suppress(AttributeError):
        function = ctypes.CDLL(farmhash.__file__)[_FINGERPRINT_64]
        function.argtypes, function.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint64
        if function(b"probe", 5) == farmhash.fingerprint64(b"probe"):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    logging.getLogger(__name__).warning(
        "This build of FarmHash exports no function, so Python hashes strings."
    )
    return 0


def _field(string: Reg, offset: int) -> str:
    return string.code.element(string.code.name(f"inttoptr {string} to ptr"), BYTE, offset)


def _length(string: Reg) -> Reg:
    return string.code.load(_field(string, _LENGTH), INT64)


def _each_lane(function: Callable[..., Reg]) -> Callable[..., Reg]:
    return lambda *args: args[0].code.vector(
        [function(*(x.lane(at) for x in args)) for at in range(args[0].lanes)]
    )


@_each_lane
def fingerprint(string: Reg) -> Reg:
    value = string.code.call("i64", hash_function(), f"ptr {_field(string, _TEXT)}", str(_length(string)))
    return Reg(string.code, value, np.dtype(np.uint64))


@_each_lane
def equal(a: Reg, b: Reg) -> Reg:
    code, answer = a.code, Local(a.code.literal(False, BOOL))
    with code.when((length := _length(a)).equals(_length(b))):
        order = code.call("i32", "memcmp", f"ptr {_field(a, _TEXT)}", f"ptr {_field(b, _TEXT)}", str(length))
        answer.set(Reg(code, order, INT32).equals(0))
    return answer.get()


def check_all(code: Code, items: str, count: int, otherwise: str) -> None:
    """Go to a label unless every one of some Python objects is `bytes`."""
    for index in code.range(0, count):
        kind = code.load(_field(code.load(items, INT64, index), _TYPE), INT64)
        code.leave_unless(kind.equals(code.address(id(bytes))), otherwise)


def count_references(code: Code, items: str, count: int, change: str) -> None:
    """`change` is Py_IncRef or Py_DecRef."""
    for index in code.range(0, count):
        code.call("void", change, f"ptr {_field(code.load(items, INT64, index), 0)}")
