"""A region's machine code, by the types and shapes of the inputs that it is specialised for."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphexec.arrays.primitives import Shape
from graphexec.native.compile import Compiled
from graphexec.native.ir.types import ArrayType
from graphexec.native.trace.recorder import AxisRange, ShapePolicy, is_lasting_handle
from graphexec.system.forks import renewed_after_fork

K = TypeVar("K")
V = TypeVar("V")
# It returns None for inputs that it does not take.
Runner: TypeAlias = Callable[..., Sequence[Any] | None]
# For each input: what kind of thing it is, and its shape.
Key: TypeAlias = tuple[tuple[Any, Shape], ...]

MAX_COMPILED_SHAPES, MAX_RECOMPILATIONS = 256, 6


def no_code(*inputs: Any) -> None:
    """Stands where no machine code is ready."""


def key_of(inputs: Sequence[Any]) -> Key:
    return tuple(
        [
            (x.dtype, x.shape)
            if isinstance(x, (np.ndarray, np.generic))
            else (is_lasting_handle(x) and id(x), ())
            for x in inputs
        ]
    )


def describe(key: Key) -> str:
    return ", ".join(str(ArrayType(*each)) if isinstance(each[0], np.dtype) else "?" for each in key)


def put_newest(table: dict[K, V], key: K, value: V, limit: int) -> None:
    """Add an entry, and take out the oldest if that makes too many."""
    table[key] = value
    while len(table) > limit:
        with suppress(RuntimeError, StopIteration):  # Another thread changed the table.
            table.pop(next(iter(table)), None)


class Specialization:
    """Code for one set of shapes, or for ranges of them. Where sizes depend on data it may need several."""

    def __init__(self) -> None:
        self.codes: list[Compiled] = []
        self.run: Runner = no_code
        self.is_short = False
        self.obstacle: str | None = None  # why it gets no more code
        self._ranges: Sequence[AxisRange] = ()
        self._overflows = 0

    @property
    def wants_code(self) -> bool:
        """Whether more code could serve valid inputs that it has just refused."""
        return self.obstacle is None and (not self.codes or self.codes[-1].reads_data)

    def next_shape_policy(self, ranges: Sequence[AxisRange]) -> ShapePolicy:
        """Each time that data exceeds the bounds on its sizes, the next code's are four times as large."""
        self._overflows += bool(self.codes) and self.codes[-1].reads_data and ranges == self._ranges
        self._ranges = ranges
        return ShapePolicy(
            ranges, 32 << 2 * self._overflows, may_read_data=self._overflows < MAX_RECOMPILATIONS
        )

    def add(self, code: Compiled) -> None:
        """The oldest is tried first, so the same inputs keep getting the same bits."""
        self.codes = codes = [*self.codes[-MAX_RECOMPILATIONS:], code]

        def each_in_turn(*inputs: Any) -> Sequence[Any] | None:
            return next((results for code in codes if (results := code.run(*inputs)) is not None), None)

        self.run = code.run if len(codes) == 1 else each_in_turn
        self.is_short = all(each.is_short for each in codes)


class SpecializationCache:
    """One specialisation for ranges of shapes, and one for each of the exact shapes most recently used."""

    def __init__(self) -> None:
        self.general = Specialization()
        self.exact: dict[Key, Specialization] = {}  # least recently used first
        self._lock = renewed_after_fork(threading.Lock())

    def get(self, key: Key) -> Specialization | None:
        with self._lock:
            if (found := self.exact.pop(key, None)) is not None:
                self.exact[key] = found
            return found

    def put(self, key: Key, specialization: Specialization) -> None:
        with self._lock:
            put_newest(self.exact, key, specialization, MAX_COMPILED_SHAPES)

    @property
    def is_full(self) -> bool:
        return len(self.exact) >= MAX_COMPILED_SHAPES

    def codes(self) -> list[Compiled]:
        return [code for each in (self.general, *self.exact.copy().values()) for code in each.codes]
