"""The loop nest of a product: a tile of the result stays in registers while the depth streams past."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import Size, most, same, usual
from graphexec.native.ir.types import FLOAT64, INT32
from graphexec.native.llvm.access import Emitter, Point, Span, expression_cost
from graphexec.native.llvm.arithmetic import cast
from graphexec.native.llvm.builder import Code, Index, Local, Reg, type_name
from graphexec.native.llvm.dot_products import add_outer_product, widened
from graphexec.native.target import BYTES_IN_A_LANE, Target, Tile, parts, tile_for

# What a block of a's rows may take of the second-level cache, which b's panels stream through.
_BLOCK_BYTES = 192 << 10
_SMALL_BLOCK_ROWS = 48
DEPTH_UNROLL = 4
# A running sum of more terms than this loses digits, so it is taken in parts.
MAX_RUNNING_SUM = 4096
CACHE_LINE = 64
_ROWS_AHEAD = 32


class _Position(NamedTuple):
    """Where a tile starts."""

    batch: Index
    row: Index
    panel: Index
    row_in_block: Index


class ProductNest:
    """What the loop nests of products share."""

    def __init__(self, store: st.Store, product: st.Product, target: Target, tile: Tile) -> None:
        self.store, self.product, self.tile = store, product, tile
        self.column_axis = len(product.shape) - 1
        self.batches = math.prod(product.shape[: product.batch_axes])
        self.rows, self.columns = math.prod(product.shape[product.batch_axes : -1]), product.shape[-1]
        self.depth = product.b.shape[-2]
        self.lanes = target.lanes(product.dtype.itemsize)
        # With few rows, each multiply-add waits for its own load from the cache.
        half_steps = self.depth * (2 if usual(self.rows) < 4 else 1) + 2 * expression_cost(store.value)
        self.cost = 20 + math.prod(product.shape) * half_steps // (2 * self.lanes)

    def point(self, views: Sequence[st.View], batch: Index, row: Index, offset: Index) -> Point:
        """Return the point `offset` rows past `row`, in views that have the result's batch and rows."""
        shape, batch_axes = self.product.shape, self.product.batch_axes
        point = unravel(Point(), batch, st.merged_axes(shape, views, range(batch_axes)))
        loops = st.merged_axes(shape, views, range(batch_axes, self.column_axis))
        if len(loops) == 1 and isinstance(offset, int):
            return point.at(loops[0][1], row).at(loops[0][1], offset)
        return unravel(point, row + offset, loops)

    def batch_point(self, batch: Index) -> Point:
        b = self.product.b
        return unravel(Point(), batch, st.merged_axes(b.shape, [b], range(self.product.batch_axes)))

    def depth_loops(self) -> tuple[list[tuple[int, int]], int, int]:
        """Return the outer loops over a's depth as (count, stride), then the inner one's count and stride."""
        a = self.product.a
        depth = st.merged_axes(a.shape, [a], range(self.column_axis, len(a.shape)))
        *outer, (count, stride) = [(count, a.strides[axis]) for count, axis in depth] or [(1, 0)]
        return outer, count, stride


