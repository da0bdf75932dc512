"""FarmHash as a function in machine code. `arrays/farmhash.py` has its arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from graphexec.arrays.farmhash import BLOCK, LIMITS, PATHS, State, Word
from graphexec.native.ir.types import BYTE
from graphexec.native.llvm.builder import Code, Linkage, Local, Reg

_NAME, _UINT64 = "fingerprint64", np.dtype(np.uint64)


def fingerprint(text: str, length: Reg) -> Reg:
    """Hash the bytes at the pointer `text`. The module gets one copy of the function."""
    code = length.code
    code.linkage.declarations[_NAME] = _definition()
    return Reg(code, code.call("i64", _NAME, f"ptr {text}", str(length)), _UINT64)


@cache
def _definition() -> str:
    text = _Text(code := Code(Linkage()))
    for limit, path in zip(LIMITS, PATHS, strict=False):
        with code.when(text.length <= limit):
            code.line(f"ret {path(text)}")
    code.line(f"ret {PATHS[-1](text)}")
    return f"define internal i64 @{_NAME}(ptr %text, i64 %length) nounwind {code.text()}"


class _Text:
    def __init__(self, code: Code) -> None:
        self._code, self.length = code, Reg(code, "%length", _UINT64)

    def read(self, start: Word, size: int = 8) -> Reg:
        pointer = self._code.element("%text", BYTE, start)
        word = self._code.assign(f"load i{8 * size}, ptr {pointer}, align 1", np.dtype(f"u{size}"))
        return word if size == 8 else word.convert("zext", _UINT64)

    def fold(self, step: Callable[[State, Word], State], state: State) -> State:
        variables = [Local(word) for word in state]
        for start in self._code.range(0, self.length - BLOCK, BLOCK):
            state = step([each.get() for each in variables], start)
            for variable, word in zip(variables, state, strict=True):
                variable.set(word)
        return [each.get() for each in variables]
