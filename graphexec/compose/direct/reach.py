"""Whether some code may touch some objects, judged from its loads and from what its variables refer to.

Handing an object to an op is no touch, unless the search goes `into_ops`.
"""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Collection, Hashable, Mapping, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeAlias

from graphexec.compose import bytecode
from graphexec.compose.direct.containers import ABSENT, Change, cell_items, identity
from graphexec.compose.direct.loads import Load, loads_of
from graphexec.compose.direct.pending import ATOMS, Pending
from graphexec.compose.direct.snapshot import Snapshot
from graphexec.compose.mistakes import is_users
from graphexec.compose.op import policy_of
from graphexec.compose.wrapper import is_wrapper, unwrapped
from graphexec.runtime.runnable import Runnable

Variables: TypeAlias = Mapping[Any, Any]

_OUTLINE = ("shape", "dtype", "ndim", "size")


class Search:
    """With `sets`, an attribute or a key counts only where it is assigned.

    If it `is_deep` it also looks inside large data, and keeps what each leads to in `reaches`. With no
    `reaches` the changes are such data, whose length and whose items on their way to an op do not count.
    """

    def __init__(
        self,
        changes: Collection[Change],
        reaches: dict[int, Any] | None,
        into_ops: bool = False,
        sets: bool = False,
        is_deep: bool = True,
    ) -> None:
        self._changes, self._reaches, self._into_ops, self._sets = {*changes}, reaches, into_ops, sets
        self._changed = {container for container, key in changes if key is None}
        self._seen: set[Hashable] = set()
        self._is_deep = is_deep

    def load(self, code: CodeType, load: Load, variables: Variables, may_return: bool = False) -> bool:
        consumer, is_handed_on = (
            load.consumer.opname,
            not self._into_ops and calls_ours(code, load, variables),
        )
        if isinstance(load.name, CodeType):
            is_kept = consumer.startswith("STORE") and not self._into_ops
            return not (is_kept or is_handed_on) and self._code(load.name, variables, load.name.co_varnames)
        if (None, load.name) in self._changes:
            return load.name not in code.co_varnames or load.name in code.co_cellvars  # Else it is a local.
        is_set = consumer == "STORE_ATTR" and not load.is_wrapped
        value, keys = variables.get(load.name), (*load.keys, *[load.consumer.argval] * is_set)
        while (
            keys
            and (id(value), keys[0]) not in self._changes
            and (part := _part(value, keys[0])) is not ABSENT
        ):
            value, keys = part, keys[1:]
        if keys and (id(value), keys[0]) in self._changes:
            return not self._sets or is_set
        if keys and (member := _member(value, keys[0])) is not None:
            return self.call(member, [value])
        if is_set and len(keys) == 1 and not load.is_indexed:
            return False
        is_passed = not keys and (is_handed_on or (may_return and consumer == "RETURN_VALUE"))
        if is_passed and (not load.is_indexed or self._reaches is None):
            return False
        if self._reaches is None and (
            _callee(code, load, variables) is len or (keys and keys[0] in _OUTLINE)
        ):
            return False
        return self.value(value)

    def value(self, value: Any) -> bool:
        """Say whether code that may do anything with a value may touch them."""
        if type(value) in ATOMS or type(value) is Pending:
            return False
        if type(value) is FunctionType:
            return self.call(value, ())
        if identity(value) in self._changed:
            return True
        snapshot = Snapshot([value])
        if self._reaches is None or not (self._is_deep and snapshot.large()):
            return not self._changed.isdisjoint(snapshot.identities())
        if id(value) not in self._reaches:
            self._reaches[id(value)] = value, Snapshot([value], exact=True, copies=False).identities()
        return not self._changed.isdisjoint(self._reaches[id(value)][1])

    def call(self, function: Any, args: Sequence[Any], kwargs: Variables | None = None) -> bool:
        """Any other arguments are judged where they are loaded."""
        if (policy := policy_of(function)) is not None:
            return self._into_ops and self.call(policy.function, args, kwargs)
        function, given = unwrapped(function), [*args, *(kwargs or {}).values()]
        if type(function) is MethodType:
            return self.call(function.__func__, [function.__self__, *args], kwargs)
        if type(function) is not FunctionType:
            return any(map(self.value, [function, *given]))
        code = function.__code__
        if (key := (id(function), *map(id, given))) in self._seen:
            return False
        self._seen.add(key)
        is_open = is_users(function.__module__) or bool(code.co_freevars)
        # `super()` takes `self` without loading it.
        if (not is_open or "__class__" in code.co_freevars) and any(map(self.value, given)):
            return True
        parameters = {**dict(zip(code.co_varnames[: code.co_argcount], args, strict=False)), **(kwargs or {})}
        rest = [
            *args[code.co_argcount :],
            *(x for name, x in parameters.items() if name not in code.co_varnames),
        ]
        if any(map(self.value, rest)):
            return True
        unknown = {*code.co_varnames} - parameters.keys()
        return is_open and self._code(code, variables_of(function).new_child(parameters), unknown)

    def _code(self, code: CodeType, variables: Variables, unknown: Collection[Any]) -> bool:
        return any(
            self.load(code, load, variables) for load in loads_of(code).every if load.name not in unknown
        )


