"""The loop nest of a product: a tile of the result stays in registers while the depth streams past."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphexec.native import statements as st
from graphexec.native.code import Code, DType, Index, Reg, Variable, type_name
from graphexec.native.nests import Place, Scope, Span, expression_cost
from graphexec.native.target import Target

# What a block of a's rows may take of the second-level cache, which b's panels stream through.
_BLOCK_BYTES = 192 << 10
_SMALL_BLOCK_ROWS = 48
_DEPTH_UNROLL = 4
_FMA_LATENCY = 4


class Tile(NamedTuple):
    rows: int
    width: int


def tile_for(rows: int, columns: int, dtype: DType, target: Target) -> Tile:
    """Return the tile that fits the registers and takes the fewest cycles for each step of depth."""
    lanes = target.lanes(dtype.itemsize)
    vectors = -(-columns // lanes)

    def cycles(tile: Tile) -> float:
        # Two multiply-adds or two loads a cycle. A little is added for loads, which may miss the cache.
        return sum(
            tall
            * wide
            * (max(height * across / 2, (height + across) / 2, _FMA_LATENCY) + height / 16 + across / 4)
            for height, tall in _parts(rows, tile.rows)
            for across, wide in _parts(vectors, tile.width // lanes)
        )

    fitting = [
        Tile(height, across * lanes)
        for across in range(1, min(vectors, 8) + 1)
        for height in range(1, min(rows, 8) + 1)
        if height * across + (across if height > 1 else 0) < target.registers
    ]
    return min(fitting, key=cycles)


def _parts(total: int, size: int) -> list[tuple[int, int]]:
    """Return (size, how many) for the whole parts of a total, and for the rest."""
    return [(each, count) for each, count in ((size, total // size), (total % size, 1)) if each and count]


class Tiling:
    """A store with a product in it. A task is one block of rows by one panel of columns."""

    def __init__(self, store: st.Store, product: st.Product, target: Target) -> None:
        self.store, self.product = store, product
        self.column_axis = len(product.shape) - 1
        self.batch_axes, self.row_axes = (
            range(product.batch_axes),
            range(product.batch_axes, self.column_axis),
        )
        self.rows, self.columns = math.prod(product.shape[product.batch_axes : -1]), product.shape[-1]
        self.panels, self.depth, _ = product.b.shape[-3:]
        self.lanes = target.lanes(product.dtype.itemsize)
        self.tile = tile_for(self.rows, self.columns, product.dtype, target)
        self.block_rows = self._block_rows()
        self.blocks = -(-self.rows // self.block_rows)
        self.tasks = math.prod(product.shape[: product.batch_axes]) * self.blocks * self.panels
        # With few rows, each multiply-add waits for its own load from the cache.
        steps = self.depth * (1 if self.rows < 4 else 0.5) + expression_cost(store.value)
        self.cost = 20 + int(math.prod(product.shape) / self.lanes * steps)

    def _block_rows(self) -> int:
        a, itemsize = self.product.a, self.product.dtype.itemsize
        if self.depth * self.columns * itemsize <= _BLOCK_BYTES:
            most = _SMALL_BLOCK_ROWS  # All of b stays cached, so rereading it is cheap.
        else:
            row_bytes = min(self.depth, -(-a.buffer.size // self.rows)) * itemsize  # Windows overlap.
            most = max(_BLOCK_BYTES // row_bytes, _SMALL_BLOCK_ROWS)
        even = -(-self.rows // -(-self.rows // most))
        return even + -even % self.tile.rows

    def emit(self, scope: Scope, span: Span = None) -> None:
        code = scope.code
        for task in code.range(*(span or (0, self.tasks))):
            rest, panel = _divmod(task, self.panels)
            batch, block = _divmod(rest, self.blocks)
            for columns, _ in _parts(self.columns, self.tile.width):
                with code.when(
                    (code.index(panel) < self.columns // self.tile.width).equals(columns == self.tile.width)
                ):
                    self._block(scope, batch, block * self.block_rows, panel, columns)

    def _block(self, scope: Scope, batch: Index, start: Index, panel: Index, columns: int) -> None:
        code, height = scope.code, self.tile.rows
        whole = self.rows - self.rows % height
        end = start + self.block_rows
        stop = min(end, whole) if isinstance(end, int) else (end < whole).select(end, whole)
        for row in code.range(start, stop, height):
            self._tile(scope, batch, row, height, panel, columns)
        if whole < self.rows:
            with code.when(code.index(end) >= self.rows):
                self._tile(scope, batch, whole, self.rows - whole, panel, columns)

    def _tile(self, scope: Scope, batch: Index, row: Index, height: int, panel: Index, columns: int) -> None:
        code, dtype, starts = scope.code, self.product.dtype, range(0, columns, self.lanes)
        sums = [[Variable(code.literal(0, dtype, self.lanes)) for _ in starts] for _ in range(height)]
        self._accumulate(scope, sums, batch, row, panel)
        # Going through memory lets a long epilogue be written once, in a loop, and not once for each row.
        spill = code.allocate(f"[{height * self.tile.width} x {type_name(dtype)}]", 64)
        for at, line in enumerate(sums):
            for start, total in zip(starts, line, strict=True):
                code.store(total.get(), spill, at * self.tile.width + start)
        for offset in code.range(0, height, unroll=height if expression_cost(self.store.value) < 12 else 1):
            index = self._indices(self.store.outer_views, batch, row, offset)
            for start in starts:
                lanes = min(self.lanes, columns - start)
                place = Place(
                    index | {self.column_axis: panel * self.tile.width + start}, self.column_axis, lanes
                )
                scope.finish(
                    self.store, place, code.load(spill, dtype, offset * self.tile.width + start, lanes)
                )

    def _accumulate(
        self, scope: Scope, sums: list[list[Variable]], batch: Index, row: Index, panel: Index
    ) -> None:
        code, a, b = scope.code, self.product.a, self.product.b
        rows = [_pointer(scope, a, self._indices([a], batch, row, offset)) for offset in range(len(sums))]
        columns = _pointer(
            scope, b, _unravel(batch, b.shape, [b], self.batch_axes) | {len(b.shape) - 3: panel}
        )
        loops = [
            (count, a.strides[axis])
            for count, axis in st.merged_axes(a.shape, [a], range(self.column_axis, len(a.shape)))
        ]
        for in_a, step in _depth_steps(code, loops or [(1, 0)], _DEPTH_UNROLL):
            in_b = step * b.strides[-2]
            vectors = [
                code.load(columns, b.dtype, in_b + at * self.lanes, self.lanes) for at in range(len(sums[0]))
            ]
            for pointer, line in zip(rows, sums, strict=True):
                factor = code.load(pointer, a.dtype, in_a).splat(self.lanes)
                for total, vector in zip(line, vectors, strict=True):
                    total.set(factor.fma(vector, total.get()))

    def _indices(self, views: Sequence[st.View], batch: Index, row: Index, offset: Index) -> dict[int, Index]:
        shape = self.product.shape
        return _unravel(batch, shape, views, self.batch_axes) | _unravel(
            row + offset, shape, views, self.row_axes
        )


def _pointer(scope: Scope, view: st.View, index: dict[int, Index]) -> str:
    return scope.code.element(scope.pointer(view.buffer), view.dtype, scope.offset(view, Place(index)))


def _depth_steps(code: Code, loops: list[tuple[int, int]], unroll: int) -> Iterator[tuple[Index, Index]]:
    """Yield each step's offset in a, and its number. `loops` holds (count, stride in a)."""
    (count, stride), *rest = loops
    if rest:
        for index in code.range(0, count):
            for offset, step in _depth_steps(code, rest, unroll):
                yield offset + index * stride, step + index * math.prod(count for count, _ in rest)
        return
    whole = count - count % unroll
    for index in code.range(0, whole, unroll):
        yield from (((index + extra) * stride, index + extra) for extra in range(unroll))
    yield from ((index * stride, index) for index in range(whole, count))


def _divmod(index: Index, size: int) -> tuple[Index, Index]:
    if size == 1:
        return index, 0
    if isinstance(index, int):
        return divmod(index, size)
    quotient: Reg = index.code.assign(f"udiv {index}, {size}", index.dtype)
    return quotient, index - quotient * size


def _unravel(flat: Index, shape: Sequence[int], views: Sequence[st.View], axes: range) -> dict[int, Index]:
    loops = st.merged_axes(tuple(shape), views, axes)
    index = {}
    for count, axis in loops[:0:-1]:
        flat, index[axis] = _divmod(flat, count)
    return index | {axis: flat for _, axis in loops[:1]}
