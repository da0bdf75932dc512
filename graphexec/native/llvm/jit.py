"""Loading machine code into this process, and what all such code shares."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from graphexec.native.llvm import code_cache, numpy_abi
from graphexec.native.llvm.arena import SpareArenas
from graphexec.native.llvm.builder import ADDRESSES, Linkage
from graphexec.native.llvm.helper_client import HelperClient
from graphexec.native.llvm.thread_pool import ThreadPool
from graphexec.native.target import Target, host
from graphexec.system.forks import delays_forks, renewed_after_fork
from graphexec.system.polling import holding

_METH_FASTCALL = 0x80
_NAME = ctypes.create_string_buffer(b"compiled")


class Jit:
    """Owns LLVM's helper process, the thread pool and the spare arenas. Each is made at its first use."""

    def __init__(self) -> None:
        self.helper = HelperClient()
        self.spare_arenas = SpareArenas()
        self._pool: ThreadPool | None = None
        self._starting = renewed_after_fork(threading.Lock())
        self._is_checked = False
        renewed_after_fork(self)

    def _at_fork_reinit(self) -> None:
        if self._pool is not None:
            self._pool.start_workers()

    def check_available(self) -> None:
        """Raise CompilerUnavailableError if this process can never have machine code."""
        if not self._is_checked and not numpy_abi.is_as_expected():
            self.helper.give_up("this NumPy's arrays are not laid out as machine code expects")
        self._is_checked = True
        self.helper.check_available()

    def load(self, text: str, linkage: Linkage, target: Target | None = None) -> Any:
        """Compile LLVM IR, or find its code on disk. The engine returned frees it when collected."""
        target = target or host()
        key = code_cache.key_of(text, target)
        if (code := code_cache.read(key)) is None:
            code_cache.write(key, code := self.helper.compile(text, target))
        engine = _load_object(code)
        table = ctypes.c_uint64 * len(linkage.addresses)
        table.from_address(engine.get_global_value_address(ADDRESSES))[:] = list(linkage.addresses)
        return engine

    def share(self) -> int:
        """Return the address of the thread pool's `share`."""
        with holding(self._starting):
            self._pool = self._pool or ThreadPool(self.load)
        return self._pool.share


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    for name in (
        "PyEval_SaveThread",
        "PyEval_RestoreThread",
        "PyErr_Clear",
        "PyObject_CallNoArgs",
        "PyTuple_New",
        "PyTuple_SetItem",
        "Py_IncRef",
        "Py_DecRef",
        "PyThread_acquire_lock",
        "PyThread_release_lock",
    ):
        binding.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    return binding


@delays_forks
def _load_object(code: bytes) -> Any:
    llvm = _llvm()
    machine = llvm.Target.from_default_triple().create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def as_builtin(engine: Any, name: str, keep: object) -> Callable[..., Any]:
    """Return a function of the engine as one of Python's own, which keeps the engine and `keep` alive."""
    # A PyMethodDef. As bytes, the garbage collector cannot clear it while the function still points there.
    definition = struct.pack(
        "PPiP", ctypes.addressof(_NAME), engine.get_function_address(name), _METH_FASTCALL, 0
    )
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., Any] = prototype(("PyCFunction_NewEx", ctypes.pythonapi))(
        definition, (definition, engine, keep), None
    )
    return function
