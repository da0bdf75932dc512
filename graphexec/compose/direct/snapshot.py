"""A call's arguments, as they were when the body made the call.

The call runs after the body has ended, and by then the body may have appended to a list that it passed, or
rebound a variable that a lambda closes over. So each container among the arguments is noted when the call
is made. One that the body then leaves alone reaches the call as itself, with results in place of stand-ins.
For one that it changes, the call gets a copy of what it was.
"""

from __future__ import annotations

import dataclasses
import gc
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from operator import is_
from types import CoroutineType
from typing import Any, NamedTuple, TypeAlias

from graphexec.compose.direct.containers import (
    ABSENT,
    ARRAY,
    INSTANCE,
    MAX_COPIED_BYTES,
    CannotCopyError,
    Change,
    Entry,
    changed_keys,
    identity,
    is_record,
    kind_of,
    set_item,
)
from graphexec.compose.direct.pending import ATOMS, Call, Pending
from graphexec.compose.mistakes import not_awaited
from graphexec.compose.stand_ins import UNKNOWN

Keeps: TypeAlias = Callable[[Any], bool] | None

_MAX_CONTAINERS, _MAX_LENGTH = 256, 64
_PLAIN = (list, tuple, dict, set, frozenset, deque)


class Stateful:
    """An object whose uses are put in order through a stand-in of its own, as a variable's are."""

    _stand_in: Pending


class Snapshot:
    """Unless it is `exact`, large data is known only by its length. Without `copies`, so are large arrays.

    Given `clean`, such data is first searched for stand-ins. That dict keeps what was found to hold none.
    """

    def __init__(
        self,
        values: Sequence[Any],
        clean: dict[int, Any] | None = None,
        exact: bool = False,
        copies: bool = True,
    ) -> None:
        self.entries: dict[int, Entry] = {}
        self.calls: list[Call] = []  # whose stand-ins are in it
        self.objects: list[Any] = []  # those that are not plain data, apart from what is inside them
        self.stale: dict[int, list[Change]] = {}  # what the body has changed since, by container
        self._clean, self._exact, self._copies = clean, exact, copies
        # A container's items by name, and whether they are inside an object that is no mere record.
        pending: list[tuple[Iterable[tuple[Any, Any]], bool]] = [(enumerate(values), False)]
        for named, is_inside in pending:
            for name, value in named:
                if type(value) is Pending:
                    self.calls.append(value._call)
                elif type(value) not in ATOMS and (entry := self._add(value, name, is_inside)):
                    is_object = entry.kind is INSTANCE and not is_record(value)
                    pending.append((_named(entry.items), is_inside or is_object))

    def _add(self, value: Any, name: Hashable, is_inside_object: bool) -> Entry | None:
        if id(value) in self.entries:
            return None
        if (kind := kind_of(value)) is None or (kind is INSTANCE and not is_record(value)):
            if isinstance(value, Stateful):
                self.calls.append(value._stand_in._call)
                return None
            if is_inside_object:  # A client's or a model's insides are its own.
                return None
            if type(value) is CoroutineType:
                value.close()
                raise not_awaited(value)
            self.objects.append(value)
            if kind is None:
                return None
        if kind is ARRAY:
            is_large = getattr(value, "nbytes", 0) > MAX_COPIED_BYTES and not (self._exact and self._copies)
        else:
            is_large = not self._exact and self._is_large(value) and not self._holds_stand_ins(value)
        self.entries[id(value)] = entry = Entry(
            value, kind, len(value) if is_large else kind.items(value), name
        )
        return entry

    def _is_large(self, value: Any) -> bool:
        return isinstance(value, _PLAIN) and (len(value) > _MAX_LENGTH or len(self.entries) > _MAX_CONTAINERS)

    def _holds_stand_ins(self, container: Any) -> bool:
        """The collector lists what objects refer to at C's speed, and does not track numbers or text."""
        if self._clean is None or self._clean.get(id(container), (None, -1))[1] == len(container):
            return False
        level, seen = [container], {id(container)}
        while level:
            found = list(filter(gc.is_tracked, gc.get_referents(*level)))
            if Pending in (kinds := set(map(type, found))):
                return True
            data = {kind for kind in kinds if issubclass(kind, _PLAIN) or dataclasses.is_dataclass(kind)}
            level = [each for each in found if type(each) in data and id(each) not in seen]
            seen.update(map(id, level))
        if len(seen) + len(container) > 4 * _MAX_CONTAINERS:  # Less is soon searched again.
            self._clean[id(container)] = container, len(container)
        return False

    def mutable(self) -> list[Entry]:
        return [each for each in self.entries.values() if each.kind.is_mutable]

    def identities(self) -> set[int]:
        return {identity(each.value) for each in self.entries.values()}

    def large(self) -> list[Change]:
        return large_among(self.entries.values())

    def holding(self, calls: Collection[Call]) -> list[Change]:
        """Return the places of these calls' stand-ins, as the changes that filling them in will be."""
        return [
            change
            for entry in self.entries.values()
            for key, each in _named(entry.items)
            if type(each) is Pending and each._call in calls
            for change in ((id(entry.value), None), (id(entry.value), key), (None, entry.name))
        ]

    def restore(self, values: Sequence[Any], keeps: Keeps = None) -> tuple[list[Any], list[Copy]]:
        """Return the values as the call should see them, and each copy among them.

        `keeps` says which results a body still needs a stand-in for. Inside a mutable container it gets none.
        """
        if not (self.calls or self.stale):
            return list(values), []
        restorer = _Restorer(self.entries, dict(self.stale))
        return [restorer.build(value, keeps) for value in values], restorer.copies


