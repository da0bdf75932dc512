"""The kinds of object that can be seen into: how to read each, copy it, and tell that it has changed."""

from __future__ import annotations

import copy
import dataclasses
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from operator import is_, setitem
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from graphexec.compose import bytecode
from graphexec.compose.mistakes import is_users
from graphexec.compose.op import policy_of
from graphexec.compose.wrapper import is_direct
from graphexec.runtime.runnable import Runnable

# A container's identity and a key that changed in it, or None for it as a whole. For a variable, None and
# its name.
Change: TypeAlias = tuple[int | None, Hashable]

ABSENT: Any = object()
MAX_COPIED_BYTES = 1 << 17


class Kind(NamedTuple):
    """How to read a container, make another like it, and change it in place if that can be done."""

    items: Callable[[Any], Mapping[Any, Any] | tuple[Any, ...]]
    remake: Callable[[Any, Any], Any]
    put: Callable[[Any, Any, Any], None] | None = None
    is_mutable: bool = True


def function_items(function: Any) -> dict[Any, Any]:
    """Return what a function can reach: its cells and its globals by name, and its defaults."""
    code, spaces = function.__code__, function.__globals__
    items: dict[Any, Any] = {name: spaces[name] for name in bytecode.names_used(code) if name in spaces}
    items.update(zip(code.co_freevars, function.__closure__ or (), strict=True))
    items[0], items[1] = function.__defaults__, function.__kwdefaults__
    return items


def remake_function(function: Any, items: Mapping[Any, Any]) -> Any:
    code, spaces = function.__code__, function.__globals__
    names = (name for name in items if type(name) is str and name not in code.co_freevars)
    if changed := {name: items[name] for name in names if items[name] is not spaces.get(name)}:
        spaces = spaces | changed
    new = FunctionType(code, spaces, function.__name__, items[0], tuple(items[x] for x in code.co_freevars))
    new.__kwdefaults__, new.__qualname__ = items[1], function.__qualname__
    return new


def cell_items(cell: CellType) -> tuple[Any, ...]:
    with suppress(ValueError):  # The variable has no value yet.
        return (cell.cell_contents,)
    return ()


def _attributes(instance: Any) -> dict[str, Any]:
    if hasattr(instance, "__dict__"):
        return dict(vars(instance))
    return {field.name: getattr(instance, field.name, None) for field in dataclasses.fields(instance)}


def _remade(put: Callable[[Any, Any, Any], None], like: Any, items: Mapping[Any, Any]) -> Any:
    new = copy.copy(like)
    if isinstance(new, dict):
        new.clear()
    for key, value in items.items():
        put(new, key, value)
    return new


def _array_items(array: Any) -> tuple[bytes | int]:
    """A large array is known by its checksum."""
    data = np.asarray(array)
    if data.nbytes <= MAX_COPIED_BYTES or data.dtype.hasobject:
        return (data.tobytes(),)
    return (zlib.crc32(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data),)


def _remake_array(array: Any, items: tuple[bytes | int]) -> Any:
    if type(array) is not np.ndarray or isinstance(items[0], int) or array.dtype.hasobject:
        raise CannotCopyError
    return np.frombuffer(items[0], array.dtype).reshape(array.shape).copy()


def _remake_instance(instance: Any, items: Mapping[Any, Any]) -> Any:
    if hasattr(type(instance), "__del__"):  # The copy would close what the original holds.
        raise CannotCopyError
    return _remade(object.__setattr__, instance, items)


class CannotCopyError(Exception):
    """The body changed an argument whose earlier state was not kept."""


