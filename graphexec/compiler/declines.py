"""Find which of a program's operations cannot be traced, by tracing each beside its run on NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphexec.compiler.program import Program
from graphexec.framework.current import poll
from graphexec.framework.operation import Operation
from graphexec.graph.dtypes import is_opaque
from graphexec.graph.node import Output
from graphexec.native import compile as native
from graphexec.native import target
from graphexec.native.trace import NeedsValuesError, Trace, sources_of


def declined_operations(
    program: Program, inputs: Sequence[Any], may_know_values: bool
) -> dict[Operation, str]:
    """Return each with the reason. Raises whatever the program raises on these inputs.

    Unless it `may_know_values`, an operation is declined for needing the value of a shape that is an input.
    """
    trace = Trace(target.host(), None)
    real = {**program.constants, **dict(zip(program.arguments, inputs, strict=True))}

    def stand_in(tensor: Output) -> Any:
        return trace.input(None if is_opaque(program.types[tensor]) else real[tensor])

    traced = {**program.constants, **{tensor: stand_in(tensor) for tensor in program.arguments}}
    results = set(program.results)
    declined = {}
    for operation in program.operations:
        examples = [real[tensor] for tensor in operation.inputs]
        real.update(zip(operation.outputs, operation.call(examples), strict=True))
        try:
            with trace.recording():
                given = [traced[tensor] for tensor in operation.inputs]
                outputs = _trace(operation, given, examples) if may_know_values else operation.call(given)
                for tensor, output in zip(operation.outputs, outputs, strict=True):
                    if tensor in results:
                        native.export(trace, output)
        except Exception as error:
            poll()
            declined[operation] = reason(error)
            outputs = list(map(stand_in, operation.outputs))
        traced.update(zip(operation.outputs, outputs, strict=True))
    return declined


def _trace(operation: Operation, inputs: Sequence[Any], examples: Sequence[Any]) -> Sequence[Any]:
    """Call an operation with the values of whichever inputs it needs, as a region would be given them."""
    try:
        return operation.call(inputs)
    except NeedsValuesError as error:
        needed = [bool(sources := sources_of(x)) and sources <= error.positions for x in inputs]
        if not any(needed):
            raise
    choices = zip(needed, examples, inputs, strict=True)
    return _trace(operation, [example if is_needed else x for is_needed, example, x in choices], examples)


def reason(error: Exception) -> str:
    return " ".join(
        [str(error) or type(error).__name__, *(f"({note})" for note in getattr(error, "__notes__", [])[:1])]
    )
