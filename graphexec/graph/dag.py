"""The networkx DAG that holds a set of nodes.

It is keyed by node name, and each entry's "node" is the Node. The edges that leave a NextIteration
would close a v1 loop, so they are kept aside in `dag.graph["back_edges"]`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from graphexec.errors import InvalidArgumentError, did_you_mean
from graphexec.graph.node import Node, Output
from graphexec.graph.op_groups import NEXT_ITERATION
from graphexec.system.polling import polled

if TYPE_CHECKING:
    import networkx as nx

Dag: TypeAlias = "nx.DiGraph[str]"
Edge: TypeAlias = tuple[str, str]


def build(nodes: Iterable[Node]) -> Dag:
    """Join nodes into a DAG, refusing a duplicate name or an input that names no node."""
    import networkx as nx  # Slow to import.

    nodes = list(nodes)
    by_name = {node.name: node for node in nodes}
    if len(by_name) < len(nodes):
        [(name, count)] = Counter(node.name for node in nodes).most_common(1)
        raise InvalidArgumentError(f"{count} nodes are called {name!r}; each needs a name of its own")
    dag: Dag = nx.DiGraph(back_edges=[])
    for node in polled(nodes):
        dag.add_node(node.name, node=node)
    dag.add_edges_from(_forward_edges(by_name, dag.graph["back_edges"]))
    return dag


def _forward_edges(nodes: Mapping[str, Node], back_edges: list[Edge]) -> Iterator[Edge]:
    for node in polled(nodes.values()):
        for name in node.predecessors:
            if name not in nodes:
                message = f"its input {name!r} names no node.{did_you_mean(name, nodes)}"
                raise InvalidArgumentError(message, node.name, node.op)
            if nodes[name].op in NEXT_ITERATION:
                back_edges.append((name, node.name))
            else:
                yield name, node.name


def is_ordered(nodes: Sequence[Node]) -> bool:
    """Say whether nodes are a DAG that is listed in running order, as nearly every file lists it."""
    earlier = {node.name for node in nodes if node.op in NEXT_ITERATION}
    for node in polled(nodes):
        if not earlier.issuperset(node.predecessors):
            return False
        earlier.add(node.name)
    return len({node.name for node in nodes}) == len(nodes)


def ordered(dag: Dag) -> list[Node]:
    """Return the nodes, each after its inputs and otherwise as listed. Refuses a cycle."""
    import networkx as nx

    position = {name: index for index, name in enumerate(dag)}
    try:
        names = nx.lexicographical_topological_sort(dag, key=position.__getitem__)
        return [dag.nodes[name]["node"] for name in names]
    except nx.NetworkXUnfeasible:
        cycle = [edge[0] for edge in nx.find_cycle(dag)]
        raise InvalidArgumentError(
            f"the graph has a cycle: {' -> '.join(map(repr, cycle + cycle[:1]))}"
        ) from None


def connected(nodes: Sequence[Node], through: Container[str]) -> Iterator[list[Node]]:
    """Yield the groups that are joined by the edges out of some of the nodes, each in the order given."""
    import networkx as nx

    position = {node.name: at for at, node in enumerate(nodes)}
    links: nx.Graph[int] = nx.empty_graph(len(nodes))
    for at, node in enumerate(nodes):
        links.add_edges_from((at, position[name]) for name in node.predecessors if name in through)
    return ([nodes[at] for at in sorted(group)] for group in nx.connected_components(links))


def needed_by(nodes: Mapping[str, Node], names: Iterable[str], fed: Container[Output] = ()) -> set[str]:
    """Return the nodes of these names and all that they depend on, round loops too, up to fed tensors."""
    needed, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in needed and name in nodes:
            needed.add(name)
            pending += [tensor.node for tensor in nodes[name].inputs if tensor not in fed]
            pending += nodes[name].control_inputs
    return needed
