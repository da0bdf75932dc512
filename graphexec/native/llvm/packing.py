"""The loop nest of a product whose b is read where it lies, so that large weights need no second copy.

A block of b is packed into the first-level cache, and every tile of rows then passes over it while the next
block is fetched. The tiles and the packing are functions that all such products of a module share.
"""

from __future__ import annotations

from functools import partial

from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import most, same
from graphexec.native.ir.types import FLOAT64, INT64, DType
from graphexec.native.llvm.access import Emitter, Span
from graphexec.native.llvm.arithmetic import cast
from graphexec.native.llvm.builder import Code, Index, Local, Reg, type_name
from graphexec.native.llvm.dot_products import add_outer_product
from graphexec.native.llvm.products import (
    CACHE_LINE,
    DEPTH_UNROLL,
    MAX_RUNNING_SUM,
    ProductNest,
    divided,
    outer_depth,
)
from graphexec.native.target import Target, Tile, tile_for

_PACKED_BYTES, _MOST_DEPTH, _BLOCK_TILES = 24 << 10, 256, 42
_WORTH_PAIRS = 8  # panels


class PackedTiling(ProductNest):
    """A task is one block of rows by one strip of columns, which is a panel or two."""

    def __init__(self, store: st.Store, product: st.Product, target: Target) -> None:
        super().__init__(
            store,
            product,
            target,
            tile_for(1 << 10, product.shape[-1], product.dtype, target),
        )
        width, dtype = self.tile.width, product.dtype
        self.block_depth = (
            min(_PACKED_BYTES // (width * dtype.itemsize), _MOST_DEPTH) // self.lanes * self.lanes
        )
        self.most_rows = self.tile.rows * _BLOCK_TILES  # in a block
        self.blocks = -(-self.rows // self.most_rows)
        is_paired = isinstance(self.columns, int) and self.columns >= _WORTH_PAIRS * width
        self.strip = width * (2 if is_paired else 1)
        self.strips = -(-self.columns // self.strip)
        self.tasks = self.batches * self.blocks * self.strips
        self.cost += self.batches * self.blocks * self.depth * self.columns * 2 // self.lanes
        self.is_transposed = not same(product.b.strides[-1], 1)
        is_long = most(self.depth) > MAX_RUNNING_SUM * self.block_depth // 8
        self.sum_type = FLOAT64 if is_long else dtype

    def emit(self, emitter: Emitter, span: Span = None) -> None:
        code = emitter.code
        memory, length = Scratch(code, self), self.rows_in_each(code, self.blocks)
        for task in code.range(*(span or (0, self.tasks))):
            rest, strip = divided(task, self.strips)
            batch, block = divided(rest, self.blocks)
            rows = code.least(length, self.rows - length * block)
            with code.when(rows > 0):
                self._find_rows(emitter, memory, batch, length * block, rows)
                self._strip(emitter, memory, batch, length * block, rows, code.index(strip * self.strip))

    def rows_in_each(self, code: Code, blocks: Index) -> Reg:
        """Share the rows evenly among blocks, in whole tiles, so that the last is not left with few."""
        step = code.index(blocks * self.tile.rows).intrinsic("smax", 1)
        return (code.index(self.rows) + step - 1) // step * self.tile.rows

    def emit_rows(self, emitter: Emitter, memory: Scratch, batch: Index, row: Reg, rows: Reg) -> None:
        """Compute every column of one block of rows."""
        self._find_rows(emitter, memory, batch, row, rows)
        for column in emitter.code.range(0, emitter.code.index(self.columns), self.strip):
            self._strip(emitter, memory, batch, row, rows, column)

    def _find_rows(self, emitter: Emitter, memory: Scratch, batch: Index, row: Reg, rows: Reg) -> None:
        code, a = emitter.code, self.product.a
        for at in code.range(0, rows + (self.tile.rows - 1)):  # The last tile may repeat a row.
            start = emitter.address(a, self.point([a], batch, row, code.least(at, rows - 1)))
            code.line(f"store ptr {start}, ptr {code.element(memory.rows, INT64, at)}")

    def _strip(
        self, emitter: Emitter, memory: Scratch, batch: Index, row: Reg, rows: Reg, column: Reg
    ) -> None:
        code = emitter.code
        columns = code.least(self.strip, self.columns - column)
        self._multiply(emitter, memory, batch, rows, column, columns)
        for offset in code.range(0, rows):
            point = self.point(self.store.outer_views, batch, row, offset).at(self.column_axis, column)
            for start, lanes in code.vectors(columns, self.lanes, self.columns):
                total = code.load(memory.sums, self.sum_type, offset * self.strip + start, lanes)
                place = point.at(self.column_axis, start).along(self.column_axis, lanes)
                emitter.finish(self.store, place, cast(total, self.product.dtype))

    def _multiply(
        self, emitter: Emitter, memory: Scratch, batch: Index, rows: Reg, column: Reg, columns: Reg
    ) -> None:
        code, b, width = emitter.code, self.product.b, self.tile.width
        down, across = b.strides[-2:]
        corner = emitter.address(b, self.batch_point(batch).at(len(b.shape) - 1, column))
        outer, count, stride = self.depth_loops()
        if not isinstance(stride, int):  # The shared tiles know no symbols.
            outer, count, stride = [*outer, (count, stride)], 1, 0
        pack, tile = self._pack_function(code), self._tile_function(code, emitter.target, stride)
        if not isinstance(self.depth, int):
            with code.when(code.index(self.depth).equals(0)):
                size = str(rows * (self.strip * self.sum_type.itemsize))
                code.call("ptr", "memset", f"ptr {memory.sums}", "i32 0", size)
        for offset, line in outer_depth(code, outer):
            for index in code.range(0, code.index(count), self.block_depth):
                length, step = code.least(count - index, self.block_depth), index + line * count
                for panel in code.range(0, columns, width):
                    block = code.element(corner, b.dtype, step * down + panel * across)
                    sizes = code.index(across if self.is_transposed else down), length, columns - panel
                    code.call("void", pack, f"ptr {memory.packed}", f"ptr {block}", *map(str, sizes))
                    ahead, gap = self._next_block(code, corner, step, length, panel, columns)
                    sums = code.element(memory.sums, self.sum_type, panel)
                    pointers = (f"ptr {each}" for each in (memory.rows, memory.packed, sums, ahead))
                    numbers = rows, index * stride + offset, length, gap, self.strip, step
                    code.call("void", tile, *pointers, *(str(code.index(each)) for each in numbers))

    def _next_block(
        self, code: Code, corner: str, step: Reg, length: Reg, panel: Reg, columns: Reg
    ) -> tuple[str, Index]:
        """Return what to fetch meanwhile, and the gap between its rows. It is a guess, and need not exist."""
        b, width = self.product.b, self.tile.width
        down, across = b.strides[-2:]
        if self.is_transposed:  # The next strip is one run of memory, of which each block fetches its share.
            return code.element(corner, b.dtype, (panel + self.strip) * across + step * width), width
        below = (step + length < self.depth).select((step + length) * down, self.strip)
        beside = step * down + panel + width
        return code.element(corner, b.dtype, (panel + width < columns).select(beside, below)), down

    def _pack_function(self, code: Code) -> str:
        dtype, width = self.product.dtype, self.tile.width
        write = _pack_columns if self.is_transposed else _pack_rows
        return code.helper(
            f"{write.__name__}_{dtype}_{width}",
            "ptr noalias %packed, ptr noalias %b, i64 %stride, i64 %depth, i64 %columns",
            partial(write, dtype=dtype, width=width, lanes=self.lanes),
        )

    def _tile_function(self, code: Code, target: Target, stride: int) -> str:
        dtype, tile = self.product.dtype, self.tile
        return code.helper(
            f"tiles_{dtype}_{self.sum_type}_{tile.rows}_{tile.width}_{stride}",
            "ptr noalias %starts, ptr noalias %packed, ptr noalias %sums, ptr %ahead, "
            "i64 %rows, i64 %offset, i64 %depth, i64 %gap, i64 %strip, i64 %done",
            lambda inner: _Tiles(inner, dtype, self.sum_type, tile, target, stride).write(),
        )


class Scratch:
    """On the stack: where each row of a starts, the packed block of b, and the sums so far."""

    def __init__(self, code: Code, nest: PackedTiling) -> None:
        rows = min(nest.most_rows, max(most(nest.rows), 0)) + nest.tile.rows
        self.rows = code.allocate(f"[{rows} x ptr]")
        self.packed = code.allocate(
            f"[{nest.block_depth * nest.tile.width} x {type_name(nest.product.dtype)}]", 64
        )
        self.sums = code.allocate(f"[{rows * nest.strip} x {type_name(nest.sum_type)}]", 64)


class _Tiles:
    """The function that adds the product of some rows and a packed block to the sums."""

    def __init__(
        self, code: Code, dtype: DType, sum_type: DType, tile: Tile, target: Target, stride: int
    ) -> None:
        self.code, self.dtype, self.sum_type = code, dtype, sum_type
        self.tile, self.target, self.lanes, self.stride = tile, target, target.lanes(dtype.itemsize), stride
        self.rows, self.offset, self.depth, self.gap, self.strip, self.done = _numbers(
            code, "rows", "offset", "depth", "gap", "strip", "done"
        )

    def write(self) -> None:
        code, tall = self.code, self.tile.rows
        short, turn = max(tall // 2, 1), Local(code.literal(0))
        for row in code.range(0, self.rows, tall):
            for height, suits in (tall, self.rows - row > short), (short, self.rows - row <= short):
                with code.when(suits):
                    self._tile(row, height, turn.get())
            turn.set(turn.get() + 1)
        share = self.depth // DEPTH_UNROLL
        # With few tiles, some of the next block is still unfetched.
        for at in code.range(turn.get() * share, share * DEPTH_UNROLL):
            self._fetch(code.element("%ahead", self.dtype, at * self.gap))

    def _tile(self, row: Reg, height: int, turn: Reg) -> None:
        """Each of the first few tiles fetches a share of the next block, a row for each unrolled step."""
        code, dtype, width = self.code, self.dtype, self.tile.width
        starts = [
            code.name(f"load ptr, ptr {code.element('%starts', INT64, row + at)}") for at in range(height)
        ]
        sums = [
            [Local(code.literal(0, dtype, self.lanes)) for _ in range(width // self.lanes)] for _ in starts
        ]
        gap = (turn < DEPTH_UNROLL).select(self.gap, 0)
        ahead = Local(turn * (self.depth // DEPTH_UNROLL) * gap)
        whole = self.depth & -DEPTH_UNROLL
        for first, last, length in (0, whole, DEPTH_UNROLL), (whole, self.depth, 1):
            for index in code.range(first, last, length):
                self._fetch(code.element("%ahead", dtype, ahead.get()))
                ahead.set(ahead.get() + gap)
                in_a = [code.element(start, dtype, self.offset + index * self.stride) for start in starts]
                in_b = code.element("%packed", dtype, index * width)
                for extra in range(length):
                    vectors = [
                        code.load(in_b, dtype, extra * width + at, self.lanes)
                        for at in range(0, width, self.lanes)
                    ]
                    factors = (code.load(start, dtype, extra * self.stride) for start in in_a)
                    add_outer_product(sums, factors, vectors, self.target)
        self._add_to_sums(row, sums)

    def _add_to_sums(self, row: Reg, sums: list[list[Local]]) -> None:
        code, is_first = self.code, self.done.equals(0)
        for at, line in enumerate(sums):
            place = code.element("%sums", self.sum_type, (row + at) * self.strip)
            for vector, total in enumerate(line):
                new = cast(total.get(), self.sum_type)
                old = code.load(place, self.sum_type, vector * self.lanes, self.lanes)
                code.store(is_first.splat(self.lanes).select(new, old + new), place, vector * self.lanes)

    def _fetch(self, row: str) -> None:
        for at in range(0, self.tile.width, CACHE_LINE // self.dtype.itemsize):
            self.code.prefetch(self.code.element(row, self.dtype, at))


def _numbers(code: Code, *names: str) -> list[Reg]:
    return [Reg(code, f"%{name}", INT64) for name in names]


def _pack_rows(code: Code, dtype: DType, width: int, lanes: int) -> None:
    stride, depth, columns = _numbers(code, "stride", "depth", "columns")
    with code.when(columns >= width):
        for row in code.range(0, depth):
            code.store(code.load("%b", dtype, row * stride, width), "%packed", row * width)
    with code.when(columns < width):
        for row in code.range(0, depth):
            code.store(code.literal(0, dtype, width), "%packed", row * width)
            for start, count in code.vectors(columns, lanes):
                code.store(
                    code.load("%b", dtype, row * stride + start, count), "%packed", row * width + start
                )


def _pack_columns(code: Code, dtype: DType, width: int, lanes: int) -> None:
    """Transpose a square at a time. Past the last column, that one is repeated."""
    stride, depth, columns = _numbers(code, "stride", "depth", "columns")
    whole = depth & -lanes
    for left in code.range(0, code.literal(width), lanes):
        starts = [
            code.element("%b", dtype, code.least(left + at, columns - 1) * stride) for at in range(lanes)
        ]
        for top in code.range(0, whole, lanes):
            square = _transposed([code.load(start, dtype, top, lanes) for start in starts])
            corner = code.element("%packed", dtype, top * width + left)
            for at, vector in enumerate(square):
                code.store(vector, corner, at * width)
    for row in code.range(whole, depth):
        for column in code.range(0, code.literal(width)):
            value = code.load("%b", dtype, code.least(column, columns - 1) * stride + row)
            code.store(value, "%packed", row * width + column)


def _transposed(vectors: list[Reg]) -> list[Reg]:
    """Each round swaps the blocks beside the diagonal, of a size that doubles."""
    count, size = len(vectors), 1
    while size < count:
        low = [lane - size + count if lane & size else lane for lane in range(count)]
        high = [lane + count if lane & size else lane + size for lane in range(count)]
        vectors = [
            vectors[at ^ size].shuffled(high, vector)
            if at & size
            else vector.shuffled(low, vectors[at ^ size])
            for at, vector in enumerate(vectors)
        ]
        size *= 2
    return vectors
