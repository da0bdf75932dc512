"""A function: nodes, with some that take arguments and some tensors that are results."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphexec.errors import NotFoundError
from graphexec.graph import dag, proto
from graphexec.graph.displayed import Displayed
from graphexec.graph.dtypes import DType, to_enum
from graphexec.graph.node import Node, Output
from graphexec.graph.op_table import find_op

ARGUMENT = "_Arg"
# Where a function keeps its pruned form. None means itself, since a cycle would delay freeing it.
_PRUNED = "_pruned"


def argument(name: str, dtype: DType) -> Node:
    return Node(name, ARGUMENT, attrs={"T": dtype, "index": 0})


@dataclass(frozen=True, eq=False)
class Function(Displayed):
    """What a call runs. A step runs one too: the entry function, from its feeds to its fetches.

    `targets` are the nodes that run for their effect, whether or not a result needs them.
    """

    name: str
    arguments: tuple[Node, ...]
    nodes: tuple[Node, ...]
    results: tuple[Output, ...]
    targets: tuple[str, ...] = ()

    def __repr__(self) -> str:
        arguments = ", ".join(node.name for node in self.arguments)
        return f"<Function {self.name}({arguments}) -> {len(self.results)} results, {len(self.nodes)} nodes>"

    @property
    def dag(self) -> dag.Dag:
        return dag.build(self.arguments + self.nodes)

    @cached_property
    def ops(self) -> frozenset[str]:
        """The ops of its nodes, by which a pass sees at a glance that it has nothing to do."""
        return frozenset({node.op for node in self.nodes})

    def pruned(self) -> Function:
        """Return it with only the nodes that results and targets need, each after its inputs."""
        # Before Python 3.12 a cached_property has one lock for all instances, and this can take a second.
        if _PRUNED not in vars(self):
            nodes = self._needed()
            vars(pruned := self if nodes == self.nodes else self.with_nodes(nodes))[_PRUNED] = None
            vars(self).setdefault(_PRUNED, pruned)
        return vars(self)[_PRUNED] or self

    def _needed(self) -> tuple[Node, ...]:
        order = self.nodes if dag.is_ordered(self.arguments + self.nodes) else dag.ordered(self.dag)
        ends = [*(tensor.node for tensor in self.results), *self.targets]
        needed = dag.needed_by({node.name: node for node in self.nodes}, ends)
        return tuple([node for node in order if node.name in needed])

    def dump(self) -> str:
        """Return it as text, a line for each node."""
        return dump_nodes(self.arguments + self.nodes, self.results)

    def with_nodes(self, nodes: Iterable[Node]) -> Function:
        return replace(self, nodes=tuple(nodes))

    def to_proto(self) -> proto.Message:
        """Return it as a FunctionDef. Its nodes' func attrs must be FunctionRefs."""
        message = proto.FunctionDef(signature={"name": self.name})
        tensors = {Output(node.name): (node.name, node.attrs["T"]) for node in self.arguments}
        for node in self.nodes:
            tensors.update(_outputs_in_a_body(node))
        for name, dtype in (tensors[Output(node.name)] for node in self.arguments):
            message.signature.input_arg.add(name=name, type=to_enum(dtype))
        for node in self.nodes:
            written = node.to_proto()
            written.input[: len(node.inputs)] = [tensors[tensor][0] for tensor in node.inputs]
            message.node_def.append(written)
        for index, tensor in enumerate(self.results):
            message.ret[f"result_{index}"], dtype = tensors[tensor]
            message.signature.output_arg.add(name=f"result_{index}", type=to_enum(dtype))
        message.signature.is_stateful = bool(self.targets)
        message.signature.control_output.extend(self.targets)
        message.control_ret.update({name: name for name in self.targets})
        return message


def dump_nodes(nodes: Iterable[Node], results: Iterable[Output]) -> str:
    return "\n".join([*map(_dump_node, nodes), f"return {list(map(str, results))}"])


def _dump_node(node: Node) -> str:
    public = (name for name in sorted(node.attrs) if not name.startswith("_"))
    return " ".join([repr(node), *(f"{name}={brief(node.attrs[name])}" for name in public)])


def brief(value: object) -> str:
    """Return an attr or a constant as a few words on one line."""
    text = value.name if isinstance(value, np.dtype) else repr(value)
    return textwrap.shorten(text, 80, placeholder=" ...")


def _outputs_in_a_body(node: Node) -> Iterator[tuple[Output, tuple[str, DType]]]:
    """Yield each output with its dtype, and its name inside a FunctionDef: "node:argument:index"."""
    if (op := find_op(node.op)) is None:
        raise NotFoundError("the op is unknown, so its outputs have no names", node.name, node.op)
    attrs = op.with_defaults(node.attrs)
    named = (
        (f"{node.name}:{arg.name}:{at}", dtype)
        for arg in op.outputs
        for at, dtype in enumerate(arg.dtypes(attrs))
    )
    for port, name_and_dtype in enumerate(named):
        yield Output(node.name, port), name_and_dtype
