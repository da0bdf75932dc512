"""Split a program into parts that each run as a whole."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping
from dataclasses import replace
from typing import TypeAlias

import networkx as nx

from graphexec.compiler.program import Program
from graphexec.framework.operation import Operation
from graphexec.graph.node import Output

Dependencies: TypeAlias = "nx.DiGraph[int]"


def dependencies(program: Program) -> Dependencies:
    """Return which operation must finish before which, by their positions."""
    operations = list(enumerate(program.operations))
    by_name = {operation.name: at for at, operation in operations}
    makers = {tensor: at for at, operation in operations for tensor in operation.outputs}
    graph: Dependencies = nx.DiGraph()
    graph.add_nodes_from(range(len(operations)))
    for at, operation in operations:
        graph.add_edges_from((makers[tensor], at) for tensor in operation.inputs if tensor in makers)
        graph.add_edges_from((by_name[name], at) for name in operation.after if name in by_name)
    return graph


def each_node(program: Program) -> tuple[list[Program], Dependencies]:
    graph = dependencies(program)
    return _parts(program, graph, {at: at for at in graph})


def around_awaits(program: Program) -> tuple[list[Program], Dependencies]:
    """Group awaiting operations into chains, and the rest into regions.

    A chain has no fork or join inside it, so running it in order delays nothing.
    Operations share a region if the same awaits come before them, so none waits for longer than it
    must, and the same awaits come after them, so no await is held up by work that it does not need.
    """
    graph = dependencies(program)
    awaiting = [at for at, operation in enumerate(program.operations) if operation.awaits]
    bits = {at: 1 << index for index, at in enumerate(awaiting)}
    before, after = dict.fromkeys(graph, 0), dict.fromkeys(graph, 0)
    for at in graph:
        for earlier in graph.predecessors(at):
            before[at] |= before[earlier] | bits.get(earlier, 0)
    for at in reversed(list(graph)):
        for later in graph.successors(at):
            after[at] |= after[later] | bits.get(later, 0)
    heads = _chain_heads(graph, awaiting)
    return _parts(program, graph, {at: heads.get(at, (before[at], after[at])) for at in graph})


def _chain_heads(graph: Dependencies, members: list[int]) -> dict[int, int]:
    heads: dict[int, int] = {}
    for at in members:
        match list(graph.predecessors(at)):
            case [earlier] if earlier in heads and graph.out_degree(earlier) == 1:
                heads[at] = heads[earlier]
            case _:
                heads[at] = at
    return heads


def around(program: Program, declined: Container[Operation]) -> list[Program]:
    """Split into as few parts as can be, in running order, each all declined or all not."""
    graph = dependencies(program)
    arguments = set(program.arguments)
    level: dict[int, int] = {}  # even for the rest, odd for the declined
    weights: list[int] = []
    for at, operation in enumerate(program.operations):
        earliest = max((level[earlier] for earlier in graph.predecessors(at)), default=-1)
        if earliest < 0 and operation not in declined and arguments.isdisjoint(operation.inputs):
            weights.append(at)
            level[at] = -1
        else:
            earliest = max(earliest, 0)
            level[at] = earliest + (earliest + (operation in declined)) % 2
    # Work on weights alone joins its first reader, where it can be done once and packed.
    for at in reversed(weights):
        level[at] = min((level[later] for later in graph.successors(at)), default=0) // 2 * 2
    return _parts(program, graph, level)[0]


def in_runs(program: Program, length: int) -> list[Program]:
    graph = dependencies(program)
    return _parts(program, graph, {at: at // length for at in graph})[0]


def _parts(
    program: Program, graph: Dependencies, keys: Mapping[int, Hashable]
) -> tuple[list[Program], Dependencies]:
    """Return a program for each key, in running order, and which must finish before which."""
    members: dict[Hashable, list[Operation]] = {}
    for at, operation in enumerate(program.operations):
        members.setdefault(keys[at], []).append(operation)
    between: nx.DiGraph[Hashable] = nx.DiGraph()
    between.add_nodes_from(members)
    between.add_edges_from((keys[a], keys[b]) for a, b in graph.edges if keys[a] != keys[b])
    order = {key: index for index, key in enumerate(nx.topological_sort(between))}
    reads = {key: _reads(members[key]) for key in order}
    shared = set(program.results).union(*reads.values())
    parts = [
        replace(
            program,
            arguments=tuple(tensor for tensor in reads[key] if tensor not in program.constants),
            operations=tuple(members[key]),
            results=tuple(
                tensor for operation in members[key] for tensor in operation.outputs if tensor in shared
            ),
        )
        for key in order
    ]
    return parts, nx.relabel_nodes(between, order)  # type: ignore[return-value]


def _reads(operations: list[Operation]) -> list[Output]:
    """Return what these operations read from outside."""
    made = {tensor for operation in operations for tensor in operation.outputs}
    return list(
        dict.fromkeys(tensor for operation in operations for tensor in operation.inputs if tensor not in made)
    )
