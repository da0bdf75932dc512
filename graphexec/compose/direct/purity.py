"""What a function may do, judged from its bytecode and from what its names now refer to."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from graphexec.compose import bytecode
from graphexec.compose.direct.loads import STORES, WRITERS
from graphexec.compose.direct.pending import Pending
from graphexec.compose.mistakes import is_users
from graphexec.compose.op import policy_of
from graphexec.compose.static.raw_ops import Ops
from graphexec.compose.wrapper import is_direct
from graphexec.runtime.runnable import Runnable

# Methods that leave their object as it is.
_READERS = {name for name in dir(str) + dir(bytes) + dir(tuple) if not name.startswith("_")} | set(
    """get keys values items copy read sum prod mean max min any all argmax argmin cumsum astype ravel squeeze
    clip take reshape transpose tolist item""".split()  # noqa: SIM905
)
_METHODS = (FunctionType, Runnable)
MISSING: Any = object()


class Reference(NamedTuple):
    """A global or an enclosing function's variable, with the attributes that are taken of it in a row."""

    name: str
    is_global: bool
    attributes: tuple[str, ...]
    calls_last: bool


class Facts(NamedTuple):
    references: tuple[Reference, ...]
    stores: bool  # into an object, a global or an enclosing function's variable
    methods: frozenset[str]  # that it calls on its own locals and on intermediate results
    has_in_place: bool
    has_blocks: bool  # a `try` or a `with`


@bytecode.per_code
def facts_of(outermost: CodeType) -> Facts:
    references: dict[Reference, None] = {}
    methods: set[str] = set()
    every = [each for code in bytecode.with_inner_code(outermost) for each in bytecode.instructions(code)]
    chain: Reference | None = None
    for each in every:
        if bytecode.is_attribute(each):
            if chain is not None:
                chain = chain._replace(attributes=(*chain.attributes, each.argval), calls_last=_is_call(each))
            elif _is_call(each):
                methods.add(each.argval)
            continue
        references |= {chain: None} if chain else {}
        is_global = each.opname == "LOAD_GLOBAL"
        is_free = each.opname == "LOAD_DEREF" and each.argval in outermost.co_freevars
        chain = Reference(each.argval, is_global, (), False) if is_global or is_free else None
    stores = any(
        each.opname in (*STORES, "STORE_GLOBAL")
        or (each.opname == "STORE_DEREF" and each.argval in outermost.co_freevars)
        for each in every
    )
    has_blocks = any(each.opname == "PUSH_EXC_INFO" for each in every)
    return Facts(
        tuple(references), stores, frozenset(methods), any(map(bytecode.is_in_place, every)), has_blocks
    )


def _is_call(attribute: Any) -> bool:
    is_method = attribute.opname == "LOAD_METHOD" or (sys.version_info >= (3, 12) and attribute.arg & 1)
    return bool(is_method or attribute.argval in WRITERS)


def is_read_only(method: str) -> bool:
    return method in _READERS


def variable_of(function: Any, reference: Reference) -> Any:
    if reference.is_global:
        return function.__globals__.get(reference.name, vars(builtins).get(reference.name, MISSING))
    try:
        return function.__closure__[function.__code__.co_freevars.index(reference.name)].cell_contents
    except ValueError:  # It has no value yet.
        return MISSING


def followed(value: Any, attributes: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
    """Take as many of the attributes as can be taken without running any code. Return the rest too."""
    while attributes and type(value) is not Pending:
        name, own = attributes[0], getattr(value, "__dict__", {})
        if name in own:
            value = own[name]
        elif not _is_ours(value) and isinstance(member := getattr(type(value), name, None), _METHODS):
            value = MethodType(member, value)
        else:
            break
        attributes = attributes[1:]
    return value, attributes


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("graphexec.")


def only_reads(function: Any, seen: set[int] | None = None) -> bool:
    """Say whether a body is sure to change nothing that it is given or closes over, except through ops."""
    seen = set() if seen is None else seen
    if id(function) in seen or type(function) is Pending or not callable(function):
        return True
    seen.add(id(function))
    if isinstance(function, MethodType | partial):
        return only_reads(function.func if isinstance(function, partial) else function.__func__, set(seen))
    if isinstance(function, Runnable):
        return not is_direct(function) or only_reads(function.python, seen)
    if policy_of(function) is not None or isinstance(function, type | np.ufunc):
        return True
    if type(function) is not FunctionType or not (
        is_users(function.__module__) or "<locals>" in function.__qualname__
    ):
        return _is_harmless(function)
    facts = facts_of(function.__code__)
    is_plain = not (facts.stores or facts.has_in_place) and all(map(is_read_only, facts.methods))
    return is_plain and all(_references_only_read(function, facts, seen))


def _references_only_read(function: Any, facts: Facts, seen: set[int]) -> Iterator[bool]:
    for reference in facts.references:
        value, rest = followed(variable_of(function, reference), reference.attributes)
        if rest:
            yield not reference.calls_last or is_read_only(rest[-1]) or isinstance(value, Ops)
        else:
            yield isinstance(value, ModuleType) or only_reads(value, seen)


def _is_harmless(function: Any) -> bool:
    """Judge a library's function by its package."""
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    if isinstance(function, BuiltinFunctionType) and package in ("builtins", ""):
        is_bound = not isinstance(function.__self__, ModuleType)
        return is_read_only(function.__name__) if is_bound else function not in (next, setattr, delattr)
    return package in ("graphexec", "math", "json", "re") or (
        package == "numpy" and function is not np.copyto
    )
