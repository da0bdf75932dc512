"""Memory planning. A buffer is on the stack, among the constants, or in an arena, placed by liveness."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphexec.native.constants import ALIGNMENT, aligned_bytes, shared
from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import Symbol
from graphexec.native.ir.statements import Buffer, Statement
from graphexec.native.ir.types import BYTE, STRING
from graphexec.native.llvm.arena import Layout, aligned
from graphexec.native.llvm.builder import Code
from graphexec.native.llvm.strings import addresses

# LLVM keeps a small buffer on the stack in registers.
_SMALL_BYTES, _STACK_BYTES = 256, 64 << 10
_GATHERED_BYTES = 32 << 10


class Memory:
    """Finds each buffer, in a function that has %arena, %offsets, %constants, %input0, %output0..."""

    def __init__(self, statements: Sequence[Statement], code: Code, given: set[Symbol]) -> None:
        self.code, self.layout = code, Layout(given)
        self._pointers: dict[Buffer, Callable[[], str]] = {}
        self.arrays: list[Any] = []  # which the code reads, and so must outlive it
        lives: dict[Buffer, list[int]] = {}
        _measure(statements, lives, 0)
        for buffer in lives:
            if buffer.kind in ("input", "output"):
                self._pointers[buffer] = partial(str, f"%{buffer.kind}{buffer.source}")
        self.constants = self._place_constants([buffer for buffer in lives if buffer.kind == "constant"])
        self._place_temporaries(
            {buffer: life for buffer, life in lives.items() if buffer.kind == "temporary"}
        )

    def pointer(self, buffer: Buffer) -> str:
        """It is worked out where it is used, since a long function could not keep them all in registers."""
        return self._pointers[buffer]()

    def _place_constants(self, constants: list[Buffer]) -> int:
        """Gather the small constants into one block, in the order of their use, and return its address."""
        offsets, size = {}, 0
        for buffer in constants:
            if buffer.dtype == STRING:
                self.arrays.append(buffer.source.copy())  # The original may be an input, and change.
                buffer.source = addresses(buffer.source)
            if buffer.nbytes > _GATHERED_BYTES:
                self.arrays.append(shared(buffer.source))
                self._pointers[buffer] = partial(self.code.pointer_to, self.arrays[-1].ctypes.data)
            else:
                offsets[buffer], size = size, size + aligned(buffer.nbytes)
        self.arrays.append(block := aligned_bytes(size))
        for buffer, offset in offsets.items():
            np.ndarray(buffer.source.shape, buffer.source.dtype, block, offset)[...] = buffer.source
            self._pointers[buffer] = partial(self.code.element, "%constants", BYTE, offset)
        return int(block.ctypes.data)

    def _place_temporaries(self, lives: dict[Buffer, list[int]]) -> None:
        stack = 0
        for buffer, (born, dies) in lives.items():
            if buffer.nbytes <= _SMALL_BYTES and stack < _STACK_BYTES:
                stack += buffer.nbytes
                self._pointers[buffer] = partial(str, on_stack(buffer, self.code))
            else:
                sizes = [size * buffer.dtype.itemsize for size in buffer.holds or [buffer.size]]
                place = self.layout.place(sizes, born, dies)
                self._pointers[buffer] = partial(place.pointer, self.code, "%arena", "%offsets")


def on_stack(buffer: Buffer, code: Code) -> str:
    return code.allocate(f"[{buffer.nbytes} x i8]", min(ALIGNMENT, 1 << (buffer.nbytes - 1).bit_length()))


def _measure(statements: Sequence[Statement], lives: dict[Buffer, list[int]], now: int) -> int:
    """Record when each buffer is first and last used, and return the time at the end."""
    for statement in statements:
        began = now = now + 1
        for block in statement.blocks if isinstance(statement, st.Loop | st.Branch) else ():
            now = _measure(block, lives, now)
        for buffer in st.buffers(statement):
            lives.setdefault(buffer, [began, now])[1] = now
        # What a loop reads from outside is needed again on its next turn.
        for inner in st.walk([statement]) if isinstance(statement, st.Loop) else ():
            for buffer in st.buffers(inner):
                if lives[buffer][0] < began:
                    lives[buffer][1] = now
    return now
