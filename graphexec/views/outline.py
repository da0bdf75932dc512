"""A model as a tree that folds: scopes hold nodes, and a loop or a branch holds the functions that it runs.

A function's part of the tree is made when it is first needed, so recursion and sheer size cost nothing
until someone looks.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from graphexec.analysis import Summary, summarize
from graphexec.analysis.flat import DEEPEST_CALL, MOST_NODES, Flat, as_stored, flat_function
from graphexec.analysis.matching import stem
from graphexec.analysis.parts import functions_by_attr
from graphexec.analysis.removed import Removed
from graphexec.analysis.variables import Variables
from graphexec.errors import OpError
from graphexec.framework.registry import traits_of
from graphexec.framework.traits import Trait
from graphexec.graph.function import Function
from graphexec.graph.graph import Graph
from graphexec.views.grouping import grouped
from graphexec.views.items import Item, Leaf
from graphexec.views.tucking import tuck
from graphexec.views.words import common_start

_CALL_ATTR = re.compile("/f(?=/)")


class Body(Item):
    """The nodes of the model, or of a function at one place where it is called. They come in order.

    `arguments` counts from the end, since they are the caller's last inputs. Those in `fixed` do not change
    from turn to turn.
    """

    def __init__(
        self,
        outline: Outline,
        label: str,
        flat: Flat,
        caller: Leaf | None = None,
        fixed: Collection[int] = (),
    ) -> None:
        self.prefix = f"{caller.name}/{label}/" if caller else ""
        super().__init__(outline, label, self.prefix.rstrip("/") or label, caller)
        self.caller, self.function = caller, flat.function
        self.depth: int = caller.body.depth + 1 if caller else 0
        self.path: str = f"{caller.path}/" + f"{label}/" * (label != "f") if caller else ""
        arguments = self.function.arguments
        self.arguments = {node.name: at for at, node in enumerate(arguments, -len(arguments))}
        self.fixed = {name for name, at in self.arguments.items() if at in fixed}
        self.results = {tensor.node for tensor in self.function.results}
        self.upkeep = () if caller else outline.upkeep
        labels = _labels(flat, caller)
        self.nodes = {
            node.name: Leaf(self, node, labels[node.name]) for node in arguments + self.function.nodes
        }
        self.read = {name for leaf in self.nodes.values() for name in leaf.node.predecessors}
        tuck(self)
        self.adopt(grouped(self))

    def inputs(self, leaf: Leaf) -> list[Leaf]:
        return [self.nodes[tensor.node] for tensor in leaf.node.inputs if tensor.node in self.nodes]

    def sources(self, leaf: Leaf) -> list[Leaf]:
        """Return what a node reads, and what it only waits for."""
        return [self.nodes[name] for name in leaf.node.predecessors if name in self.nodes]

    @cached_property
    def readers(self) -> Mapping[str, list[tuple[Leaf, int]]]:
        """The nodes that read each node, each with the input's place, counted from the end."""
        readers = defaultdict(list)
        for leaf in self.nodes.values():
            for at, tensor in enumerate(leaf.node.inputs, -len(leaf.node.inputs)):
                readers[tensor.node].append((leaf, at))
        return dict(readers)


def path_of(name: str, calls: Container[str]) -> str:
    """Return the `Leaf.path` of a run's node. A run has "f/" after each of `calls` that was not inlined."""
    return _CALL_ATTR.sub(lambda found: "" if name[: found.start()] in calls else found[0], name)


def _labels(flat: Flat, caller: Leaf | None) -> dict[str, str]:
    """TensorFlow starts the names in a loop or a branch with that one's own, which need not be repeated."""
    labels = {node.name: flat.labels.get(node.name, node.name) for node in flat.function.nodes}
    shared = common_start(labels.values()).split("/")[:-1]
    own = stem(caller.node.name.rpartition("/")[2]) if caller else None
    depth = max((at for at, part in enumerate(shared, 1) if stem(part) == own), default=0)
    labels = {name: label.split("/", depth)[depth] for name, label in labels.items()}
    return labels | {node.name: node.name for node in flat.function.arguments}


@dataclass(eq=False)
class Outline:
    """The tree for one view of a graph.

    is_raw: the nodes are as the file has them, and calls are not seen through.
    upkeep: the nodes that no signature needs.
    removed: the nodes that an earlier version had, by function.
    """

    graph: Graph
    flat: Flat
    variables: Variables
    signature: str | None = None
    is_raw: bool = False
    upkeep: Collection[str] = ()
    removed: Mapping[str, Removed] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.items: list[Item] = []
        self._summaries: dict[Leaf, Summary | None] = {}
        label = self.signature or self.flat.function.name or "graph"
        self.root = Body(self, label, self._with_removed(self.flat, self.signature))

    def bodies(self) -> Iterator[Body]:
        """Yield the root, and every function beneath it, shallowest first."""
        pending = deque([self.root])
        while pending:
            yield (body := pending.popleft())
            pending.extend(inner for leaf in body.nodes.values() for inner in leaf.children)

    def nodes(self) -> Iterator[Leaf]:
        """Yield every node, those that are tucked and those in functions too."""
        return (leaf for body in self.bodies() for leaf in body.nodes.values())

    def functions_of(self, leaf: Leaf) -> Sequence[Body]:
        if leaf.body.depth >= DEEPEST_CALL or len(self.items) > MOST_NODES or leaf.is_removed:
            return ()
        with suppress(OpError):  # A node whose function is missing is still worth seeing.
            functions = functions_by_attr(leaf.node, self.graph.library)
            flats = {role: self._prepared(function) for role, function in functions.items()}
            return [Body(self, role, flat, leaf, _fixed(leaf, flats)) for role, flat in flats.items()]
        return ()

    def summary(self, leaf: Leaf) -> Summary | None:
        """Describe what a constant or a variable holds."""
        if leaf not in self._summaries:
            value = self.variables.value(leaf.node) if leaf.held and not leaf.is_removed else None
            self._summaries[leaf] = None if value is None else summarize(value)
        return self._summaries[leaf]

    def _prepared(self, function: Function) -> Flat:
        if self.is_raw:
            return as_stored(function)
        return self._with_removed(flat_function(function, self.graph.library))

    def _with_removed(self, flat: Flat, signature: str | None = None) -> Flat:
        removed = self.removed.get(flat.function.name)
        return removed.added_to(flat, signature) if removed and removed.nodes else flat


def _fixed(caller: Leaf, functions: Mapping[str, Flat]) -> Collection[int]:
    """Return the places, from the end, of the arguments that are the same on every turn."""
    if "f" in functions or Trait.CHOOSES in traits_of(caller.node.op):
        return range(-len(caller.node.inputs), 0)
    if "body" not in functions:
        return ()
    body = functions["body"].function
    pairs = zip(reversed(body.arguments), reversed(body.results), strict=False)
    return {-at for at, (argument, result) in enumerate(pairs, 1) if result.node == argument.name}
