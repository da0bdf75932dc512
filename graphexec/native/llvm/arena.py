"""The arena: one block of memory for a call's buffers, each placed by when it is live.

Buffers of a fixed size come first. One whose size depends on the inputs' shapes takes its turn in a slot, and
the slots are laid out at the start of each call, so that memory follows the sizes that come.
"""

from __future__ import annotations

import bisect
import ctypes
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from graphexec.native.constants import ALIGNMENT
from graphexec.native.ir.sizes import Number, Symbol, bound_in, most, same, symbols_of, usual
from graphexec.native.ir.types import BYTE, INT64
from graphexec.native.llvm.builder import Code, Local, Reg

_ON_STACK_BYTES, _KEPT_BYTES = 16 << 10, 256 << 20
_SPARES = 4  # As many callers at once can each reuse an arena.
_HUGE_PAGE = 2 << 20
_FOREVER = 1 << 62


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


class Place(NamedTuple):
    offset: int
    slot: int | None = None

    def pointer(self, code: Code, arena: str, offsets: str) -> str:
        offset = self.offset if self.slot is None else code.load(offsets, INT64, self.slot)
        return code.element(arena, BYTE, offset)


@dataclass
class _Slot:
    sizes: list[Number] = field(default_factory=list)  # It is as large as the largest of them.
    last_use: int = -1


class Layout:
    """Buffers must be placed in the order of their first use. `given` symbols are known as a call starts."""

    def __init__(self, given: set[Symbol]) -> None:
        self._given = given
        self._fixed_bytes = 0
        self._taken: list[tuple[int, int, int]] = []  # (offset, end, last use), by offset
        self._slots: list[_Slot] = []
        self._is_tight = True  # No buffer has room for more than it will hold.

    def place(self, sizes: Sequence[Number], born: int, dies: int) -> Place:
        """Make room for a buffer of the largest of these sizes, in bytes."""
        self._is_tight &= symbols_of(sizes) <= self._given
        sizes = [bound_in(size, self._given) for size in sizes]
        if symbols_of(sizes) and max(map(most, sizes)) > _ON_STACK_BYTES // 4:
            return Place(0, self._slot_for(sizes, born, dies))
        size, offset = aligned(max(0, *map(most, sizes))), 0
        self._taken = [entry for entry in self._taken if entry[2] >= born]
        for start, end, _ in self._taken:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(self._taken, (offset, offset + size, dies))
        self._fixed_bytes = max(self._fixed_bytes, offset + size)
        return Place(offset)

    def reserve(self, size: Number) -> Place:
        """Make room that no other buffer shares. Nothing may be placed after this."""
        self._taken = [(0, self._fixed_bytes, _FOREVER)]
        return self.place([size], -1, _FOREVER)

    def _slot_for(self, sizes: Sequence[Number], born: int, dies: int) -> int:
        def misfit(at: int) -> int:
            return abs(max(map(usual, self._slots[at].sizes)) - max(map(usual, sizes)))

        free = [at for at, slot in enumerate(self._slots) if slot.last_use < born and born >= 0]
        if (best := min(free, key=misfit, default=len(self._slots))) == len(self._slots):
            self._slots.append(_Slot())
        slot = self._slots[best]
        slot.sizes += [size for size in sizes if not any(same(size, each) for each in slot.sizes)]
        slot.last_use = dies
        return best

    @contextmanager
    def allocated(self, code: Code, spares: SpareArenas, otherwise: str) -> Iterator[tuple[str, str]]:
        """Yield the arena and the table of its slots' offsets, or go to a label if there is no memory."""
        offsets = code.allocate(f"[{len(self._slots)} x i64]")
        if not self._slots and self._fixed_bytes <= _ON_STACK_BYTES:
            yield code.allocate(f"[{self._fixed_bytes} x i8]", ALIGNMENT), offsets
            return
        end = code.literal(self._fixed_bytes)
        for at, slot in enumerate(self._slots):
            code.store(end, offsets, at)
            largest = code.literal(0)
            for size in slot.sizes:
                largest = largest.intrinsic("smax", size)
            end += (largest + (ALIGNMENT - 1)) & -ALIGNMENT
        block = spares.borrow(end + 2 * ALIGNMENT, otherwise, dense=self._is_tight)
        yield ((block + (2 * ALIGNMENT - 1)) & -ALIGNMENT).as_pointer(), offsets
        spares.give_back(block)


class SpareArenas:
    """Blocks that calls have finished with, kept for the next calls. A block's first word is its capacity."""

    def __init__(self) -> None:
        self._blocks = (ctypes.c_int64 * _SPARES)()

    def borrow(self, size: Reg, otherwise: str, dense: bool) -> Reg:
        """Only a block that is `dense` gets huge pages, which would fill in the gaps of any other."""
        code = size.code
        block, capacity = Local(code.literal(0)), Local(code.literal(0))
        for at in code.range(0, _SPARES):
            with code.when(block.get().equals(0)):
                block.set(self._swap(at, code.literal(0)))
        with code.when(block.get().differs(0)):
            capacity.set(code.load(block.get().as_pointer(), INT64))
        with code.when(capacity.get() < size):
            code.call("void", "free", f"ptr {block.get().as_pointer()}")
            block.set(code.assign(f"ptrtoint ptr {code.call('ptr', 'malloc', str(size))} to i64", INT64))
            code.leave_unless(block.get().differs(0), otherwise)
            if dense:
                _ask_for_huge_pages(block.get(), size)
            code.store(size, block.get().as_pointer())
        return block.get()

    def give_back(self, block: Reg) -> None:
        code, unwanted = block.code, Local(block)
        with code.when(code.load(block.as_pointer(), INT64) <= _KEPT_BYTES):
            for at in code.range(0, _SPARES):
                with code.when(unwanted.get().differs(0)):
                    unwanted.set(self._swap(at, unwanted.get()))
        code.call("void", "free", f"ptr {unwanted.get().as_pointer()}")

    def _swap(self, at: Reg, block: Reg) -> Reg:
        """The exchange is atomic, since some builds of Python have no GIL."""
        place = block.code.element(block.code.pointer_to(ctypes.addressof(self._blocks)), INT64, at)
        return block.code.assign(f"atomicrmw xchg ptr {place}, {block} acq_rel", INT64)


def _ask_for_huge_pages(block: Reg, size: Reg) -> None:
    if advice := getattr(mmap, "MADV_HUGEPAGE", None):
        with block.code.when(size > 2 * _HUGE_PAGE):
            start = ((block + (_HUGE_PAGE - 1)) & -_HUGE_PAGE).as_pointer()
            block.code.call("i32", "madvise", f"ptr {start}", str(size - _HUGE_PAGE), f"i32 {advice}")
