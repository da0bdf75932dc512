"""Where values come from and go to: between the boxes of a picture, and across calls, loops and branches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import networkx as nx

from graphexec.framework.registry import traits_of
from graphexec.framework.traits import Trait
from graphexec.kernels.categories import PASS_ALONG
from graphexec.views.items import Item, Leaf

Edge: TypeAlias = tuple[Item, Item]
Link: TypeAlias = tuple[str, Leaf]  # what the other node is to this one


def edges_between(boxes: Sequence[Item]) -> dict[Edge, list[tuple[Leaf, int]]]:
    """Return the tensors that pass between each two boxes. One that only waits for another gets none."""
    holder = {leaf: box for box in boxes for leaf in box.leaves}
    edges: defaultdict[Edge, list[tuple[Leaf, int]]] = defaultdict(list)
    for leaf, head in holder.items():
        body, node = leaf.body, leaf.node
        awaited = () if leaf.is_a_return else node.control_inputs
        for name, port in (*node.inputs, *((name, None) for name in awaited)):
            source, is_across = body.nodes.get(name), (name in body.upkeep) != (node.name in body.upkeep)
            if source is None or is_across:
                continue
            if (tail := holder.get(source, head)) is not head:
                edges[tail, head] += [] if port is None else [(source, port)]
    return edges


def ranks(boxes: Sequence[Item], edges: Iterable[Edge]) -> dict[Item, int]:
    """Return which row of a picture each box is in. Scopes that feed each other count as one."""
    graph: nx.DiGraph[Item] = nx.DiGraph(list(edges))
    graph.add_nodes_from(boxes)
    acyclic = nx.condensation(graph)
    rows = enumerate(nx.topological_generations(acyclic))
    return {box: at for at, row in rows for part in row for box in acyclic.nodes[part]["members"]}


def upstream(item: Item) -> Iterator[Link]:
    """Yield what feeds a node or a scope. A weight is given itself, and not the node that reads it."""
    if not isinstance(item, Leaf):
        yield from _outside(item, (link for leaf in item.leaves for link in upstream(leaf)))
        return
    body, node = item.body, item.node
    for at, tensor in enumerate(node.inputs):
        if source := body.nodes.get(tensor.node):
            yield f"{at}" + f", of output {tensor.port}" * bool(tensor.port), source.root
    yield from (("after", body.nodes[name]) for name in node.control_inputs if name in body.nodes)
    if node.name in body.arguments and (origin := item.origin):
        turns = [] if node.name in body.fixed else list(_turn_results(item))
        yield "first turn" if turns else "passed", origin[0].root
        yield from (("later turns", each) for each in turns)
    for inner in item.children:
        names = dict.fromkeys(
            tensor.node for tensor in inner.function.results if tensor.node not in inner.fixed
        )
        yield from ((f"{inner.label} gives", inner.nodes[name]) for name in names if name in inner.nodes)


def downstream(item: Item) -> Iterator[Link]:
    """Yield what reads a node or a scope. The way into a loop, and the way out of one, are among them."""
    if not isinstance(item, Leaf):
        yield from _outside(item, (link for leaf in item.leaves for link in downstream(leaf)))
        return
    body, pending = item.body, [item]
    for leaf in pending:
        for reader, at in body.readers.get(leaf.node.name, ()):
            if reader.is_tucked and reader.node.op in PASS_ALONG and not reader.is_a_return:
                pending.append(reader)
                continue
            yield reader.node.op, reader
            for inner in reader.children:
                names = (
                    name for name, place in inner.arguments.items() if place == at and name in inner.read
                )
                yield from ((f"in {inner.label}", inner.nodes[name]) for name in names)
    if body.caller and item.node.name not in body.fixed:
        results = body.function.results
        places = {at for at, tensor in enumerate(results, -len(results)) if tensor.node == item.node.name}
        if body.label == "body" and Trait.LOOPS in traits_of(body.caller.node.op):
            yield from (
                ("next turn", body.nodes[name]) for name, at in body.arguments.items() if at in places
            )
        yield from [("returned by", body.caller)] * bool(places)


def _turn_results(argument: Leaf) -> Iterator[Leaf]:
    """Yield the node that computes a loop's argument for the next turn."""
    caller, at = argument.body.caller, argument.body.arguments[argument.node.name]
    for body in caller.children if caller and Trait.LOOPS in traits_of(caller.node.op) else ():
        if body.label == "body" and -at <= len(results := body.function.results):
            yield from filter(None, [body.nodes.get(results[at].node)])


def _outside(scope: Item, links: Iterable[Link]) -> Iterator[Link]:
    others = dict.fromkeys(leaf for _, leaf in links if not leaf.is_tucked)
    return (("", leaf) for leaf in others if scope not in leaf.lineage())
