"""Wrap `@body` as `@entry`, a function that CPython calls directly.

It checks that each input is a contiguous array of the traced type and shape, makes the outputs, and
returns them as a tuple. It returns None if the inputs are not its own or a guard failed.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np

from graphexec.native import strings
from graphexec.native.code import BOOL, BYTE, INT32, INT64, Code, Reg, Variable, address
from graphexec.native.emit import Module, Status
from graphexec.native.memory import ALIGNMENT, aligned
from graphexec.native.trace import Trace
from graphexec.native.values import Value

# The fields of a PyObject, a PyArrayObject and a PyArray_Descr that NumPy's ABI fixes, in bytes.
_HEAD = object.__basicsize__
_TYPE, _DATA, _RANK, _SIZES, _DESCR, _FLAGS = (_HEAD + offset for offset in (-8, 0, 8, 16, 40, 48))
_SCALAR_TYPE, _BYTE_ORDER = _HEAD, _HEAD + 10
_CONTIGUOUS_AND_ALIGNED = 0x101
_NUMPY_API = {"PyArray_Scalar": 60, "PyArray_Empty": 184}

_STACK_ARENA_BYTES = 16 << 10
_KEPT_ARENA_BYTES = 256 << 20
# One arena is kept between calls, for whichever comes next: its address and size. The GIL guards it.
_spare = (ctypes.c_int64 * 2)()


@cache
def _numpy_function(name: str) -> int:
    get_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return int(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[_NUMPY_API[name]])


def module_text(module: Module, trace: Trace) -> str:
    entry = _Entry(module)
    pointers = entry.write(trace)
    declarations = "\n".join(filter(None, module.declarations.values()))
    definition = f"define ptr @entry(ptr %self, ptr %args, i64 %count) {entry.code.text()}"
    return f"{declarations}\n\n{module.text(pointers)}\n\n{definition}\n"


class _Entry:
    """Python objects are handled as i64 addresses, which the arithmetic of `Reg` covers."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.code = Code(module.declarations)

    def write(self, trace: Trace) -> list[str]:
        """Write the function, and return the names of `@body`'s parameters."""
        code, outputs = self.code, trace.root.results
        code.leave_unless(Reg(code, "%count", INT64).equals(len(trace.examples)), "miss")
        pointers = {f"%input{at}": self.input(at, each) for at, each in trace.arrays().items()}
        counts = {f"%input{at}": trace.examples[at].size for at in sorted(trace.hashed)}
        for name, count in counts.items():
            strings.check_all(code, pointers[name], count, otherwise="miss")
        results = code.call("ptr", "PyTuple_New", f"i64 {len(outputs)}")
        code.leave_unless(self.exists(results), "raise")
        pointers |= {f"%output{at}": self.output(results, at, value) for at, value in enumerate(outputs)}
        status = self.run(pointers | {"%constants": address(self.module.memory.constants)}, counts)
        code.leave_unless(status.differs(Status.RAISED), "release_and_raise")
        with code.when(status.equals(Status.GUARD_FAILED)):
            code.call("void", "Py_DecRef", f"ptr {results}")
            code.jump("miss")
        for at, value in enumerate(outputs):
            if not value.shape:
                args = f"ptr {pointers[f'%output{at}']}", f"ptr {_descr(value)}", "ptr null"
                self.put(results, at, code.call("ptr", _numpy_function("PyArray_Scalar"), *args))
        code.line(f"ret ptr {results}")
        self.exits(results)
        return [*pointers, "%constants", "%arena"]

    def exits(self, results: str) -> None:
        code = self.code
        code.start("miss")
        code.call("void", "Py_IncRef", f"ptr {address(id(None))}")
        code.line(f"ret ptr {address(id(None))}")
        code.start("release_and_raise")
        code.call("void", "Py_DecRef", f"ptr {results}")
        code.jump("raise", "raise")
        code.line("ret ptr null")

    def exists(self, pointer: str) -> Reg:
        return self.code.assign(f"icmp ne ptr {pointer}, null", BOOL)

    def field(self, pointer: str, offset: int, dtype: Any = INT64) -> Reg:
        return self.code.load(self.code.element(pointer, BYTE, offset), dtype)

    def pointer(self, number: Reg) -> str:
        return self.code.name(f"inttoptr {number} to ptr")

    def number(self, pointer: str) -> Reg:
        return self.code.assign(f"ptrtoint ptr {pointer} to i64", INT64)

    def input(self, position: int, example: Any) -> str:
        """Return the data of an input that is like the example. A NumPy scalar will do for rank 0."""
        code = self.code
        item = self.pointer(given := code.load("%args", INT64, position))
        kind, data = self.field(item, _TYPE), Variable(given + _HEAD)
        with code.when(kind.differs(id(example.dtype.type)) | (example.ndim > 0)):
            code.leave_unless(kind.equals(id(np.ndarray)), "miss")
            descr = self.pointer(self.field(item, _DESCR))
            matches = self.field(descr, _SCALAR_TYPE).equals(id(example.dtype.type))
            matches &= self.field(descr, _BYTE_ORDER, BYTE).differs(ord(">"))
            matches &= (self.field(item, _FLAGS, INT32) & _CONTIGUOUS_AND_ALIGNED).equals(
                _CONTIGUOUS_AND_ALIGNED
            )
            code.leave_unless(matches & self.field(item, _RANK, INT32).equals(example.ndim), "miss")
            for axis, size in enumerate(example.shape):
                code.leave_unless(
                    code.load(self.pointer(self.field(item, _SIZES)), INT64, axis).equals(size), "miss"
                )
            data.set(self.field(item, _DATA))
        return self.pointer(data.get())

    def output(self, results: str, position: int, value: Value) -> str:
        code = self.code
        if not value.shape:
            return code.allocate("i64")
        sizes = code.allocate(f"[{len(value.shape)} x i64]")
        for axis, size in enumerate(value.shape):
            code.store(code.literal(size), sizes, axis)
        code.call("void", "Py_IncRef", f"ptr {_descr(value)}")
        args = f"i32 {len(value.shape)}", f"ptr {sizes}", f"ptr {_descr(value)}", "i32 0"
        self.put(results, position, array := code.call("ptr", _numpy_function("PyArray_Empty"), *args))
        return self.pointer(self.field(array, _DATA))

    def put(self, results: str, position: int, item: str) -> None:
        self.code.leave_unless(self.exists(item), "release_and_raise")
        self.code.call("i32", "PyTuple_SetItem", f"ptr {results}", f"i64 {position}", f"ptr {item}")

    def run(self, pointers: dict[str, str], string_counts: dict[str, int]) -> Reg:
        """Call `@body` with an arena. Beyond what that needs, it holds the hashes of the string inputs."""
        code, end = self.code, self.module.memory.arena_bytes
        size = end + sum(aligned(8 * count) for count in string_counts.values())
        borrowed = self.borrow_arena(size + ALIGNMENT) if size > _STACK_ARENA_BYTES else None
        if borrowed:
            arena = self.pointer((borrowed[0] + ALIGNMENT - 1) & -ALIGNMENT)
        else:
            arena = code.allocate(f"[{size} x i8]", ALIGNMENT)
        for name, count in string_counts.items():
            strings.hash_all(code, pointers[name], count, hashes := code.element(arena, BYTE, end))
            pointers[name], end = hashes, end + aligned(8 * count)
        status = self.call_body([*pointers.values(), arena])
        if borrowed:
            self.return_arena(*borrowed)
        return status

    def call_body(self, pointers: list[str]) -> Reg:
        code = self.code
        thread = "null" if self.module.is_brief else code.call("ptr", "PyEval_SaveThread")
        status = code.assign(
            f"call i32 @body({', '.join(f'ptr {each}' for each in [thread, *pointers])})", INT32
        )
        if not self.module.is_brief:
            code.call("void", "PyEval_RestoreThread", f"ptr {thread}")
            code.declarations["PyObject_CallNoArgs"] = "declare ptr @PyObject_CallNoArgs(ptr)"
        return status

    def borrow_arena(self, size: int) -> tuple[Reg, Reg]:
        code = self.code
        block, capacity = self.swap_spare(code.literal(0), code.literal(0))
        with code.when(capacity.get() < size):
            code.call("void", "free", f"ptr {self.pointer(block.get())}")
            block.set(self.number(code.call("ptr", "malloc", f"i64 {size}")))
            capacity.set(code.literal(size))
            with code.when(block.get().equals(0)):
                code.call("ptr", "PyErr_NoMemory")
                code.jump("release_and_raise")
        return block.get(), capacity.get()

    def return_arena(self, block: Reg, capacity: Reg) -> None:
        unwanted = Variable(block)
        with self.code.when(capacity <= _KEPT_ARENA_BYTES):
            unwanted.set(self.swap_spare(block, capacity)[0].get())
        self.code.call("void", "free", f"ptr {self.pointer(unwanted.get())}")

    def swap_spare(self, *new: Reg) -> list[Variable]:
        spare = address(ctypes.addressof(_spare))
        old = [Variable(self.code.load(spare, INT64, at)) for at in range(len(new))]
        for at, value in enumerate(new):
            self.code.store(value, spare, at)
        return old


def _descr(value: Value) -> str:
    return address(id(np.dtype(value.dtype.char)))  # NumPy keeps these for good.