def looked_at(function: Any, operands: Sequence[Any]) -> list[Any]:
    """Return those of a body's operands and variables that it may read, as against only hand on to ops."""
    function = unwrapped(function)
    if policy_of(function) is not None or isinstance(function, Runnable):
        return []
    if type(function) is not FunctionType:
        return [function, *operands]
    variables, outermost = variables_of(function), function.__code__
    names = {
        load.name
        for code in bytecode.with_inner_code(outermost)
        for load in loads_of(code).every
        if type(load.name) is str and (load.keys or load.is_indexed or not calls_ours(code, load, variables))
    }
    given = [*operands, function.__defaults__] if names & {*outermost.co_varnames} else []
    return given + [variables.get(name) for name in names]


def variables_of(function: Any) -> ChainMap[Any, Any]:
    closure = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    cells = {name: value for name, cell in closure for value in cell_items(cell)}
    return ChainMap(cells, function.__globals__)


def resolve(load: Load, variables: Variables) -> tuple[Any, tuple[Hashable, ...]]:
    """Take as many of a load's attributes and keys as run no code. Return the rest too."""
    value, keys = variables.get(load.name), load.keys
    while keys and (part := _part(value, keys[0])) is not ABSENT:
        value, keys = part, keys[1:]
    return value, keys


def _part(value: Any, key: Hashable) -> Any:
    held = {} if type(value) is Pending else value if type(value) is dict else getattr(value, "__dict__", {})
    return held.get(key, ABSENT)


def _member(value: Any, name: Any) -> Any:
    """Return the method or the property of that name, if it is written in Python."""
    member = None if type(value) is Pending else inspect.getattr_static(type(value), name, None)
    member = member.fget if isinstance(member, property) else member
    return member if isinstance(member, FunctionType | Runnable) else None


def _callee(code: CodeType, load: Load, variables: Variables) -> Any:
    """Return the function that a value is passed to, or None."""
    is_unpacked = load.consumer.opname == "CALL_FUNCTION_EX" and not load.is_wrapped
    if is_unpacked or not load.consumer.opname.startswith("CALL"):
        return None
    first = loads_of(code).callees[load.consumer.offset]
    value, keys = resolve(first, ChainMap(variables, {"len": len}))  # type: ignore[arg-type]
    return _member(value, keys[0]) if keys and type(value) is not Pending else value


def calls_ours(code: CodeType, load: Load, variables: Variables) -> bool:
    """Say whether a value goes straight to an op, to control flow or to a stand-in's method."""
    value = _callee(code, load, variables)
    if type(value) in (FunctionType, MethodType):
        return policy_of(value) is not None or (value.__module__ or "").startswith("graphexec.")
    return type(value) is Pending or (isinstance(value, Runnable) and not is_wrapper(value))
