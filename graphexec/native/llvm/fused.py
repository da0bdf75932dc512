"""The loop nests of stores that run together: a row at a time, or a block of rows at a time."""

from __future__ import annotations

from dataclasses import replace

from graphexec.native.ir import statements as st
from graphexec.native.ir.sizes import most
from graphexec.native.llvm.access import Emitter, Span
from graphexec.native.llvm.builder import type_name
from graphexec.native.llvm.memory import on_stack
from graphexec.native.llvm.nests import Nest
from graphexec.native.llvm.packing import PackedTiling, Scratch
from graphexec.native.llvm.products import divided
from graphexec.native.lower.rows import one_row
from graphexec.native.target import Target

_SCORES_BYTES = 512 << 10  # for a block, which should stay in the second-level cache


class RowNests:
    """A Rows statement. Each row is a task."""

    def __init__(self, rows: st.Rows, target: Target) -> None:
        self.rows, self.tasks = rows, rows.count
        self.cost = rows.count * sum(Nest(one_row(store, 0), target).cost for store in rows.stores)

    def emit(self, emitter: Emitter, span: Span = None, placed: st.Buffer | None = None) -> None:
        """`placed` is a scratch buffer that the emitter knows already."""
        own = [
            buffer for buffer in st.buffers(self.rows) if buffer.kind == "scratch" and buffer is not placed
        ]
        inner = _with_pointers(emitter, {buffer: on_stack(buffer, emitter.code) for buffer in own})
        for row in emitter.code.range(*(span or (0, self.tasks))):
            for store in self.rows.stores:
                Nest(one_row(store, row), emitter.target).emit(inner)


class AttentionNests:
    """An Attention statement. A task is one block of one batch's rows, whose scores lie on the stack."""

    def __init__(self, attention: st.Attention, target: Target) -> None:
        self.scoring, self.mixing = (
            PackedTiling(store, store.product, target) for store in (attention.scoring, attention.mixing)
        )
        self.rows, self.scores = RowNests(attention.rows, target), attention.scoring.target.buffer
        self.cost = self.scoring.cost + self.rows.cost + self.mixing.cost
        # Counting each row as this much longer keeps a block within what the products have room for.
        self.height, room = self.scoring.tile.rows, min(self.scoring.most_rows, self.mixing.most_rows)
        row_bytes = (
            self.scoring.columns * self.scores.dtype.itemsize + _SCORES_BYTES // (room - self.height) + 1
        )
        self.blocks = -(-self.scoring.rows * row_bytes // _SCORES_BYTES)
        self.tasks = self.scoring.batches * self.blocks

    def emit(self, emitter: Emitter, span: Span = None) -> None:
        code, dtype, length = emitter.code, self.scores.dtype, self.scoring.columns
        room = _SCORES_BYTES // dtype.itemsize + self.height * most(length)
        scores = code.allocate(f"[{room} x {type_name(dtype)}]", 64)
        memories = [Scratch(code, nest) for nest in (self.scoring, self.mixing)]
        block_rows = self.scoring.rows_in_each(code, self.blocks)
        for task in code.range(*(span or (0, self.tasks))):
            batch, block = divided(task, self.blocks)
            rows = code.least(block_rows, self.scoring.rows - (row := block_rows * block))
            with code.when(rows > 0):
                # The stores address all the scores, so they are given where those would start.
                first = row + code.index(batch) * self.scoring.rows
                inner = _with_pointers(emitter, {self.scores: code.element(scores, dtype, -first * length)})
                self.scoring.emit_rows(inner, memories[0], batch, row, rows)
                self.rows.emit(inner, (first, first + rows), placed=self.scores)
                self.mixing.emit_rows(inner, memories[1], batch, row, rows)


def _with_pointers(emitter: Emitter, pointers: dict[st.Buffer, str]) -> Emitter:
    return replace(emitter, pointer=lambda buffer: pointers.get(buffer) or emitter.pointer(buffer))