def large_among(entries: Iterable[Entry]) -> list[Change]:
    """Return, as changes that might be made, the containers that are known only by their lengths."""
    return [(identity(each.value), None) for each in entries if type(each.items) is int]


def _named(items: Any) -> Iterable[tuple[Any, Any]]:
    return () if type(items) is int else enumerate(items) if type(items) is tuple else items.items()


class Copy(NamedTuple):
    made: Entry
    original: Entry  # as it was when it was copied

    def write_back(self) -> list[Change]:
        """Give the original each item or attribute that a call has set, if nothing else has set that too."""
        if not self.made.changes():
            return []
        if type(was := self.made.items) is tuple:
            raise CannotCopyError
        value, kind, items, _ = self.original
        now, originals = kind.items(self.made.value), kind.items(value)
        for key in (keys := changed_keys(was, now)):  # type: ignore[arg-type]
            if not (originals.get(key, ABSENT) is items.get(key, ABSENT) is was.get(key, ABSENT)):  # type: ignore[union-attr]
                raise CannotCopyError
        before = self.original.refreshed()
        for key in keys:
            set_item(value, key, now.get(key, ABSENT))  # type: ignore[union-attr]
        return before.changes()


class _Restorer:
    def __init__(self, entries: dict[int, Entry], stale: dict[int, list[Change]]) -> None:
        self._entries, self._stale = entries, stale
        self._built: dict[int, Any] = {}
        self.copies: list[Copy] = []

    def build(self, value: Any, keeps: Keeps) -> Any:
        if type(value) is Pending:
            result = value._call.value
            return value if result is UNKNOWN or (keeps and keeps(result)) else result
        if (entry := self._entries.get(id(value))) is None:
            return value
        if id(value) not in self._built:
            self._built[id(value)] = value  # It may hold itself.
            self._built[id(value)] = self._rebuilt(entry, keeps if entry.kind.put is None else None)
        return self._built[id(value)]

    def _rebuilt(self, entry: Entry, keeps: Keeps) -> Any:
        value, kind, items, _ = entry
        if type(items) is int:
            if id(value) in self._stale:
                raise CannotCopyError
            return value
        old = items if type(items) is tuple else tuple(items.values())
        new = [each if type(each) in ATOMS else self.build(each, keeps) for each in old]
        if self._stale and not self._stale.keys().isdisjoint(map(id, old)):
            self._stale.setdefault(id(value), [])
        if id(value) not in self._stale:
            if all(map(is_, old, new)):
                return value
            if kind.put is not None:
                return _filled(entry, {id(a): b for a, b in zip(old, new, strict=True) if a is not b})
        made = kind.remake(value, tuple(new) if type(items) is tuple else self._merged(entry, new))
        if kind.is_mutable:
            self.copies.append(Copy(Entry(made, kind, kind.items(made), entry.name), entry.refreshed()))
        return made

    def _merged(self, entry: Entry, new: list[Any]) -> dict[Any, Any]:
        """What the body left alone is taken as it now is, since an earlier call may have set it."""
        built = dict(zip(entry.items, new, strict=True))
        if entry.kind.is_mutable:
            bodys = {key for _, key in self._stale[id(entry.value)]}
            for key, now in entry.refreshed().items.items():
                if key not in bodys and built.get(key) is entry.items.get(key):
                    built[key] = self.build(now, None) if type(now) is Pending else now
        return built


def _filled(entry: Entry, results: dict[int, Any]) -> Any:
    """Put results where their stand-ins now are. An earlier call may have moved or replaced them."""
    assert entry.kind.put is not None
    for key, each in _named(entry.kind.items(entry.value)):
        if id(each) in results:
            entry.kind.put(entry.value, key, results[id(each)])
    return entry.value
