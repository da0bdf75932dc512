"""A function whose nodes have been bound to kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graphexec.compiler.allowance import Allowance
from graphexec.compiler.callees import check_callees
from graphexec.errors import InvalidArgumentError, UnimplementedError
from graphexec.framework import current
from graphexec.framework.op_kernel import NodeContext
from graphexec.framework.operation import Operation, bind
from graphexec.framework.registry import find_kernel
from graphexec.graph import dtypes
from graphexec.graph.attrs import element_type
from graphexec.graph.dtypes import DType
from graphexec.graph.function import Function
from graphexec.graph.node import Node, Output
from graphexec.graph.op_table import find_op


@dataclass(frozen=True)
class Program:
    """Operations, each after those that it depends on. `constants` are tensors known already."""

    name: str
    arguments: tuple[Output, ...]
    operations: tuple[Operation, ...]
    results: tuple[Output, ...]
    targets: tuple[str, ...] = ()
    constants: Mapping[Output, Any] = field(default_factory=dict)
    types: Mapping[Output, DType] = field(default_factory=dict)

    def tensors_among(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the inputs with None for each Python object, which might be taken for a tensor."""
        pairs = zip(self.arguments, inputs, strict=True)
        return [None if dtypes.is_opaque(self.types[tensor]) else value for tensor, value in pairs]

    def with_operations(self, operations: Iterable[Operation]) -> Program:
        return replace(self, operations=tuple(operations))


@dataclass(frozen=True)
class Binder:
    """Binds the nodes of one function. `plan` makes a func attr ready to call."""

    plan: Callable[[Any], current.Function]
    instances: dict[Any, Any]
    producer: int
    allowance: Allowance = field(default_factory=Allowance)

    def program(self, function: Function) -> Program:
        """Bind each node, having seen that its attrs and the types of its inputs are as its op says."""
        types = {Output(node.name): node.attrs["T"] for node in function.arguments}
        arguments = tuple(types)
        operations = []
        for node in function.nodes:
            with node.blamed():
                ctx, callees = self._context(node, function.name)
                _check_inputs(node.inputs, ctx.input_types, types)
                self.allowance.spend_outputs(len(node.inputs), len(ctx.output_types))
                check_callees(ctx)
                operations.append(bind(find_kernel(node, ctx.attrs), ctx, callees, self.instances))
            types.update(zip(operations[-1].outputs, ctx.output_types, strict=True))
        if strays := [tensor for tensor in function.results if tensor not in types]:
            raise InvalidArgumentError(f"the result {str(strays[0])!r} does not exist")
        return Program(
            function.name, arguments, tuple(operations), function.results, function.targets, {}, types
        )

    def _context(self, node: Node, function: str) -> tuple[NodeContext, list[current.Function]]:
        op = find_op(node.op)
        if op is None or (op.removed_in is not None and self.producer >= op.removed_in):
            raise UnimplementedError(f"the op does not exist in version {self.producer} of GraphDef")
        attrs = op.checked_attrs(node.attrs)
        callees: list[current.Function] = []
        for attr in op.attrs:
            if element_type(attr.type) == "func":
                is_list = attr.type != "func"
                planned = tuple(map(self.plan, attrs[attr.name] if is_list else [attrs[attr.name]]))
                attrs[attr.name] = planned if is_list else planned[0]
                callees += planned
        return NodeContext(node, op, attrs, function, self.producer), callees


def _check_inputs(inputs: Sequence[Output], expected: Sequence[DType], types: Mapping[Output, DType]) -> None:
    if len(inputs) != len(expected):
        raise InvalidArgumentError(f"it takes {len(expected)} inputs, but has {len(inputs)}")
    for tensor, dtype in zip(inputs, expected, strict=True):
        if tensor not in types:
            raise InvalidArgumentError(f"its input {str(tensor)!r} does not exist")
        if types[tensor] != dtype:
            found, wanted = dtypes.name_of(types[tensor]), dtypes.name_of(dtype)
            raise InvalidArgumentError(f"its input {str(tensor)!r} is {found}, but must be {wanted}")
