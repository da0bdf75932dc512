"""The networkx DAG that holds a set of nodes.

It is keyed by node name, and each entry's "node" is the Node. The edges that leave a NextIteration
would close a v1 loop, so they are kept aside in `dag.graph["back_edges"]`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

import networkx as nx

from graphexec.errors import InvalidArgumentError, did_you_mean
from graphexec.graph.node import Node

Dag: TypeAlias = "nx.DiGraph[str]"

NEXT_ITERATION = ("NextIteration", "RefNextIteration")


def build(nodes: Iterable[Node]) -> Dag:
    """Join nodes into a DAG, refusing a duplicate name or an input that names no node."""
    nodes = list(nodes)
    by_name = {node.name: node for node in nodes}
    if len(by_name) < len(nodes):
        [(name, count)] = Counter(node.name for node in nodes).most_common(1)
        raise InvalidArgumentError(f"{count} nodes are called {name!r}; each needs a name of its own")
    edges: list[tuple[str, str]] = []
    back_edges: list[tuple[str, str]] = []
    for node in nodes:
        for name in node.predecessors:
            if name not in by_name:
                message = f"its input {name!r} names no node.{did_you_mean(name, by_name)}"
                raise InvalidArgumentError(message, node.name, node.op)
            (back_edges if by_name[name].op in NEXT_ITERATION else edges).append((name, node.name))
    dag: Dag = nx.DiGraph(back_edges=back_edges)
    dag.add_nodes_from((node.name, {"node": node}) for node in nodes)
    dag.add_edges_from(edges)
    return dag


def ordered(dag: Dag) -> list[Node]:
    """Return the nodes, each after its inputs and otherwise as listed. Refuses a cycle."""
    position = {name: index for index, name in enumerate(dag)}
    try:
        names = nx.lexicographical_topological_sort(dag, key=position.__getitem__)
        return [dag.nodes[name]["node"] for name in names]
    except nx.NetworkXUnfeasible:
        cycle = [edge[0] for edge in nx.find_cycle(dag)]
        raise InvalidArgumentError(
            f"the graph has a cycle: {' -> '.join(map(repr, cycle + cycle[:1]))}"
        ) from None


def needed_by(dag: Dag, names: Iterable[str]) -> set[str]:
    """Return these nodes and all that they depend on, round loops too."""
    if dag.graph["back_edges"]:
        dag = nx.compose(dag, nx.DiGraph(dag.graph["back_edges"]))
    layers = nx.bfs_layers(dag.reverse(copy=False), list(set(names)))
    return {name for layer in layers for name in layer}
