"""A call's arguments: a digest that tells them from others, and what the call changed in them.

A handle, such as a client or a connection, belongs to the outside world, so it counts for neither.
"""

from __future__ import annotations

import hashlib
import inspect
import io
from collections.abc import Collection, Container, Iterator, Sequence
from functools import lru_cache, partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

from graphexec.compose.direct.containers import cell_items
from graphexec.compose.direct.pending import Pending
from graphexec.compose.mistakes import is_library_of
from graphexec.compose.op import policy_of
from graphexec.journal.codec import (
    SCALARS,
    Codec,
    Decoder,
    Encoder,
    UnstorableError,
    is_numbered,
    scalar_to_json,
    unstorable,
)
from graphexec.journal.forms import LIST, Form, Parts
from graphexec.runtime.runnable import Runnable

_HANDLE = {"handle": None}
# An object whose methods are ops may keep a pipeline's state, so a change in it is refused.
_WATCHED = Form("watched", lambda value: [dict(getattr(value, "__dict__", {}))], lambda *_: None)


class _Mutable(NamedTuple):
    value: Any
    form: Form
    parts: Parts  # as they were before the call


class Arguments:
    """`handles` has the ids of more handles. If it `is_lenient`, whatever has no form is one too."""

    shared: Container[int] = ()  # the ids of those that something else used during the call

    def __init__(
        self, codec: Codec, values: Sequence[Any], handles: Container[int] = (), is_lenient: bool = False
    ) -> None:
        self._codec, self._handles, self._is_lenient = codec, handles, is_lenient
        self._objects: list[Any] = []  # those that a result or a change refers to by number
        self._mutables: list[_Mutable] = []
        try:
            self.digest = _hash(ascii(self._outlines(values)).encode())
        except (RecursionError, ValueError) as error:
            raise UnstorableError(f"a journal cannot compare such arguments: {error}") from None

    def _outlines(self, values: Sequence[Any]) -> Sequence[Any]:
        return values if SCALARS.issuperset(map(type, values)) else list(map(self._outline, values))

    def _outline(self, value: Any) -> Any:
        """Return plain data that is the same for equal values, whatever the order of a dict or a set."""
        if (cls := type(value)) in SCALARS:
            return value
        if cls is bytes:
            return {"bytes": _hash(value)}
        if id(value) in self._handles:
            self._objects.append(value)
            return _HANDLE
        if cls in (MethodType, BuiltinMethodType):
            return {value.__name__: self._outline(value.__self__)}
        if (form := self._codec.form_of(cls)) is None:
            self._objects.append(value)
            return self._formless(value)
        parts = ordered = form.parts(value)
        if form.has_keys and form.tag != "OrderedDict":
            pairs = sorted(zip(parts[::2], parts[1::2], strict=True), key=lambda pair: self._order(pair[0]))
            ordered = [each for pair in pairs for each in pair]
        elif isinstance(value, set | frozenset):
            ordered = sorted(parts, key=self._order)
        outline = {cls.__qualname__: self._outlines(ordered)}
        if is_numbered(form):
            self._objects.append(value)
            self._mutables.append(_Mutable(value, form, parts if form.fill else [self._order(parts)]))
        return outline

    def _order(self, value: Any) -> str:
        if type(value) is str:
            return f"'{value}"
        return Arguments(self._codec, [value], self._handles, is_lenient=True).digest

    def _formless(self, value: Any) -> Any:
        if isinstance(value, partial):
            return {"partial": self._outlines([value.func, value.args, value.keywords])}
        if isinstance(value, FunctionType | type):
            return {"code": value.__qualname__}
        if self._is_lenient or any(isinstance(value, cls) for cls in self._codec.custom):
            return _HANDLE
        if is_handle(value):
            if _has_ops(type(value)):  # type: ignore[arg-type]
                self._mutables.append(_Mutable(value, _WATCHED, [self._order(_WATCHED.parts(value))]))
            return _HANDLE
        hint = f". If it is a client or a service, give codecs={{{type(value).__name__}: None}}"
        raise UnstorableError(unstorable(type(value)).message + hint)

    @property
    def mutable_ids(self) -> Collection[int]:
        return {id(each.value) for each in self._mutables} if self._mutables else ()

    def _changes(self) -> Iterator[tuple[int, int, Parts]]:
        """Yield each changed object's position, how many of its parts it kept, and those that follow."""
        for position, (value, form, before) in enumerate(self._mutables):
            now = form.parts(value)
            if form.fill is None:
                if [self._order(now)] != before:
                    raise _cannot_replay(type(value).__qualname__)
            elif not _is_same(now, before):
                if id(value) in self.shared:
                    raise UnstorableError(
                        f"its {type(value).__qualname__} changed while overlapping work was using that too, "
                        "which a journal cannot replay. Have each op return its part, and join those after"
                    )
                kept = len(before) if form is LIST and _is_same(now[: len(before)], before) else 0
                yield position, kept, now[kept:]

    def dump(self, result: Any) -> tuple[str, str | None]:
        """Return as text a call's result, and what it has changed if anything."""
        if not self._mutables and type(result) in SCALARS:
            return scalar_to_json(result), None
        encoder = Encoder(self._codec, self._objects)
        changes = encoder.dumps(found) if (found := list(self._changes())) else None
        return encoder.dumps(result), changes

    def replay(self, result: str, changes: str | None) -> Any:
        """Make the changes that `dump` wrote, and return the result."""
        decoder = Decoder(self._codec, self._objects)
        for position, kept, parts in decoder.loads(changes) if changes else ():
            value, form, before = self._mutables[position]
            assert form.fill is not None
            form.fill(value, [*before[:kept], *parts])
        return decoder.loads(result)

    def restore(self) -> None:
        """Take back every change that can be taken back."""
        for value, form, before in self._mutables:
            if form.fill is not None and not _is_same(form.parts(value), before):
                form.fill(value, before)


