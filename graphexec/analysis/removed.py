"""Put the nodes that a new version of a model lacks where they were, so that a picture can show them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphexec.analysis import text
from graphexec.analysis.flat import Flat
from graphexec.analysis.matching import Matching
from graphexec.graph import dag
from graphexec.graph.function import ARGUMENT
from graphexec.graph.node import Node, Output

SUFFIX = " (removed)"


class _Scope(NamedTuple):
    """A scope of the new version: the one that lies so many `steps` up from a node."""

    node: str = ""
    steps: int = 1

    def parts(self, flat: Flat) -> list[str]:
        return flat.labels.get(self.node, self.node).split("/")[: -self.steps]


class Removed(NamedTuple):
    """The removed nodes of one function, in running order. Each has its old name, and then SUFFIX.

    Their inputs have the new version's names. `readers` lists, for each, the remaining nodes that read it.
    """

    nodes: Sequence[Node]
    readers: Mapping[str, Sequence[str]]
    homes: Mapping[str, tuple[_Scope, str]]  # the nearest scope that remains, and the label from there on

    @classmethod
    def of(cls, matching: Matching) -> Removed:
        old, pairs = matching.a, matching.pairs
        gone = [node for name, node in old.nodes.items() if name not in pairs and node.op != ARGUMENT]

        def renamed(name: str) -> str:
            return pairs.get(name, name + SUFFIX)

        scopes = _remaining_scopes(pairs) if gone else {}
        nodes, readers, homes = [], {}, {}
        for node in gone:
            name, inputs = renamed(node.name), (Output(renamed(each.node), each.port) for each in node.inputs)
            nodes.append(Node(name, node.op, tuple(inputs), node.attrs))
            readers[name] = [pairs[each] for each, _ in old.readers.get(node.name, ()) if each in pairs]
            scope = next((each for each in _scopes(node.name) if each in scopes), "")
            first, slash, rest = node.name.removeprefix(scope).partition("/")
            homes[name] = scopes.get(scope, _Scope()), first + SUFFIX + slash + rest
        return cls(nodes, readers, homes)

    def added_to(self, flat: Flat, signature: str | None = None) -> Flat:
        """Return a function with these nodes, and a control edge from each to those that read it."""
        present = {node.name for node in flat.function.nodes}
        by_name = {node.name: node for node in self.nodes}
        waits: defaultdict[str, list[str]] = defaultdict(list)
        for name, readers in self.readers.items():
            for reader in present.intersection(readers):
                waits[reader].append(name)
        place = {name: at for at, name in enumerate(by_name)}
        nodes: list[Node] = []

        def add_up_to(ends: Sequence[str]) -> None:
            nodes.extend(map(by_name.pop, sorted(dag.needed_by(by_name, ends), key=place.__getitem__)))

        for node in flat.function.nodes:
            if ends := waits.get(node.name):
                add_up_to(ends)
                node = replace(node, control_inputs=(*node.control_inputs, *ends))
            nodes.append(node)
        add_up_to([name for name in by_name if signature is None or name.startswith(f"{signature}:")])
        labels = {name: "/".join([*scope.parts(flat), rest]) for name, (scope, rest) in self.homes.items()}
        return Flat(flat.function.with_nodes(nodes), {**flat.labels, **labels})


def _scopes(name: str) -> list[str]:
    """Return the scopes around a node, innermost first, each with its last slash."""
    return [f"{scope}/" for scope in reversed(text.scopes(name))]


def _remaining_scopes(pairs: Mapping[str, str]) -> dict[str, _Scope]:
    """Map each old scope that still has nodes to the new scope that holds most of them."""
    votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    examples: dict[str, _Scope] = {}
    for old, new in pairs.items():
        for steps, (before, after) in enumerate(zip(_scopes(old), _scopes(new), strict=False), 1):
            votes[before][after] += 1
            examples.setdefault(after, _Scope(new, steps))
    return {scope: examples[counts.most_common(1)[0][0]] for scope, counts in votes.items()}
