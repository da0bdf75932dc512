"""Sets of small numbers that share their memory, and that are equal only if their ids are.

Each is a binary trie whose equal subtrees are stored once. A set that differs little from another then costs
only the paths that differ, where a bit for each member would make n growing sets cost n squared.
"""

from __future__ import annotations

EMPTY, _LEAF = 0, 1


class SharedSets:
    """Sets of numbers below `limit`, each known by an id."""

    def __init__(self, limit: int) -> None:
        self._depth = max(limit - 1, 0).bit_length()
        self._halves = [(EMPTY, EMPTY), (EMPTY, EMPTY)]
        self._ids: dict[tuple[int, int], int] = {}
        self._unions: dict[tuple[int, int], int] = {}

    def only(self, member: int) -> int:
        trie = _LEAF
        for bit in range(self._depth):
            trie = self._joined(EMPTY, trie) if member >> bit & 1 else self._joined(trie, EMPTY)
        return trie

    def union(self, a: int, b: int) -> int:
        if a == b or EMPTY in (a, b):
            return a or b
        if (a, b) not in self._unions:
            self._unions[a, b] = self._joined(*map(self.union, self._halves[a], self._halves[b]))
        return self._unions[a, b]

    def _joined(self, low: int, high: int) -> int:
        if (trie := self._ids.setdefault(halves := (low, high), len(self._halves))) == len(self._halves):
            self._halves.append(halves)
        return trie
