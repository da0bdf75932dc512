"""Split a draw or an update into its stages, so that only the change of state itself stays in Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphexec.compiler.program import Program
from graphexec.framework.current import Effect
from graphexec.framework.operation import Operation
from graphexec.graph.node import Output
from graphexec.kernels.staged import Stage, StagedKernel


def split_stages(program: Program) -> Program:
    """The stages share their node, so errors name it, and what waits for it waits for the last of them."""
    operations, types = [], dict(program.types)
    for operation in program.operations:
        if not (stages := _stages(operation)):
            operations.append(operation)
            continue
        inputs = operation.inputs
        for number, stage in enumerate(stages, 1):
            # No node of a real graph has a space in its name, so this one is free.
            name = operation.name if number == len(stages) else f"{operation.name} (stage {number})"
            made = {Output(name, port): dtype for port, dtype in enumerate(stage.output_types)}
            changes = {"effect": stage.effect, "traceable": stage.effect is Effect.PURE}
            operations.append(operation.running(stage.function, inputs=inputs, outputs=(*made,), **changes))
            inputs += (*made,)
            types |= made
    return replace(program, operations=tuple(operations), types=types)


def _stages(operation: Operation) -> Sequence[Stage]:
    """A bound kernel is in the closure of its operation's function, unless a pass has wrapped that."""
    cells = getattr(operation.function, "__closure__", None) if operation.effect is Effect.WRITES else None
    held = (cell.cell_contents for cell in cells or ())
    return next((each.stages for each in held if isinstance(each, StagedKernel)), ())
