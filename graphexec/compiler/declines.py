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
from graphexec.native.trace import NeedsValuesError, Trace, may_be_known


def declined_operations(program: Program, inputs: Sequence[Any]) -> dict[Operation, str]:
    """Return each with the reason. Raises whatever the program raises on these inputs."""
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
                outputs = _trace(operation, [traced[tensor] for tensor in operation.inputs], examples)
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
    try:
        return operation.call(inputs)
    except NeedsValuesError:  # Which a region would then be given.
        pairs = zip(inputs, examples, strict=True)
        return operation.call([example if may_be_known(example) else given for given, example in pairs])


def reason(error: Exception) -> str:
    return " ".join(
        [str(error) or type(error).__name__, *(f"({note})" for note in getattr(error, "__notes__", [])[:1])]
    )
