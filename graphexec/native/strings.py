"""The one thing that machine code does with strings: it hashes those that are its inputs.

Python would take ten times as long to call FarmHash as FarmHash takes, so the code calls the very same
library directly. It does so on entry, while it holds the GIL and the strings cannot go away.
"""

from __future__ import annotations

import ctypes
from functools import cache

from graphexec.framework.primitives import UntraceableError
from graphexec.native.code import BYTE, INT64, Code

_FINGERPRINT_64 = "_ZN4util13Fingerprint64EPKcm"  # uint64_t util::Fingerprint64(const char*, size_t)
# The fields of a PyBytesObject, in bytes.
_TYPE, _LENGTH, _TEXT = object.__basicsize__ - 8, object.__basicsize__, bytes.__basicsize__ - 1


@cache
def hash_function() -> int:
    import farmhash

    try:
        return ctypes.cast(ctypes.CDLL(farmhash.__file__)[_FINGERPRINT_64], ctypes.c_void_p).value or 0
    except AttributeError:
        raise UntraceableError("this build of FarmHash exports no function to call") from None


def check_all(code: Code, items: str, count: int, otherwise: str) -> None:
    """Go to a label unless every one of some Python objects is `bytes`."""
    for index in code.range(0, count):
        item = code.name(f"load ptr, ptr {code.element(items, INT64, index)}")
        code.leave_unless(code.load(code.element(item, BYTE, _TYPE), INT64).equals(id(bytes)), otherwise)


def hash_all(code: Code, items: str, count: int, hashes: str) -> None:
    for index in code.range(0, count):
        item = code.name(f"load ptr, ptr {code.element(items, INT64, index)}")
        length = code.load(code.element(item, BYTE, _LENGTH), INT64)
        value = code.call("i64", hash_function(), f"ptr {code.element(item, BYTE, _TEXT)}", str(length))
        code.line(f"store i64 {value}, ptr {code.element(hashes, INT64, index)}")