_DICT = Kind(dict, partial(_remade, setitem), setitem)
_LIST = Kind(tuple, lambda like, items: type(like)(items), setitem)
_SET = Kind(tuple, _LIST.remake)
_TUPLE = Kind(tuple, lambda like, items: getattr(like, "_make", type(like))(items), is_mutable=False)
ARRAY = Kind(_array_items, _remake_array)
INSTANCE = Kind(_attributes, _remake_instance, object.__setattr__)
CELL = Kind(cell_items, lambda _, items: CellType(*items))
_FUNCTION = Kind(function_items, remake_function, is_mutable=False)
_WRAPPER = Kind(lambda f: (f.__wrapped__,), lambda like, items: like._rewrap(*items), is_mutable=False)
_METHOD = Kind(lambda f: (f.__func__, f.__self__), lambda _, items: MethodType(*items), is_mutable=False)
_PARTIAL = Kind(
    lambda f: (f.func, f.args, f.keywords), lambda _, f: partial(f[0], *f[1], **f[2]), is_mutable=False
)
_KINDS = {
    dict: _DICT, list: _LIST, deque: _LIST, set: _SET, tuple: _TUPLE, np.ndarray: ARRAY, bytearray: ARRAY,
    CellType: CELL, MethodType: _METHOD, partial: _PARTIAL, FunctionType: _FUNCTION, Runnable: _WRAPPER,
    type: None, ModuleType: None,
}  # fmt: skip


@lru_cache(1024)
def _kind_of_class(kind: Any) -> Kind | None:
    for base in kind.__mro__:
        if base in _KINDS:
            return _KINDS[base]
    is_ours = kind.__module__.startswith("graphexec.")
    return INSTANCE if not is_ours and (kind.__dictoffset__ or dataclasses.is_dataclass(kind)) else None


def kind_of(value: Any) -> Kind | None:
    kind = _kind_of_class(cast(Any, type(value)))
    if kind is _WRAPPER:
        return kind if is_direct(value) else None
    if kind is _FUNCTION and policy_of(value) is not None:  # Only an op that a body made has `_rewrap`.
        return _WRAPPER if value._rewrap else None
    is_closed = kind is _FUNCTION and not (is_users(value.__module__) or "<locals>" in value.__qualname__)
    return None if is_closed or (kind is ARRAY and not getattr(value, "flags", _WRITABLE).writeable) else kind


_WRITABLE = np.empty(0).flags


def is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value)) or type(value) is SimpleNamespace


def identity(value: Any) -> int:
    """All views of one array are the same thing."""
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    return id(value)


def changed_keys(was: Mapping[Any, Any], now: Mapping[Any, Any]) -> list[Any]:
    if len(now) == len(was) and all(map(is_, (*now, *now.values()), (*was, *was.values()))):
        return []
    return [key for key in {**was, **now} if now.get(key, ABSENT) is not was.get(key, ABSENT)]


def set_item(container: Any, key: Any, value: Any) -> None:
    """Set a dict's item or an object's attribute, or with ABSENT remove it."""
    is_dict = isinstance(container, dict)
    if value is ABSENT:
        del (container if is_dict else vars(container))[key]
    else:
        (setitem if is_dict else object.__setattr__)(container, key, value)


class Entry(NamedTuple):
    """A container, with what it held at some moment."""

    value: Any
    kind: Kind
    items: Any  # only its length, where it is large
    name: Hashable  # its key in the container where it was found

    def refreshed(self) -> Entry:
        items = len(self.value) if type(self.items) is int else self.kind.items(self.value)
        return Entry(self.value, self.kind, items, self.name)

    def changes(self) -> list[Change]:
        if type(self.value) is type(self.items) is dict and not changed_keys(self.items, self.value):
            return []  # Records are many, and this is quicker.
        was, now, whole = self.items, self.refreshed().items, (identity(self.value), None)
        if type(was) is int or self.kind is ARRAY:
            return [] if now == was else [whole]
        if type(now) is tuple:
            is_same = len(now) == len(was) and all(map(is_, now, was))
            return [] if is_same else [(None, self.name) if self.kind is CELL else whole]
        keys = changed_keys(was, now)
        # An attribute that is new may be a cache, which matters only to code that names it.
        is_changed = any(key in was or self.kind is not INSTANCE for key in keys)
        return [whole] * is_changed + [(id(self.value), key) for key in keys]
