"""A function: nodes, with some that take arguments and some tensors that are results."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from graphexec.graph import dag
from graphexec.graph.dtypes import DType
from graphexec.graph.node import Node, Output

ARGUMENT = "_Arg"


def argument(name: str, dtype: DType) -> Node:
    return Node(name, ARGUMENT, attrs={"T": dtype, "index": 0})


@dataclass(frozen=True, eq=False)
class Function:
    """What a call runs. A step is one too, from its feeds to its fetches.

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

    def pruned(self) -> Function:
        """Return it with only the nodes that results and targets need, each after its inputs."""
        whole = self.dag
        needed = dag.needed_by(whole, [*(tensor.node for tensor in self.results), *self.targets])
        needed.difference_update(node.name for node in self.arguments)
        return self.with_nodes(node for node in dag.ordered(whole) if node.name in needed)

    def with_nodes(self, nodes: Iterable[Node]) -> Function:
        return replace(self, nodes=tuple(nodes))
