"""Which variables a function loads after some point in its bytecode, and what becomes of each value."""

from __future__ import annotations

import dis
from collections.abc import Hashable, Iterator
from functools import cache
from types import CodeType
from typing import NamedTuple

from graphexec.compose import bytecode

# These put a value in a container or a closure without looking at it. The second kind also unpack another.
_WRAPS = {
    "BUILD_LIST", "BUILD_TUPLE", "BUILD_MAP", "BUILD_CONST_KEY_MAP", "LIST_APPEND", "MAP_ADD",
    "LIST_TO_TUPLE", "MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE",
}  # fmt: skip
_EXTENDS = {"LIST_EXTEND", "DICT_MERGE", "DICT_UPDATE", "CALL_INTRINSIC_1"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_SUBSCR")
WRITERS = {"append", "extend", "insert", "update", "add", "pop", "remove", "sort", "clear", "setdefault"}
_JUMPS = frozenset(dis.hasjrel)


class Load(NamedTuple):
    """`name.a["b"]`, or the code of a lambda or a comprehension, and the instruction that takes its value."""

    name: str | CodeType
    keys: tuple[Hashable, ...]
    offset: int
    consumer: dis.Instruction
    is_wrapped: bool  # in a list, a tuple or a dict, on the way to its consumer
    is_indexed: bool  # It is an item of the value that gets there.


class Loads:
    def __init__(self, code: CodeType) -> None:
        self._code, self._listed = code, bytecode.instructions(code)
        self._index = {each.offset: at for at, each in enumerate(self._listed)}
        self._loads = [list(self._loads_at(at)) for at in range(len(self._listed))]
        self.every = [load for loads in self._loads for load in loads]
        # The first of the loads that a call takes is what it calls.
        self.callees = {load.consumer.offset: load for load in reversed(self.every)}
        self.after, self.uses_after = cache(self._after), cache(self._uses_after)
        self.stores_after = cache(self._stores_after)

    def _after(self, offset: int) -> list[tuple[Load, bool]]:
        """Return each load whose use may follow an instruction, and whether its variable may be the same."""
        start = self._index[bytecode.instruction_at(self._code, offset).offset]
        rebound: dict[int, frozenset[str]] = {}  # on every way to each instruction
        pending = [(at, frozenset[str]()) for at in self._successors(start)]
        for at, names in pending:
            if at not in rebound or not rebound[at] <= names:
                rebound[at] = names = names & rebound.get(at, names)
                pending += [(each, names | _stored(self._listed[at])) for each in self._successors(at)]
        waiting = [(x, True) for x in self.every if x.offset < self._listed[start].offset < x.consumer.offset]
        return waiting + [(x, x.name not in rebound[at]) for at in sorted(rebound) for x in self._loads[at]]

    def _uses_after(self, offset: int) -> list[Load]:
        """Return the later loads of what is stored into, or has a method called."""
        return [
            load
            for load, is_same in self.after(offset)
            if is_same and type(load.name) is str and (is_store(load.consumer) or self._is_method(load))
        ]

    def _is_method(self, load: Load) -> bool:
        is_called = load.consumer.opname.startswith("CALL") and self.callees[load.consumer.offset] is load
        return is_called and bool(load.keys)

    def _stores_after(self, offset: int) -> list[Load]:
        return [x for x in self.uses_after(offset) if is_store(x.consumer) or x.keys[-1] in WRITERS]

    def _successors(self, at: int) -> list[int]:
        each = self._listed[at]
        goes_on = not (each.opname in _ENDS or each.opname.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")))
        return [at + 1] * goes_on + ([self._target(each)] if each.opcode in _JUMPS else [])

    def _target(self, jump: dis.Instruction) -> int:
        return self._index.get(jump.argval) or min(at for to, at in self._index.items() if to > jump.argval)

    def _loads_at(self, at: int) -> Iterator[Load]:
        each, code = self._listed[at], self._code
        if isinstance(each.argval, CodeType):
            yield Load(each.argval, (), each.offset, *self._consumer(at, 0))
        names = bytecode.variables_loaded(each)
        for above, name in zip(reversed(range(len(names))), names, strict=True):
            # Since Python 3.13, this is also how a cell is loaded for a closure.
            if "LOAD_FAST" not in each.opname or name not in code.co_cellvars + code.co_freevars:
                keys, last = ((), at) if above else self._keys(at)
                yield Load(name, keys, each.offset, *self._consumer(last, above))

    def _keys(self, at: int) -> tuple[tuple[Hashable, ...], int]:
        """Return the attributes and constant keys that are taken in a row, and where they end."""
        first, second = (self._listed[min(at + step, len(self._listed) - 1)] for step in (1, 2))
        is_key = first.opname == "LOAD_CONST" and _is_subscript(second)
        if not (bytecode.is_attribute(first) or (is_key and type(first.argval) is str)):
            return (), at
        keys, last = self._keys(at + 1 + is_key)
        return (first.argval, *keys), last

    def _consumer(self, at: int, above: int) -> tuple[dis.Instruction, bool, bool]:
        """Follow the stack's depth until an instruction takes the value that has `above` others over it."""
        is_wrapped, is_indexed, at = False, False, at + 1
        while True:
            each = self._listed[at]
            jumps = each.opname in ("JUMP_FORWARD", "FOR_ITER")
            above += _stack_effect(each, jumps)
            if each.opname in _WRAPS or (is_wrapped and each.opname in _EXTENDS):
                is_wrapped, above = is_wrapped or above <= 0, max(above, 0)
            elif above == 0 and _is_subscript(each):
                is_indexed = True
            elif each.opname in _ENDS or (above <= 0 and each.opname not in ("KW_NAMES", "JUMP_FORWARD")):
                return each, is_wrapped, is_indexed
            if (at := self._target(each) if jumps else at + 1) == len(self._listed):
                return each, is_wrapped, is_indexed


loads_of = bytecode.per_code(Loads)


def _is_subscript(instruction: dis.Instruction) -> bool:
    return (instruction.opname, instruction.argrepr) in (("BINARY_SUBSCR", ""), ("BINARY_OP", "[]"))


def is_store(instruction: dis.Instruction) -> bool:
    return instruction.opname in STORES or bytecode.is_in_place(instruction)


def _stack_effect(instruction: dis.Instruction, jumps: bool) -> int:
    if instruction.opname == "CALL":  # Python 3.11 shares this with PRECALL, which is not listed.
        return -1 - int(instruction.argval)
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jumps)


def _stored(instruction: dis.Instruction) -> frozenset[str]:
    if not instruction.opname.startswith(("STORE_FAST", "STORE_DEREF")):
        return frozenset()
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return frozenset(names[:1] if "LOAD" in instruction.opname else names)