def _cannot_replay(kind: str) -> Exception:
    return UnstorableError(
        f"it changed a {kind}, which a journal cannot replay. Make that a dataclass, or change a copy. If it "
        f"is a client or a service, give codecs={{{kind}: None}}"
    )


def closure_of(function: Any) -> list[Any]:
    """An op that is made inside a body has arguments here too."""
    cells = getattr(function, "__closure__", None) or ()
    return [*(value for cell in cells for value in cell_items(cell)), getattr(function, "__defaults__", None)]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _is_same(a: Any, b: Any) -> bool:
    """Compare parts. Taking a value apart may make new text, bytes, numbers and tuples each time."""

    def is_same(x: Any, y: Any) -> bool:
        if type(x) is not type(y) or type(x) not in (tuple, bytes, *SCALARS):
            return False
        return _is_same(x, y) if type(x) is tuple else bool(x == y)

    return len(a) == len(b) and all(x is y or is_same(x, y) for x, y in zip(a, b, strict=True))


def is_handle(value: Any) -> bool:
    """Say whether it does things, as against holds data."""
    return type(value) is Pending or _makes_handles(type(value))  # type: ignore[arg-type]


@lru_cache(1024)
def _has_ops(cls: type) -> bool:
    members = (each for base in cls.__mro__ for each in vars(base).values())
    return any(policy_of(each) or isinstance(each, Runnable) for each in members)


@lru_cache(1024)
def _makes_handles(cls: type) -> bool:
    if issubclass(cls, Iterator) and not issubclass(cls, io.IOBase):
        return False
    members = {name: each for base in cls.__mro__ for name, each in vars(base).items()}
    acts = _has_ops(cast(Any, cls)) or any(map(inspect.iscoroutinefunction, members.values()))
    if acts or members.keys() & {"__call__", "__enter__", "close"} or issubclass(cls, ModuleType):
        return True
    return is_library_of(cls.__module__, "") and cls.__eq__ is object.__eq__
