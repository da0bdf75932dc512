"""The globals and enclosing functions' variables that a function names, and what it may do to each.

This is read off its bytecode, and that of the helpers and methods that it names. Libraries are left out.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Hashable, Iterable, Iterator
from enum import Flag, auto
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from graphexec.compose import bytecode
from graphexec.compose.direct.containers import ABSENT, cell_items
from graphexec.compose.direct.loads import WRITERS, Load, is_store, loads_of
from graphexec.compose.direct.purity import facts_of, is_read_only
from graphexec.compose.mistakes import is_library_of, is_users
from graphexec.compose.op import policy_of
from graphexec.compose.wrapper import is_wrapper


class Use(Flag):
    READS = 0
    REBINDS = auto()  # the variable itself
    STORES = auto()  # an item or an attribute of its value
    MAY_CHANGE = auto()  # its value, as by calling a method


class OuterVariable:
    """A name in a module's globals or in a class, or an enclosing function's cell."""

    __slots__ = ("holder", "name", "use")

    def __init__(self, holder: dict[str, Any] | type | CellType, name: str) -> None:
        self.holder, self.name, self.use = holder, name, Use.READS

    @property
    def value(self) -> Any:
        return _value_in(self.holder, self.name)

    @property
    def owner(self) -> Any:
        """The module or the class whose attribute it is."""
        return sys.modules.get(self.holder.get("__name__", "")) if type(self.holder) is dict else self.holder


def _value_in(holder: Any, name: str) -> Any:
    if type(holder) is dict:
        return holder.get(name, ABSENT)
    if type(holder) is CellType:
        return (*cell_items(holder), ABSENT)[0]
    return next((vars(base)[name] for base in holder.__mro__ if name in vars(base)), ABSENT)


class OuterVariables(dict[tuple[int, str], OuterVariable]):
    """Those that hold data, by their holders and names. The code of ops counts only `into_ops`."""

    def __init__(self, functions: Iterable[Any], into_ops: bool) -> None:
        self._into_ops, self._seen, self._package = into_ops, set[int](), ""
        for function in functions:
            self._add_function(function)

    def use_of(self, key: tuple[int, str]) -> Use:
        return self[key].use if key in self else Use.READS

    def _add_function(self, function: Any) -> None:
        kind = type(function)
        if (policy := policy_of(function)) is not None:
            self._add_function(policy.function if self._into_ops else None)
        elif kind in (MethodType, staticmethod, classmethod):
            self._add_function(function.__func__)
        elif kind in (partial, property):
            self._add_function(function.func if kind is partial else function.fget)
        elif is_wrapper(function):
            self._add_function(function.python)
        elif kind is FunctionType and id(function) not in self._seen:
            self._seen.add(id(function))
            self._package = self._package or (function.__module__ if is_users(function.__module__) else "")
            if not is_library_of(function.__module__, self._package):
                self._add_mentions(function)

    def _add_mentions(self, function: FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for name, keys, use in _mentions(function.__code__):
            if name is None:  # `self`, which leads to the other methods.
                owner = function.__globals__.get(function.__qualname__.partition(".")[0])
                self._add_members(owner, keys, use)
            elif name in cells:
                self._add(cells[name], name, keys, use)
            elif name in function.__globals__ or Use.REBINDS in use:
                self._add(function.__globals__, name, keys, use)

    def _add(self, holder: Any, name: str, keys: tuple[Hashable, ...], use: Use) -> None:
        value = _value_in(holder, name)
        if issubclass(type(value), ModuleType | type):
            self._add_members(value, keys, use)
        elif type(value) in _CODE or is_wrapper(value):
            self._add_function(value)
        else:
            if (key := (id(holder), name)) not in self:
                self[key] = OuterVariable(holder, name)
            self[key].use |= use
            self._add_members(type(value), keys[:1], Use.READS)

    def _add_members(self, owner: Any, keys: tuple[Hashable, ...], use: Use) -> None:
        is_module = issubclass(type(owner), ModuleType)
        if not keys or not (is_module or issubclass(type(owner), type)):
            return
        if not is_library_of(owner.__name__ if is_module else owner.__module__, self._package):
            is_set = len(keys) == 1 and Use.STORES in use
            holder, name = vars(owner) if is_module else owner, str(keys[0])
            if is_set or _value_in(holder, name) is not ABSENT:
                self._add(holder, name, keys[1:], use | Use.REBINDS if is_set else use)


_CODE = (FunctionType, MethodType, partial, property, staticmethod, classmethod)


class _Mention(NamedTuple):
    name: str | None  # None for a method's own object
    keys: tuple[Hashable, ...]
    use: Use


@bytecode.per_code
def _mentions(outermost: CodeType) -> list[_Mention]:
    every = (each for code in bytecode.with_inner_code(outermost) for each in _mentions_in(code, outermost))
    return list(dict.fromkeys(every))


def _mentions_in(code: CodeType, outermost: CodeType) -> Iterator[_Mention]:
    inner = {*code.co_varnames, *code.co_cellvars, *code.co_freevars} - {*outermost.co_freevars}
    own_object = {"self", "cls"} & {*outermost.co_varnames[:1]}
    for load in loads_of(code).every:
        if type(load.name) is str and (load.name in own_object or load.name not in inner):
            is_set = load.consumer.opname == "STORE_ATTR" and not load.is_indexed
            keys = (*load.keys, load.consumer.argval) if is_set else load.keys
            yield _Mention(None if load.name in own_object else load.name, keys, _use(load, code))
    for each in bytecode.instructions(code):
        if each.opname in ("STORE_GLOBAL", "STORE_DEREF") and each.argval not in inner:
            yield _Mention(each.argval, (), Use.REBINDS)


def _use(load: Load, code: CodeType) -> Use:
    """Code that merely reads must not be blamed for a change that another task makes meanwhile."""
    consumer, facts = load.consumer, facts_of(code)
    if is_store(consumer):
        return Use.STORES
    if bytecode.is_attribute(consumer):  # as in `groups[key].append`
        may_change = not is_read_only(consumer.argval)
    elif not consumer.opname.startswith("CALL"):  # The value, or a part of it, may get another name.
        may_change = facts.stores or not WRITERS.isdisjoint(facts.methods)
    elif (callee := loads_of(code).callees[consumer.offset]) is load:
        may_change = not (load.keys and is_read_only(str(load.keys[-1])))
    else:
        may_change = callee.name == "setattr" or callee.name not in vars(builtins)
    return Use.MAY_CHANGE if may_change else Use.READS
