"""The order in which the uses of one object must run.

- A write, such as a method call, comes after every earlier use, and before every later one.
- A read, such as `x.a` or `x + 1`, comes after the ops that were given what it reads, and before later ops.
- So does a branch or a loop whose body reads the object. Those overlap each other, since they take long.
- Ops that are only given the same object overlap.

None of that matters for a value that turns out to be immutable, so a body drops those edges at run time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from graphexec.compose.direct.containers import identity
from graphexec.compose.direct.pending import ATOMS, Call
from graphexec.compose.direct.snapshot import Snapshot
from graphexec.compose.stand_ins import UNKNOWN


class Uses:
    """The calls, by index, that later uses of one object must wait for."""

    __slots__ = ("_given", "_last", "_readers")

    def __init__(self) -> None:
        self._last: list[int] = []  # the latest read or write, which follows all the others
        self._given: dict[tuple[Hashable, ...], list[int]] = {}  # the ops since, by the part that each got
        self._readers: list[int] = []  # branches and loops, which every op in `_given` follows

    def give(self, index: int, path: tuple[Hashable, ...]) -> list[int]:
        """Note an op that is given a part of the object, and return what it waits for."""
        if self._readers and self._readers[-1] == index:
            return []
        self._given.setdefault(path, []).append(index)
        return self._last + self._readers if self._readers else self._last

    def read_in_body(self, index: int, path: tuple[Hashable, ...]) -> list[int]:
        if self._given:
            self._last, self._readers = self._last + [op for ops in self._given.values() for op in ops], []
            self._given = {}
        self._readers.append(index)
        return self._last

    def read_part(self, index: int, path: tuple[Hashable, ...]) -> list[int]:
        """Note a read of an item or an attribute of a part. Ops given other parts cannot matter."""
        ops = [op for end in range(len(path) + 1) for op in self._given.pop(path[:end], ())]
        earlier, self._last = self._last + ops, [index]
        return earlier

    def read_whole(self, index: int, path: tuple[Hashable, ...]) -> list[int]:
        """Note a read of all of a part, which also waits for the ops that were given something inside it."""
        inside = [other for other in self._given if other[: len(path)] == path]
        return [op for other in inside for op in self._given.pop(other)] + self.read_part(index, path)

    def write(self, index: int, path: tuple[Hashable, ...]) -> list[int]:
        earlier = self._last + self._readers + [op for ops in self._given.values() for op in ops]
        self._last, self._readers, self._given = [index], [], {}
        return earlier


Access: TypeAlias = Callable[[Uses, int, tuple[Hashable, ...]], list[int]]
Targets: TypeAlias = tuple[Sequence[Any], Access]  # some of a call's arguments, and what it does to them


class Order:
    """The edges that order one body's uses. An edge is a list of the call that waits, until it is dropped."""

    def __init__(self, calls: Iterable[Call]) -> None:
        """The calls so far have only been given their arguments."""
        self._uses: defaultdict[int, Uses] = defaultdict(Uses)
        self._leaving: defaultdict[int, list[list[int]]] = defaultdict(list)
        self._about: defaultdict[int, list[list[int]]] = defaultdict(list)  # by the call that gave the object
        for call in calls:
            self.add(call, Uses.give, None)

    @property
    def has_edges(self) -> bool:
        return bool(self._leaving)

    def add(self, call: Call, access: Access, targets: Targets | None) -> None:
        if targets is not None:
            self._add_uses(call, Snapshot(targets[0]), targets[1])
        self._add_uses(call, call.snapshot or Snapshot(call.args), access)

    def _add_uses(self, call: Call, used: Snapshot, access: Access) -> None:
        for entry in used.mutable():
            self._add_edges(call, access(self._uses[identity(entry.value)], call.index, ()), None)
        for source in used.calls:
            self._add_edges(
                call, access(self._uses[_key(source)], call.index, source.path), source.root or source
            )

    def _add_edges(self, call: Call, earlier: list[int], about: Call | None) -> None:
        for index in earlier:
            if index != call.index:
                call.waits_for += 1
                self._leaving[index].append(edge := [call.index])
                if about is not None and about.body is call.body:
                    self._about[about.index].append(edge)

    def is_in_use(self, call: Call) -> bool:
        return _key(call) in self._uses

    def released_by(self, call: Call) -> list[int]:
        """Drop the edges that a call's end makes needless, and return the call that each led to."""
        edges = self._leaving.get(call.index, [])
        if call.index in self._about and is_immutable(call.value):
            edges = edges + self._about[call.index]
        return [edge.pop() for edge in edges if edge]


def _key(call: Call) -> int:
    root = call.root or call
    return id(root if root.value is UNKNOWN else root.value)


def is_immutable(value: object) -> bool:
    if type(value) is tuple:
        return len(value) <= 64 and all(map(is_immutable, value))
    return type(value) in ATOMS or isinstance(value, np.generic | Enum | frozenset)
