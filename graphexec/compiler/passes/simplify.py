"""Rewrites that leave a program's results and effects as they were, with less to run.

Each looks only at a pure operation with no control inputs, so none can reorder an effect, and returns
the tensors that can stand in for its outputs, or None. One pass tries them all.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphexec.compiler.budget import PlanningBudget
from graphexec.compiler.passes.folding import fold
from graphexec.compiler.program import Program
from graphexec.framework.current import Effect
from graphexec.framework.operation import Operation
from graphexec.framework.traits import Trait
from graphexec.graph.attrs import fingerprint
from graphexec.graph.node import Output
from graphexec.system.polling import poll

_MAX_MERGED_BYTES = 64


def simplify(program: Program, budget: PlanningBudget) -> Program:
    rewriter = _Rewriter(program, budget)
    operations = tuple(filter(None, map(rewriter.rewritten, program.operations)))
    results = rewriter.redirected(program.results)
    return drop_unused(replace(program, operations=operations, results=results, constants=rewriter.constants))


class _Rewriter:
    def __init__(self, program: Program, budget: PlanningBudget) -> None:
        self.constants = dict(program.constants)
        self._budget, self._types = budget, program.types
        self._arguments = set(program.arguments)
        self._moved: dict[Output, Output] = {}
        self._done: set[str] = set()  # the operations that nothing need wait for
        self._first: dict[Hashable, Operation] = {}
        self._first_constants: dict[Hashable, Output] = {}

    def redirected(self, tensors: Sequence[Output]) -> tuple[Output, ...]:
        return tuple([self._moved.get(tensor, tensor) for tensor in tensors])

    def rewritten(self, operation: Operation) -> Operation | None:
        """Return it with its inputs redirected, or None if it need not run. It may now be unused."""
        poll()
        inputs, after = self.redirected(operation.inputs), operation.after
        if not self._done.isdisjoint(after):
            after = tuple([name for name in after if name not in self._done])
        if inputs != operation.inputs or after != operation.after:
            operation = replace(operation, inputs=inputs, after=after)
        if operation.effect is Effect.PURE and not (operation.awaits or after or operation.callees):
            for rewrite in (self.skip_identity, self.fold_constants, self.merge_duplicate):
                if (stand_ins := rewrite(operation)) is not None:
                    self._moved.update(zip(operation.outputs, stand_ins, strict=True))
                    break
        return None if operation.name in self._done else operation

    def skip_identity(self, operation: Operation) -> Sequence[Output] | None:
        """Identity(x) -> x. An IdentityN of several inputs stays, since it makes each wait for all."""
        if not (Trait.IDENTITY in operation.traits and operation.traceable and len(operation.inputs) == 1):
            return None
        # TF1 ties constants to a branch or a loop by making them wait for an Identity of its argument.
        if operation.inputs[0] in self._arguments or operation.inputs[0] in self.constants:
            self._done.add(operation.name)
        return operation.inputs

    def fold_constants(self, operation: Operation) -> Sequence[Output] | None:
        """What depends on constants alone is a constant."""
        if not all(map(self.constants.__contains__, operation.inputs)):
            return None
        values = fold(operation, [self.constants[tensor] for tensor in operation.inputs], self._budget)
        if values is None:
            return None
        self._done.add(operation.name)
        return list(map(self._constant, operation.outputs, values))

    def _constant(self, tensor: Output, value: Any) -> Output:
        """Equal shapes and axes become one constant, so that the operations that read them can merge."""
        is_numeric = isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject
        if is_numeric and value.nbytes <= _MAX_MERGED_BYTES:
            key = self._types[tensor], value.shape, value.tobytes()
            tensor = self._first_constants.setdefault(key, tensor)
        self.constants.setdefault(tensor, value)
        return tensor

    def merge_duplicate(self, operation: Operation) -> Sequence[Output] | None:
        """Of operations with one kernel, and the same inputs and attrs, only the first needs to run."""
        attrs = map(fingerprint, operation.keywords.values())
        key = operation.function, operation.inputs, len(operation.outputs), *attrs
        first = self._first.setdefault(key, operation)
        return None if first is operation else first.outputs


def drop_unused(program: Program) -> Program:
    """Dead code elimination. A write always stays, even if only an ignored argument of a call needed it."""
    read, awaited = set(program.results), set(program.targets)
    kept = []
    for operation in reversed(program.operations):
        if (
            not read.isdisjoint(operation.outputs)
            or operation.effect is Effect.WRITES
            or operation.name in awaited
        ):
            read.update(operation.inputs)
            awaited.update(operation.after)
            kept.append(operation)
    constants = {tensor: value for tensor, value in program.constants.items() if tensor in read}
    return replace(program, operations=tuple(reversed(kept)), constants=constants)
