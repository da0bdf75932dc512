"""Decide which values are needed at all, and which of those must be written to memory.

A value is fused into its reader's loop if that computes each of its elements just once: it has one
reader, counting through other fused values, in its own block and with no broadcast between them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable

from graphexec.native.ir.primitives import Branch, Carried, Concat, Loop, Map, Pad, Put, Result, Take
from graphexec.native.ir.sizes import usual
from graphexec.native.ir.values import Block, Value

# A longer chain is cut, which costs one store and keeps expressions, and the stack, shallow.
_MAX_DEPTH = 40


class Fusion:
    def __init__(self, root: Block) -> None:
        # A block stands for whatever reads its results.
        self.readers: defaultdict[Value, list[Value | Block]] = defaultdict(list)
        self.live: set[Value] = set()
        self.fused: set[Value] = set()
        self._sites: dict[Value, tuple[Hashable, int]] = {}
        self._fusible_args: dict[Value, set[Value]] = {}
        self._loops: dict[Block, Value] = {}
        self._slots: defaultdict[Value, set[int]] = defaultdict(set)
        self._position = {value: at for at, value in enumerate(root.walk())}
        self._mark(root)
        for value in reversed(self._position):
            if value in self.live and value.primitive.is_fusible:
                self._place(value)
        # These are joined straight into the padded buffer.
        self.inside_pads = {
            value
            for value in self.live
            if isinstance(value.primitive, Concat) and self._is_only_padded(value)
        }

    def _is_only_padded(self, value: Value) -> bool:
        reader, *others = self.readers[value]
        return (
            not others
            and isinstance(reader, Value)
            and isinstance(reader.primitive, Pad)
            and reader.block is value.block
        )

    def live_slots(self, whole: Value) -> list[int]:
        """Return which parts of a loop's state, or of a branch's results, something needs."""
        return sorted(self._slots[whole])

    def may_overwrite(self, value: Value, writer: Value) -> bool:
        """Say whether `writer` is the last reader of a value, which must have a buffer of its own."""
        others = list(self.readers[value])
        others.remove(writer)
        return value.block is writer.block and all(
            isinstance(other, Value) and self._is_done(other, writer) for other in others
        )

    def _is_done(self, reader: Value, writer: Value) -> bool:
        is_eager = reader.primitive.is_fusible and not reader.primitive.is_view and reader not in self.fused
        is_inside = any(block in writer.primitive.blocks for block in reader.block.outwards())
        return is_eager and not is_inside and self._position[reader] < self._position[writer]

    def _mark(self, root: Block) -> None:
        self._loops = {
            value.primitive.body: value for value in self._position if isinstance(value.primitive, Loop)
        }
        pending: list[tuple[Value, Value | Block | None]] = [(value, root) for value in root.results]
        pending += [(value, None) for value in self._position if value.primitive.has_effect]
        for value, reader in pending:
            if reader is not None:
                self.readers[value].append(reader)
            if value not in self.live:
                self.live.add(value)
                pending += self._needs(value)

    def _needs(self, value: Value) -> list[tuple[Value, Value | Block]]:
        if isinstance(value.primitive, Loop):
            return [(value.primitive.test.results[0], value.primitive.test)]
        if not isinstance(value.primitive, Carried | Result):
            return [(arg, value) for arg in value.args]
        whole, slot = value.args[0] if value.args else self._loops[value.block], value.primitive.slot
        if slot in self._slots[whole]:
            return []
        self._slots[whole].add(slot)
        if isinstance(whole.primitive, Branch):
            return [(block.results[slot], block) for block in whole.primitive.choices]
        _, body = whole.primitive.blocks
        return [(whole.args[slot], whole), (body.results[slot], body)]

    def _place(self, value: Value) -> None:
        sites = [self._site(value, reader) for reader in self.readers[value]]
        depth = 1 + max(depth for _, depth in sites)
        (site, *others) = {site for site, _ in sites}
        if site is None or others or depth > _MAX_DEPTH or self._must_run_now(value):
            return
        self.fused.add(value)
        # Two views lead to different elements, so they count as different readers.
        self._sites[value] = (value if value.primitive.is_view else site), depth

    def _site(self, value: Value, reader: Value | Block) -> tuple[Hashable, int]:
        """Return the loop in which a reader would compute the value, or None if it wants it in memory."""
        if isinstance(reader, Block) or reader.block is not value.block:
            return None, 0
        if isinstance(reader.primitive, Map):
            return self._sites.get(reader, (reader, 0))
        if reader.primitive.is_view:
            repeats = usual(math.prod(reader.shape)) > usual(math.prod(value.shape))
            return (None, 0) if repeats else self._sites.get(reader, (None, 0))
        if reader not in self._fusible_args:
            counts = Counter(reader.args)
            self._fusible_args[reader] = {
                arg for arg in reader.args[reader.primitive.fuses] if counts[arg] == 1
            }
        return (reader if value in self._fusible_args[reader] else None), 0

    def _must_run_now(self, value: Value) -> bool:
        """A Take from an array that a Put updates is not fused, so that the Put can write in place."""
        readers = self.readers[value.args[0]] if isinstance(value.primitive, Take) else ()
        return any(isinstance(reader, Value) and isinstance(reader.primitive, Put) for reader in readers)