class Tiling(ProductNest):
    """A product whose b is in panels. A task is one block of rows by one panel."""

    def __init__(self, store: st.Store, product: st.Product, target: Target) -> None:
        rows = math.prod(product.shape[product.batch_axes : -1])
        self.group = BYTES_IN_A_LANE if product.dtype == INT32 else 1  # the steps of depth that a lane holds
        self.panels, width = product.b.shape[-3], product.b.shape[-1] // self.group
        super().__init__(
            store, product, target, tile_for(rows, product.shape[-1], product.dtype, target, width)
        )
        self.is_ragged = isinstance(self.rows, Size) and self.rows % self.tile.rows != 0
        self.block_rows = self._block_rows()
        self.blocks = -(-self.rows // self.block_rows)
        self.tasks = self.batches * self.blocks * self.panels
        # Where each row of a holds all its batches, a thread that keeps to its rows finds them in its cache.
        a_strides, b_bytes = product.a.strides, usual(product.b.buffer.size) * product.b.dtype.itemsize
        is_interleaved = product.batch_axes == 1 and 0 < usual(a_strides[0]) < usual(a_strides[1])
        self.rows_outermost = is_interleaved and b_bytes <= 2 * _BLOCK_BYTES

    def _block_rows(self) -> int:
        a, itemsize = self.product.a, self.product.dtype.itemsize
        rows, depth = max(usual(self.rows), 1), max(usual(self.depth), 1)
        if depth * usual(self.columns) * itemsize <= _BLOCK_BYTES:
            limit = _SMALL_BLOCK_ROWS  # All of b stays cached, so rereading it is cheap.
        else:
            # Windows overlap, so a row may take less than its depth.
            row_bytes = min(depth, usual(a.buffer.size) // (rows * self.group) + 1) * itemsize
            limit = max(_BLOCK_BYTES // row_bytes, _SMALL_BLOCK_ROWS)
        even = -(-rows // -(-rows // limit))
        return even + -even % self.tile.rows

    def emit(self, emitter: Emitter, span: Span = None) -> None:
        code = emitter.code
        for task in code.range(*(span or (0, self.tasks))):
            rest, panel = divided(task, self.panels)
            if self.rows_outermost:
                block, batch = divided(rest, self.batches)
            else:
                batch, block = divided(rest, self.blocks)
            if isinstance(self.columns, Size):
                self._block(emitter, batch, block * self.block_rows, panel, self.tile.width)
                continue
            for columns, _ in parts(self.columns, self.tile.width):
                with code.when(
                    (code.index(panel) < self.columns // self.tile.width).equals(columns == self.tile.width)
                ):
                    self._block(emitter, batch, block * self.block_rows, panel, columns)

    def _block(self, emitter: Emitter, batch: Index, start: Index, panel: Index, columns: int) -> None:
        code, height = emitter.code, self.tile.rows
        # Where the number of rows is not known, the last tile is as tall as the rest, and repeats a row.
        whole = self.rows if isinstance(self.rows, Size) else self.rows // height * height
        end = start + self.block_rows
        stop = code.least(end, whole)
        for row in code.range(start, stop, height):
            self._tile(emitter, _Position(batch, row, panel, row - start), height, columns)
        if whole != self.rows:
            with code.when(code.index(end) >= self.rows):
                self._tile(emitter, _Position(batch, whole, panel, whole - start), self.rows - whole, columns)

    def _tile(self, emitter: Emitter, position: _Position, height: int, columns: int) -> None:
        code, dtype, starts = emitter.code, self.product.dtype, range(0, columns, self.lanes)
        sums = [[Local(code.literal(0, dtype, self.lanes)) for _ in starts] for _ in range(height)]
        totals = _LongSums(code, sums) if most(self.depth) > MAX_RUNNING_SUM and dtype.kind == "f" else None
        self._accumulate(emitter, position, sums, totals)
        # Going through memory lets a long epilogue be written once, in a loop, and not once for each row.
        spill = code.allocate(f"[{height * self.tile.width} x {type_name(dtype)}]", 64)
        for at, line in enumerate(sums):
            for start, total in zip(starts, line, strict=True):
                code.store(totals.of(total) if totals else total.get(), spill, at * self.tile.width + start)
        rows = code.least(height, self.rows - position.row) if self.is_ragged else height
        for offset in code.range(0, rows, unroll=height if expression_cost(self.store.value) < 12 else 1):
            row = self.point(self.store.outer_views, position.batch, position.row, offset)
            row = row.at(self.column_axis, position.panel * self.tile.width)
            for start, lanes in self._vectors(code, position, columns):
                point = row.at(self.column_axis, start).along(self.column_axis, lanes)
                emitter.finish(
                    self.store, point, code.load(spill, dtype, offset * self.tile.width + start, point.lanes)
                )

    def _vectors(self, code: Code, position: _Position, columns: int) -> Iterator[tuple[Index, int]]:
        """Cover the columns of a tile that lie inside the result. Yields (start, lanes)."""
        if not isinstance(self.columns, Size):
            yield from ((start, min(self.lanes, columns - start)) for start in range(0, columns, self.lanes))
            return
        inside = code.least(columns, self.columns - position.panel * self.tile.width)
        yield from code.vectors(code.index(inside), self.lanes)

    def _accumulate(
        self, emitter: Emitter, position: _Position, sums: list[list[Local]], totals: _LongSums | None
    ) -> None:
        code, a, b = emitter.code, self.product.a, self.product.b
        offsets: Sequence[Index] = range(len(sums))
        if self.is_ragged:
            offsets = [code.least(offset, self.rows - 1 - position.row) for offset in offsets]
        rows = [
            emitter.address(a, self.point([a], position.batch, position.row, offset)) for offset in offsets
        ]
        panel = emitter.address(b, self.batch_point(position.batch).at(len(b.shape) - 3, position.panel))
        outer, count, stride = self.depth_loops()
        count, stride = count // self.group, stride * self.group
        for offset, line_number in outer_depth(code, outer):
            for index, length in totals.runs(count) if totals else code.runs(count, DEPTH_UNROLL):
                step = line_number * count + index
                self._prefetch(code, position, panel, step)
                in_a = [code.element(row, a.dtype, offset + index * stride) for row in rows]
                in_b = code.element(panel, b.dtype, step * b.strides[-2])
                for extra in range(length):
                    self._step(
                        emitter,
                        sums,
                        [code.element(row, a.dtype, extra * stride) for row in in_a],
                        in_b,
                        extra,
                    )

    def _step(
        self, emitter: Emitter, sums: list[list[Local]], rows: list[str], panel: str, step: int
    ) -> None:
        """Add the outer product of one column of a and one row of b."""
        code, dtype, b = emitter.code, self.product.dtype, self.product.b
        line = code.element(panel, b.dtype, step * b.strides[-2])
        held = b.dtype if self.group == 1 else dtype
        vectors = [widened(code.load(line, held, at * self.lanes, self.lanes)) for at in range(len(sums[0]))]
        add_outer_product(sums, (code.load(row, dtype) for row in rows), vectors, emitter.target)

    def _prefetch(self, code: Code, position: _Position, panel: str, step: Index) -> None:
        """Fetch a large b ahead of its use: some rows ahead if one tile reads it, and else the next panel."""
        b, line = self.product.b, CACHE_LINE // self.product.b.dtype.itemsize
        if usual(b.buffer.size) * b.dtype.itemsize <= _BLOCK_BYTES:
            return
        width = b.shape[-1]
        if usual(self.rows) < 2 * self.tile.rows or not same(b.strides[-2], width):
            if same(b.strides[-2], width) and b.dtype == self.product.dtype:
                return  # It is small enough to have been copied, so the second-level cache has it.
            for extra, start in itertools.product(range(DEPTH_UNROLL), range(0, width, line)):
                ahead = (step + (_ROWS_AHEAD + extra)) * b.strides[-2] + start
                code.prefetch(code.element(panel, b.dtype, ahead))
        else:
            tiles_needed = -(-width * DEPTH_UNROLL // line)
            turn = code.least(code.index(position.row_in_block) // self.tile.rows, tiles_needed - 1)
            ahead = (turn * self.depth + step) * (line // DEPTH_UNROLL) + self.depth * width
            code.prefetch(code.element(panel, b.dtype, ahead))


class _LongSums:
    """Totals in float64, to which a tile's running sums are flushed periodically to limit rounding error."""

    def __init__(self, code: Code, sums: list[list[Local]]) -> None:
        self.code, self.terms = code, Local(code.literal(0))
        self.totals = {
            each: Local(code.literal(0, FLOAT64, each.first.lanes)) for line in sums for each in line
        }

    def runs(self, count: int) -> Iterator[tuple[Index, int]]:
        """As `Code.runs`, in parts between which the sums may be emptied."""
        code, part = self.code, MAX_RUNNING_SUM // 2
        whole = count // DEPTH_UNROLL * DEPTH_UNROLL
        for start in code.range(0, whole, part):
            stop = code.least(start + part, whole)
            yield from ((index, DEPTH_UNROLL) for index in code.range(start, stop, DEPTH_UNROLL))
            self._count(stop - start)
        if whole != count:
            yield from ((index, 1) for index in code.range(whole, count))
            self._count(count - whole)

    def _count(self, terms: Index) -> None:
        self.terms.set(self.terms.get() + terms)
        with self.code.when(self.terms.get() >= MAX_RUNNING_SUM // 2):
            self.terms.set(self.terms.first)
            for running, total in self.totals.items():
                total.set(total.get() + cast(running.get(), FLOAT64))
                running.set(running.first)

    def of(self, running: Local) -> Reg:
        return cast(self.totals[running].get() + cast(running.get(), FLOAT64), running.first.dtype)


def outer_depth(code: Code, loops: list[tuple[int, int]]) -> Iterator[tuple[Index, Index]]:
    """Loop over (count, stride in a), and yield the offset in a and the number of the turn."""
    if not loops:
        yield 0, 0
        return
    *outer, (count, stride) = loops
    for offset, number in outer_depth(code, outer):
        for index in code.range(0, count):
            yield offset + index * stride, number * count + index


def divided(index: Index, size: int) -> tuple[Index, Index]:
    if size == 1:
        return index, 0
    if not isinstance(index, Reg):
        return index // size, index % size
    quotient = index.code.compute(f"udiv {index}, {index.like(size).name}", index.dtype)
    return quotient, index - quotient * size


def unravel(point: Point, flat: Index, loops: list[tuple[int, int]]) -> Point:
    """Move a point to the turn `flat` of these loops."""
    for count, axis in loops[:0:-1]:
        flat, index = divided(flat, count)
        point = point.at(axis, index)
    return point.at(loops[0][1], flat) if loops else point
