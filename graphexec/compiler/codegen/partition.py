"""Split a program into parts that are each scheduled as a unit. Operations are numbered by position."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from graphexec.compiler.codegen.shared_sets import EMPTY, SharedSets
from graphexec.compiler.program import Program
from graphexec.framework.operation import Operation
from graphexec.graph.node import Output

if TYPE_CHECKING:
    import networkx as nx

Key = TypeVar("Key", bound=Hashable)
# Which part must finish before which.
Dependencies: TypeAlias = "nx.DiGraph[int]"
_Neighbours: TypeAlias = Sequence[Sequence[int]]

# Python holds the GIL while it compiles a function, for about 20 microseconds an operation.
MAX_COMPILED_AT_ONCE = 128


def each_node(program: Program) -> tuple[list[Program], Dependencies]:
    return _scheduled(program, _predecessors(program), range(len(program.operations)))


def around_awaits(program: Program) -> tuple[list[Program], Dependencies]:
    """Group awaiting operations into chains, and the rest into regions.

    A chain has no fork or join inside it, so running it in order delays nothing.
    Operations share a region if the same awaits come before them, so none waits for longer than it
    must, and the same awaits come after them, so no await is held up by work that it does not need.
    """
    earlier = _predecessors(program)
    later, positions = _successors(earlier), range(len(earlier))
    chains = _chains(program, earlier, later)
    before, after = _reached(positions, earlier, chains), _reached(positions[::-1], later, chains)
    return _scheduled(program, earlier, [chains.get(at, (before[at], after[at])) for at in positions])


def _chains(program: Program, earlier: _Neighbours, later: _Neighbours) -> dict[int, int]:
    """Return the number of each awaiting operation's chain."""
    chains: dict[int, int] = {}
    lengths: list[int] = []
    for at in (at for at, operation in enumerate(program.operations) if operation.awaits):
        match earlier[at]:
            case [last] if (
                last in chains and len(later[last]) == 1 and lengths[chains[last]] < MAX_COMPILED_AT_ONCE
            ):
                chains[at] = chains[last]
                lengths[chains[at]] += 1
            case _:
                chains[at] = len(lengths)
                lengths.append(1)
    return chains


def _reached(order: range, neighbours: _Neighbours, chains: dict[int, int]) -> list[int]:
    """Return, for each operation, an id for the set of chains that it leads to through these neighbours."""
    sets, reached = SharedSets(len(set(chains.values()))), [EMPTY] * len(order)
    for at in order:
        if at in chains:
            reached[at] = sets.only(chains[at])
        for other in neighbours[at]:
            reached[at] = sets.union(reached[at], reached[other])
    return reached


def around(program: Program, declined: Container[Operation]) -> list[Program]:
    """Split into the fewest parts, in running order, that keep `declined` operations apart from the rest."""
    earlier, arguments = _predecessors(program), set(program.arguments)
    levels: list[int] = []  # even for compilable parts, odd for declined ones, -1 for work on weights alone
    for operation, sources in zip(program.operations, earlier, strict=True):
        earliest = max([levels[source] for source in sources], default=-1)
        if earliest >= 0 or operation in declined or not arguments.isdisjoint(operation.inputs):
            earliest = max(earliest, 0)
            earliest += (earliest + (operation in declined)) % 2
        levels.append(earliest)
    # Work on weights alone joins its first reader, where it can be done once and packed.
    for at, readers in reversed(list(enumerate(_successors(earlier)))):
        if levels[at] < 0:
            levels[at] = min([levels[reader] for reader in readers], default=0) // 2 * 2
    groups = _grouped(program, levels)
    return _parts(program, [groups[level] for level in sorted(groups)])


def in_runs(program: Program, length: int) -> list[Program]:
    operations = program.operations
    return _parts(program, [operations[at : at + length] for at in range(0, len(operations), length)])


def _predecessors(program: Program) -> _Neighbours:
    """Return, for each operation, those that must finish before it."""
    # A tensor and a name are never equal, so one table serves both kinds of edge.
    sources: dict[Output | str, int] = {}
    earlier = []
    for at, operation in enumerate(program.operations):
        earlier.append(
            tuple({sources[each] for each in operation.inputs + operation.after if each in sources})
        )
        sources.update(dict.fromkeys((operation.name, *operation.outputs), at))
    return earlier


def _successors(earlier: _Neighbours) -> _Neighbours:
    later: list[list[int]] = [[] for _ in earlier]
    for at, sources in enumerate(earlier):
        for source in sources:
            later[source].append(at)
    return later


def _scheduled(
    program: Program, earlier: _Neighbours, keys: Sequence[Hashable]
) -> tuple[list[Program], Dependencies]:
    """Return a program for each key, and which must finish before which."""
    import networkx as nx

    groups = _grouped(program, keys)
    numbers = {key: number for number, key in enumerate(groups)}
    homes = [numbers[key] for key in keys]
    order: Dependencies = nx.DiGraph()
    order.add_nodes_from(range(len(groups)))
    edges = ((homes[source], homes[at]) for at, sources in enumerate(earlier) for source in sources)
    order.add_edges_from((first, second) for first, second in edges if first != second)
    return _parts(program, list(groups.values())), order


def _grouped(program: Program, keys: Sequence[Key]) -> dict[Key, list[Operation]]:
    groups: dict[Key, list[Operation]] = {}
    for key, operation in zip(keys, program.operations, strict=True):
        groups.setdefault(key, []).append(operation)
    return groups


def _parts(program: Program, groups: Sequence[Sequence[Operation]]) -> list[Program]:
    """Return a program for each group. Its arguments and results are the tensors that cross groups."""
    reads = list(map(_reads, groups))
    shared = set(program.results).union(*reads)
    return [
        Program(
            program.name,
            tuple([tensor for tensor in read if tensor not in program.constants]),
            tuple(group),
            tuple([tensor for operation in group for tensor in operation.outputs if tensor in shared]),
            program.targets,
            program.constants,
            program.types,
        )
        for group, read in zip(groups, reads, strict=True)
    ]


def _reads(operations: Sequence[Operation]) -> list[Output]:
    """Return what these operations read from outside."""
    made = {tensor for operation in operations for tensor in operation.outputs}
    return list(
        {tensor: None for operation in operations for tensor in operation.inputs if tensor not in made}
    )
