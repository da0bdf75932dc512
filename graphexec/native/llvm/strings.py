"""Strings in machine code. Each is the address of a `bytes`, which the code moves, compares and hashes.

The code creates no strings, so each belongs to a constant or an input, and stays alive while the code runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphexec.native.ir.types import BOOL, BYTE, INT32, INT64
from graphexec.native.llvm import farmhash
from graphexec.native.llvm.builder import Code, Local, Reg

# The fields of a PyBytesObject, in bytes.
_TYPE, _LENGTH, _TEXT = object.__basicsize__ - 8, object.__basicsize__, bytes.__basicsize__ - 1


def addresses(strings: Any) -> Any:
    return np.fromiter(map(id, strings.flat), INT64, strings.size).reshape(strings.shape)


def _field(string: Reg, offset: int) -> str:
    return string.code.element(string.as_pointer(), BYTE, offset)


def _length(string: Reg) -> Reg:
    return string.code.load(_field(string, _LENGTH), INT64)


def _each_lane(function: Callable[..., Reg]) -> Callable[..., Reg]:
    return lambda *args: args[0].code.vector(
        [function(*(x.lane(at) for x in args)) for at in range(args[0].lanes)]
    )


@_each_lane
def fingerprint(string: Reg) -> Reg:
    return farmhash.fingerprint(_field(string, _TEXT), _length(string))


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
