"""A recorded call, and the stand-in for its result. What a body does to that is recorded too."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any, cast

import numpy as np

from graphexec.compose import bytecode
from graphexec.compose.mistakes import TraceError, mistake
from graphexec.compose.op import call_on_loop, policy_of
from graphexec.compose.policy import Policy
from graphexec.compose.recording import Site, open_recorder
from graphexec.compose.stand_ins import (
    NAME_IN_ERRORS,
    REFLECTED,
    UNKNOWN,
    UNREFLECTED,
    StandIn,
    check_attribute_access,
    exactly,
    python_operator,
)
from graphexec.runtime.runnable import Runnable

ATOMS = frozenset([int, float, bool, str, bytes, complex, type(None), type(...), range])
_PLAIN_DATA = ATOMS | {list, tuple, dict, set, frozenset, np.ndarray}


class Call:
    """`function(*args)`, of which the last go by `keywords`. Most calls keep the defaults."""

    keywords: Sequence[str] = ()
    op = "PyCall"  # For control flow, the op that it runs as. Its keyword arguments are then its bodies.
    has_effect = is_suspended = False
    snapshot: Any = None
    positions: Sequence[Any] = ()  # where the body was, if it lent the call something that can change
    outer_state: Any = None  # what it shares with its body by name, and may change
    context: Mapping[Any, Any] | None = None  # the context variables that the body had set
    others: Sequence[Call] = ()  # the calls of other bodies that it waits for
    ended: Future[None] | None = None  # It is there once another body waits for it.
    gates: Sequence[Call] = ()  # other calls that a later use of its result waits for
    # Where its result is a part of another call's, as `a.b["c"]` is: that call, and the way from it.
    root: Call | None = None
    path: tuple[Hashable, ...] = ()

    def __init__(
        self, body: object, index: int, name: str, function: Any, args: Sequence[Any], site: Site
    ) -> None:
        self.body, self.index, self.name = body, index, name
        self.function, self.args, self.site = function, args, site
        self.value: Any = UNKNOWN
        self.awaits, self.reports, self.waits_for = True, False, 0
        self.successors: Any = ()

    @property
    def is_local_op(self) -> bool:
        """Whether its op was made in a body. That op's function is then its first argument."""
        return getattr(self.function, "__func__", None) is Policy.call_as

    def python(self) -> tuple[Any, Sequence[Any]]:
        """Return the function that does its work, and what that is given by position."""
        args = self.args[: len(self.args) - len(self.keywords)]
        if self.is_local_op:
            return args[0], args[1:]
        if self.function is call_on_loop and args[0]._call.value is not UNKNOWN:
            return args[0]._call.value, args[1:]
        policy = getattr(self.function, "__self__", None)
        return policy.function if type(policy) is Policy else self.function, args


class Pending(StandIn):
    """Stands for a call's result, whatever kind of object that is."""

    __slots__ = ("__weakref__", "_call")
    _call: Call

    def __init__(self, call: Call) -> None:
        _set_call(self, call)

    @classmethod
    def of(cls, value: Any, root: Call | None = None) -> Pending:
        """Return a stand-in for an object that is at hand, so that calls on it are recorded."""
        call = Call(None, -1, "", None, (), [])
        call.value, call.root = value, root
        return cls(call)

    def _known(self) -> Any:
        body = open_recorder()
        return self._call.value if body is None or not body.is_in_use(self) else UNKNOWN

    def _unpack(self, count: int) -> list[Any]:
        items = _read("unpack", partial(exactly, count), self)
        return [items[index] for index in range(count)]

    def __getattr__(self, name: str) -> Any:
        if (value := self._known()) is UNKNOWN:
            check_attribute_access(name, sys._getframe(1))
            return _body().read_part(name, getattr, self, name)
        found = getattr(value, name)
        is_plain = type(found) in _PLAIN_DATA or open_recorder() is None or name.startswith("__")
        return found if is_plain else Pending.of(found, self._call.root or self._call)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            key = _read("slice", slice, key.start, key.stop, key.step)
        return _body().read_part("getitem", operator.getitem, self, key)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _body().call_method(call_on_loop, self, args, kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        _body().write("setattr", setattr, self, name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        _body().write("setitem", operator.setitem, self, key, value)

    def __delitem__(self, key: Any) -> None:
        _body().write("delitem", operator.delitem, self, key)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), operands, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if "out" in kwargs:
            return _body().write(
                function.__name__, lambda _, a, k: function(*a, **k), kwargs["out"], args, kwargs
            )
        return _read(function.__name__, lambda a, k: function(*a, **k), args, kwargs)


_set_call = vars(Pending)["_call"].__set__
Pending.__name__ = Pending.__qualname__ = NAME_IN_ERRORS


def _body() -> Any:
    if not hasattr(body := open_recorder(), "read_part"):
        raise used_elsewhere()
    return body


def used_elsewhere() -> TraceError:
    return mistake(
        "This uses a result that another function, branch or item is still waiting for, or never got.",
        "Return it from there, or store it from inside a @gx.op.",
    )


def _read(name: str, function: Callable[..., Any], *args: Any) -> Any:
    return _body().read(name, function, *args)


def _operator(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: _read(name, function, *operands)


def _in_place(name: str) -> Callable[..., Any]:
    return lambda target, other: _body().write(name, python_operator(f"i{name}"), target, other)


def _reflected(name: str) -> Callable[..., Any]:
    def method(self: Pending, other: Any) -> Any:
        """Python comes here for `a_list += result` too."""
        if type(other) not in ATOMS and bytecode.is_in_place(bytecode.running(sys._getframe(1))):
            return _in_place(name)(other, self)
        return _read(name, python_operator(name), other, self)

    return method


for _name in REFLECTED | UNREFLECTED:
    setattr(Pending, f"__{_name}__", _operator(_name, python_operator(_name)))
for _name in REFLECTED:
    setattr(Pending, f"__r{_name}__", _reflected(_name))
    setattr(Pending, f"__i{_name}__", _in_place(_name))
for _function in cast(Any, (round, divmod, math.floor, math.ceil)):
    setattr(Pending, f"__{_function.__name__}__", _operator(_function.__name__, _function))


def has_async_methods(value: Any) -> bool:
    """Say whether a body needs a stand-in for it, since a body cannot await."""
    if type(value) in (FunctionType, MethodType):
        return inspect.iscoroutinefunction(value) and policy_of(value) is None
    return _class_has_async_methods(cast(Any, type(value)))


@lru_cache(1024)
def _class_has_async_methods(kind: type) -> bool:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    is_async = (type(each) is FunctionType and has_async_methods(each) for each in members)
    return not issubclass(kind, Runnable | StandIn) and any(is_async)
