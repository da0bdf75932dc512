"""Wrap `@body` as `@entry`, a function that CPython calls directly.

It checks that each input is a contiguous array of the traced type and shape, makes the outputs, and returns
them as a tuple. It returns None if the inputs do not match, a guard failed or memory ran out.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from graphexec.arrays.primitives import Shape
from graphexec.native.ir.sizes import Symbol, symbols_of
from graphexec.native.ir.types import BOOL, BYTE, INT32, INT64, STRING
from graphexec.native.ir.values import Value
from graphexec.native.llvm import float_mode, strings
from graphexec.native.llvm import numpy_abi as abi
from graphexec.native.llvm.arena import SpareArenas
from graphexec.native.llvm.builder import SIZES, Code, Local, Reg
from graphexec.native.llvm.module import Module, Status, define
from graphexec.native.trace.recorder import Trace, is_lasting_handle


class Counters(ctypes.Structure):
    """What the code notes for `explain`: the calls that it has served, and its last failed Status."""

    _fields_ = (("calls", ctypes.c_int64), ("failure", ctypes.c_int64))


def module_text(module: Module, trace: Trace, counters: Counters, spares: SpareArenas) -> str:
    entry = _Entry(module, counters, spares)
    pointers = entry.write(trace)
    definition = f"define ptr @entry(ptr %self, ptr %args, i64 %count) nounwind {entry.code.text()}"
    return f"{module.linkage.text()}\n\n{module.text(pointers)}\n\n{definition}\n"


class _Entry:
    """Python objects are handled as i64 addresses, which the arithmetic of `Reg` covers."""

    def __init__(self, module: Module, counters: Counters, spares: SpareArenas) -> None:
        self.module, self.spares = module, spares
        self.code = Code(module.linkage)
        self.counters = ctypes.addressof(counters)
        self.defined: set[Symbol] = set()

    def write(self, trace: Trace) -> list[str]:
        """Write the function, and return the names of `@body`'s parameters."""
        code, outputs = self.code, dict(enumerate(trace.root.results))
        code.prologue.append(f"  {SIZES} = alloca [{len(trace.symbols.all)} x i64]")
        pointers = self.inputs(trace)
        results = code.call("ptr", "PyTuple_New", f"i64 {len(outputs)}")
        code.leave_unless(self.exists(results), "no_memory")
        # An output of strings, or whose shape the body finds out, is made in the arena and copied afterwards.
        late = {
            at: x for at, x in outputs.items() if x.dtype == STRING or not symbols_of(x.shape) <= self.defined
        }
        pointers |= {
            f"%output{at}": self.output(results, at, outputs[at]) for at in outputs if at not in late
        }
        # Without the GIL, another thread could free an input's string, so the code takes references.
        held = {} if self.module.is_short else _string_counts(trace)
        layout = self.module.memory.layout
        spaces = {name: layout.reserve(STRING.itemsize * count) for name, count in held.items()}
        spaces |= {f"%output{at}": layout.reserve(_bytes(value)) for at, value in late.items()}
        with layout.allocated(code, self.spares, otherwise="release_and_miss") as (arena, offsets):
            inside = {name: place.pointer(code, arena, offsets) for name, place in spaces.items()}
            for name, count in held.items():
                self.copy(pointers[name], inside[name], count, STRING)
            pointers |= inside | {
                "%constants": code.pointer_to(self.module.memory.constants),
                "%offsets": offsets,
                "%arena": arena,
                SIZES: SIZES,
            }
            status = Local(self.call_body(list(pointers.values())))
            for at, value in late.items():
                with code.when(status.get().equals(Status.DONE)):
                    status.set(self.copy_out(results, at, value, pointers[f"%output{at}"]))
            for name, count in held.items():
                strings.count_references(code, inside[name], count, "Py_DecRef")
        self.count(status.get())
        for at, value in outputs.items():
            if not value.shape and at not in late:
                args = f"ptr {pointers[f'%output{at}']}", f"ptr {self.descr(value)}", "ptr null"
                self.put(results, at, code.call("ptr", abi.function("PyArray_Scalar"), *args))
        code.line(f"ret ptr {results}")
        self.exits(results)
        return list(pointers)

    def inputs(self, trace: Trace) -> dict[str, str]:
        code = self.code
        code.leave_unless(Reg(code, "%count", INT64).equals(len(trace.examples)), "miss")
        pointers = {f"%input{at}": self.input(at, x, trace.shapes[at]) for at, x in trace.arrays.items()}
        for name, count in _string_counts(trace).items():
            strings.check_all(code, pointers[name], count, otherwise="miss")
        for at, example in enumerate(trace.examples):
            if is_lasting_handle(example):
                code.leave_unless(code.load("%args", INT64, at).equals(code.address(id(example))), "miss")
        return pointers

    def count(self, status: Reg) -> None:
        """Note how the body ended, and go on only if it is done."""
        code, counters = self.code, self.code.pointer_to(self.counters)
        with code.when(status.differs(Status.DONE)):
            code.leave_unless(status.differs(Status.RAISED), "release_and_raise")
            code.store(status.convert("zext", INT64), counters, 1)
            code.jump("release_and_miss")
        code.store(code.load(counters, INT64) + 1, counters)

    def exits(self, results: str) -> None:
        code = self.code
        code.start("release_and_miss")
        code.call("void", "Py_DecRef", f"ptr {results}")
        code.jump("no_memory", "no_memory")
        code.call("void", "PyErr_Clear")
        code.jump("miss", "miss")
        code.call("void", "Py_IncRef", f"ptr {code.pointer_to(id(None))}")
        code.line(f"ret ptr {code.pointer_to(id(None))}")
        code.start("release_and_raise")
        code.call("void", "Py_DecRef", f"ptr {results}")
        code.line("ret ptr null")

    def descr(self, value: Value) -> str:
        return self.code.pointer_to(id(np.dtype(value.dtype.type)))  # NumPy never frees these.

    def exists(self, pointer: str) -> Reg:
        return self.code.assign(f"icmp ne ptr {pointer}, null", BOOL)

    def field(self, pointer: str, offset: int, dtype: Any = INT64) -> Reg:
        return self.code.load(self.code.element(pointer, BYTE, offset), dtype)

    def number(self, pointer: str) -> Reg:
        return self.code.assign(f"ptrtoint ptr {pointer} to i64", INT64)

    def input(self, position: int, example: Any, shape: Shape) -> str:
        """Return the data of an input that is like the example. A NumPy scalar will do for rank 0."""
        code = self.code
        item = (given := code.load("%args", INT64, position)).as_pointer()
        kind, data = self.field(item, abi.TYPE), Local(given + abi.HEAD)
        with code.when(
            kind.differs(code.address(id(example.dtype.type))) | (example.ndim > 0 or example.dtype == STRING)
        ):
            code.leave_unless(kind.equals(code.address(id(np.ndarray))), "miss")
            descr = self.field(item, abi.DESCR).as_pointer()
            matches = self.field(descr, abi.SCALAR_TYPE).equals(code.address(id(example.dtype.type)))
            matches &= self.field(descr, abi.BYTE_ORDER, BYTE).differs(ord(">"))
            matches &= (self.field(item, abi.FLAGS, INT32) & abi.CONTIGUOUS_AND_ALIGNED).equals(
                abi.CONTIGUOUS_AND_ALIGNED
            )
            code.leave_unless(matches & self.field(item, abi.RANK, INT32).equals(example.ndim), "miss")
            for axis, size in enumerate(shape):
                found = code.load(self.field(item, abi.SIZES).as_pointer(), INT64, axis)
                for symbol in symbols_of(size) - self.defined:
                    define(symbol, found, otherwise="miss")
                    self.defined.add(symbol)
                code.leave_unless(found.equals(size), "miss")
            data.set(self.field(item, abi.DATA))
        return data.get().as_pointer()

    def output(self, results: str, position: int, value: Value) -> str:
        if not value.shape:
            return self.code.allocate("i64")
        self.put(results, position, array := self.new_array(value))
        return self.field(array, abi.DATA).as_pointer()

    def new_array(self, value: Value) -> str:
        code = self.code
        sizes = code.allocate(f"[{len(value.shape)} x i64]")
        for axis, size in enumerate(value.shape):
            code.store(code.index(size), sizes, axis)
        code.call("void", "Py_IncRef", f"ptr {self.descr(value)}")
        args = f"i32 {len(value.shape)}", f"ptr {sizes}", f"ptr {self.descr(value)}", "i32 0"
        return code.call("ptr", abi.function("PyArray_Empty"), *args)

    def copy_out(self, results: str, position: int, value: Value, data: str) -> Reg:
        """Failure is a Status and not an early return, since the arena must always be given back."""
        code, array = self.code, self.new_array(value)
        with code.when(made := self.exists(array)):
            target, count = self.field(array, abi.DATA).as_pointer(), math.prod(value.shape)
            if value.dtype == STRING:  # NumPy has filled it with None.
                strings.count_references(code, target, count, "Py_DecRef")
            self.copy(data, target, count, value.dtype)
            code.call("i32", "PyTuple_SetItem", f"ptr {results}", f"i64 {position}", f"ptr {array}")
        return made.select(code.literal(Status.DONE, INT32), Status.NO_MEMORY)

    def copy(self, source: str, target: str, count: int, dtype: np.dtype[Any]) -> None:
        self.code.call(
            "ptr", "memcpy", f"ptr {target}", f"ptr {source}", str(self.code.index(count * dtype.itemsize))
        )
        if dtype == STRING:
            strings.count_references(self.code, target, count, "Py_IncRef")

    def put(self, results: str, position: int, item: str) -> None:
        self.code.leave_unless(self.exists(item), "release_and_miss")
        self.code.call("i32", "PyTuple_SetItem", f"ptr {results}", f"i64 {position}", f"ptr {item}")

    def call_body(self, pointers: list[str]) -> Reg:
        code = self.code
        thread = "null" if self.module.is_short else code.call("ptr", "PyEval_SaveThread")
        mode = float_mode.switch(code, self.module.target, self.module.options.flush_denormals)
        status = code.assign(
            f"call i32 @body({', '.join(f'ptr {each}' for each in [thread, *pointers])})", INT32
        )
        float_mode.restore(self.module.target, mode)
        if not self.module.is_short:
            code.call("void", "PyEval_RestoreThread", f"ptr {thread}")
        return status


def _string_counts(trace: Trace) -> dict[str, int]:
    return {f"%input{at}": math.prod(trace.shapes[at]) for at, x in trace.arrays.items() if x.dtype == STRING}


def _bytes(value: Value) -> int:
    return math.prod(value.shape) * value.dtype.itemsize
