"""Rewrites that leave a program's results and effects as they were, with less to run.

Each looks only at pure operations with no control inputs, so none can reorder an effect.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphexec.compiler.allowance import Allowance
from graphexec.compiler.program import Program
from graphexec.framework.current import Effect, current_lane
from graphexec.framework.operation import Operation
from graphexec.graph.node import Output
from graphexec.graph.tensors import read_only
from graphexec.limits import limit_memory, memory_limit

# A larger array is cheaper to make when needed than to keep.
_MAX_FOLDED_BYTES = 64 << 20
# Shapes and axes fold even when the allowance is spent.
_ALWAYS_FOLDED_BYTES, _ALWAYS_FOLDED_SECONDS = 1024, 0.01
_FOLDS_OF_A_CONSTANT = 4
_IDENTITIES = ("Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot")


def simplify(program: Program, allowance: Allowance) -> Program:
    fold = partial(fold_constants, allowance=allowance)
    for rewrite in (drop_pivots, skip_identities, fold, merge_duplicates, drop_unused):
        program = rewrite(program)
    return program


def _is_free(operation: Operation) -> bool:
    return operation.effect is Effect.PURE and not operation.awaits and not operation.after


def _redirect(program: Program, stand_ins: Callable[[Operation], Sequence[Output] | None]) -> Program:
    """Point the readers of each operation at the tensors, if any, that can stand in for its outputs."""
    moved: dict[Output, Output] = {}
    operations = []
    for operation in program.operations:
        if not moved.keys().isdisjoint(operation.inputs):
            operation = replace(
                operation, inputs=tuple(moved.get(tensor, tensor) for tensor in operation.inputs)
            )
        if _is_free(operation) and (others := stand_ins(operation)) is not None:
            moved.update(zip(operation.outputs, others, strict=True))
        operations.append(operation)
    results = tuple(moved.get(tensor, tensor) for tensor in program.results)
    return replace(program, operations=tuple(operations), results=results)


def skip_identities(program: Program) -> Program:
    """Identity(x) -> x. An IdentityN of several inputs stays, since it makes each wait for all."""

    def passed_through(operation: Operation) -> Sequence[Output] | None:
        return operation.inputs if _is_identity(operation) else None

    return _redirect(program, passed_through)


def _is_identity(operation: Operation) -> bool:
    is_ours = operation.trusted and operation.traceable
    return operation.node.op in _IDENTITIES and is_ours and len(operation.inputs) == 1


def drop_pivots(program: Program) -> Program:
    """Nothing need wait for an Identity of an argument, by which TF1 ties constants to a branch or a loop."""
    ready = set(program.arguments)
    pivots: set[str] = set()
    operations = []
    for operation in program.operations:
        if not pivots.isdisjoint(operation.after):
            operation = replace(
                operation, after=tuple(name for name in operation.after if name not in pivots)
            )
        if _is_free(operation) and _is_identity(operation) and operation.inputs[0] in ready:
            ready.update(operation.outputs)
            pivots.add(operation.name)
        operations.append(operation)
    return program.with_operations(operations)


def merge_duplicates(program: Program) -> Program:
    """Of operations with one kernel, and the same inputs and attrs, only the first needs to run."""
    first: dict[Hashable, Operation] = {}

    def twin_outputs(operation: Operation) -> Sequence[Output] | None:
        if operation.callees or not all(isinstance(value, Hashable) for value in operation.keywords.values()):
            return None
        # The repr tells 0.0 from -0.0.
        attrs = tuple(
            (value, isinstance(value, float | tuple) and repr(value)) for value in operation.keywords.values()
        )
        twin = first.setdefault(
            (operation.function, operation.inputs, attrs, len(operation.outputs)), operation
        )
        return None if twin is operation else twin.outputs

    return _redirect(program, twin_outputs)


def fold_constants(program: Program, allowance: Allowance) -> Program:
    """Run now whatever depends on constants alone. What fails stays, to fail when it is reached."""
    constants = dict(program.constants)
    folded: set[str] = set()
    operations = []
    with np.errstate(all="ignore"):
        for operation in program.operations:
            if not folded.isdisjoint(operation.after):
                operation = replace(
                    operation, after=tuple(name for name in operation.after if name not in folded)
                )
            if (values := _evaluate(operation, constants, allowance)) is None:
                operations.append(operation)
            else:
                constants.update(zip(operation.outputs, map(read_only, values), strict=True))
                folded.add(operation.name)
    return replace(program, operations=tuple(operations), constants=constants)


def _evaluate(
    operation: Operation, constants: dict[Output, Any], allowance: Allowance
) -> Sequence[Any] | None:
    if (
        operation.callees
        or not _is_free(operation)
        or not all(tensor in constants for tensor in operation.inputs)
    ):
        return None
    inputs = [constants[tensor] for tensor in operation.inputs]
    is_given = operation.node.op == "Const"  # Its value has been decoded already, so it costs nothing.
    left = allowance.folded_bytes if allowance.folding_seconds > 0 else 0
    room = _MAX_FOLDED_BYTES if is_given else max(left, _ALWAYS_FOLDED_BYTES)
    if max(map(_size, inputs), default=0) > room:
        return None
    start = time.thread_time()
    token = current_lane.set(_Until(start + max(allowance.folding_seconds, _ALWAYS_FOLDED_SECONDS)))
    try:
        with limit_memory(min(memory_limit.get(), _MAX_FOLDED_BYTES, room)):
            outputs = operation.call(inputs)
    except Exception:
        return None
    finally:
        current_lane.reset(token)
        allowance.folding_seconds -= time.thread_time() - start
    allowance.folded_bytes += sum(map(_size, outputs)) * (_FOLDS_OF_A_CONSTANT if is_given else -1)
    return outputs


@dataclass
class _Until:
    """The lane of a fold. What takes too long is left for the step, which has a time-out."""

    end: float
    alert: bool = True

    def poll(self) -> None:
        if time.thread_time() > self.end:
            raise TimeoutError

    def expect_delay(self) -> None:
        """Planning may block."""


def _size(value: Any) -> int:
    is_text = isinstance(value, np.ndarray) and value.dtype == object
    text = sum(len(item) for item in value.flat if isinstance(item, bytes)) if is_text else 0
    return getattr(value, "nbytes", 0) + text


def drop_unused(program: Program) -> Program:
    """A write stays, even if all that needed it was an argument that an inlined function ignores."""
    read, awaited = set(program.results), set(program.targets)
    kept = []
    for operation in reversed(program.operations):
        if (
            operation.effect is Effect.WRITES
            or operation.name in awaited
            or not read.isdisjoint(operation.outputs)
        ):
            read.update(operation.inputs)
            awaited.update(operation.after)
            kept.append(operation)
    constants = {tensor: value for tensor, value in program.constants.items() if tensor in read}
    return replace(program, operations=tuple(reversed(kept)), constants=constants)
