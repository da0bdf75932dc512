"""Match two models function by function, and list what differs in their nodes and their weights."""

from __future__ import annotations

import reprlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphexec.analysis import text
from graphexec.analysis.changes import Change, Kind, Place, Version
from graphexec.analysis.divergence import difference
from graphexec.analysis.flat import OUTPUT, Flat, flat_function, is_a_call, output_nodes
from graphexec.analysis.matching import Matching, Side, natural, stem
from graphexec.analysis.parts import (
    functions_by_attr,
    reachable_functions,
)
from graphexec.analysis.provenance import Provenance
from graphexec.analysis.removed import SUFFIX, Removed
from graphexec.analysis.variables import VALUE_SUFFIX, Variables
from graphexec.graph import dtypes
from graphexec.graph.function import ARGUMENT, Function
from graphexec.graph.graph import Graph
from graphexec.graph.library import Library
from graphexec.graph.node import Node, Output
from graphexec.graph.op_groups import CALLS, VARIABLES
from graphexec.graph.weights import Weights

_MOST_FUNCTIONS = 3
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


@dataclass
class _Scope:
    """How two graphs or functions match, and how those that they call do, by the prefix of their nodes."""

    matching: Matching
    inner: dict[str, tuple[str, _Scope]]

    def translate(self, name: str) -> str | None:
        """Return the second model's path for one of the first."""
        if name in self.matching.pairs:
            return self.matching.pairs[name]
        for end in (at + 1 for at, char in enumerate(name) if char == "/"):
            if name[:end] in self.inner:
                prefix, scope = self.inner[name[:end]]
                if (rest := scope.translate(name[end:])) is not None:
                    return prefix + rest
        return None


class Comparer:
    def __init__(self, a: Graph, b: Graph) -> None:
        self.graphs, self.variables = (a, b), (Variables(a), Variables(b))
        self.versions = tuple(Version(Provenance.of(graph), defaultdict(list), {}, {}) for graph in (a, b))
        self.changes: dict[tuple[Kind, str, str], Change] = {}
        self._scopes: dict[tuple[Function, Function], _Scope] = {}

    def note(self, change: Change, olds: Iterable[Place] = (), news: Iterable[Place] = ()) -> None:
        """Record a change and its places in each model. One that two signatures share is listed once."""
        change = self.changes.setdefault((change.kind, text.label(change.name), change.detail), change)
        for version, places in zip(self.versions, (olds, news), strict=True):
            for place in places:
                version.changes[place].append(change)

    def compare(
        self,
        old: Flat,
        new: Flat,
        known: Sequence[tuple[str, str]],
        prefix: str,
        key: tuple[Function, Function] | None = None,
    ) -> _Scope:
        a, b = (
            Side(flat, graph.library, variables, {} if key else _entries(graph))
            for flat, graph, variables in zip((old, new), self.graphs, self.variables, strict=True)
        )
        matching = Matching(a, b, [(x, y) for x, y in known if x in a.nodes and y in b.nodes])
        scope = _Scope(matching, {})
        if key:
            self._scopes[key] = scope
        was_in, is_in = old.function.name, new.function.name
        self.versions[1].removed[is_in] = Removed.of(matching)
        for name, lone in _unmatched(a, matching.pairs):
            change = Change("removed", prefix + name, a.op(name))
            self.note(change, [(was_in, name)], [(is_in, name + SUFFIX)])
            self.versions[0].scopes[change] = prefix + lone
        for name, lone in _unmatched(b, matching.inverse):
            self.note(change := Change("added", prefix + name, b.op(name)), [], [(is_in, name)])
            self.versions[1].scopes[change] = prefix + lone
        for name, node in b.nodes.items():
            if (before := matching.inverse.get(name)) is None:
                continue
            for kind, where, detail in _node_changes(matching, a.nodes[before], node):
                self.note(Change(kind, prefix + where, detail), [(was_in, before)], [(is_in, name)])
            callees = _callees(node, b.library)
            for label, function in _callees(a.nodes[before], a.library).items():
                if label in callees:
                    inner = self._functions(function, callees[label], f"{prefix}{name}/{label}")
                    scope.inner[f"{before}/{label}"] = f"{name}/{label}", inner
        return scope

    def _functions(self, old: Function, new: Function, prefix: str) -> _Scope:
        if (old, new) in self._scopes:
            return self._scopes[old, new]
        known = [(x.name, y.name) for x, y in zip(old.arguments, new.arguments, strict=False)]
        if len(old.arguments) != len(new.arguments):
            known = []
        a, b = (
            flat_function(each, graph.library) for each, graph in zip((old, new), self.graphs, strict=True)
        )
        scope = self.compare(a, b, known, prefix, (old, new))
        olds, news = a.function.results, b.function.results
        if _translated(olds, scope.matching.pairs) != news:
            change = Change("inputs", prefix.rstrip("/"), f"it returns {_listing(olds)} -> {_listing(news)}")
            self.note(change, [(old.name, "")], [(new.name, "")])
        return scope

    def compare_weights(self, matching: Matching) -> None:
        olds, news = (graph.model.weights or Weights() for graph in self.graphs)
        was, now = _holders(matching.a), _holders(matching.b)
        partners = _partners(matching, was, olds, news)
        for old in (key for key in olds if key != _OBJECT_GRAPH):
            before = [("", node.name) for node in was.get(old, ())]
            if (new := partners.get(old)) is None:
                name, after = _weight_name(old, was, matching.a), [("", each + SUFFIX) for _, each in before]
                self.note(Change("removed", name, f"the weight {olds.stored[old]}"), before, after)
            elif detail := difference(olds[old], news[new]):
                after = [("", node.name) for node in now.get(new, ())]
                self.note(Change("weight", _weight_name(new, now, matching.b), detail), before, after)
        for new in sorted(news.keys() - {_OBJECT_GRAPH, *partners.values()}, key=natural):
            change = Change("added", _weight_name(new, now, matching.b), f"the weight {news.stored[new]}")
            self.note(change, [], [("", node.name) for node in now.get(new, ())])

    def compare_uncalled(self) -> None:
        """Compare the functions that no node calls, such as a SavedModel's tf.functions.

        Keras saves many traces of every layer. Once the signatures' nodes are known to differ, only the
        number of these functions that differ is worth a line.
        """
        served, self.changes = self.changes, {}
        groups: defaultdict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for at, graph in enumerate(self.graphs):
            for name in sorted(_uncalled(graph), key=natural):
                groups[stem(name)][at].append(name)
        for olds, news in groups.values():
            for old, new in zip(olds, news, strict=False):
                self._functions(self.graphs[0].library[old], self.graphs[1].library[new], f"{new}/")
            for name in olds[len(news) :]:
                self.note(Change("removed", name, "a function"))
            for name in news[len(olds) :]:
                self.note(Change("added", name, "a function"))
        names = {change.name.partition("/")[0] for change in self.changes.values()}
        if len(names) > _MOST_FUNCTIONS and any(change.kind != "weight" for change in served.values()):
            self.changes = {}
            self.note(Change("op", "(saved functions)", f"{len(names):,} more differ"))
        self.changes = served | self.changes


def _unmatched(side: Side, matched: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each node that the other model lacks, with the outermost scope of which that is true.

    A weight is listed once, and not also as its variable and its reads.
    """
    lone = [node for name, node in side.nodes.items() if name not in matched]
    shared = {scope for name in matched for scope in text.scopes(name)} if lone else set()
    for node in lone:
        if node.op not in ("ReadVariableOp", OUTPUT) and not _is_stored(side, node):
            scopes = (scope for scope in text.scopes(node.name) if scope not in shared)
            yield node.name, next((scope for scope in scopes if text.label(f"{scope}/")), node.name)


def _is_stored(side: Side, node: Node) -> bool:
    return node.op in VARIABLES and side.variables.key(node) is not None


def _holders(side: Side) -> dict[str, list[Node]]:
    """Return the variables that each key of the checkpoint fills. A partitioned one has several."""
    holders = defaultdict(list)
    for node in side.nodes.values():
        if node.op in VARIABLES and (key := side.variables.key(node)):
            holders[key].append(node)
    return dict(holders)


def _partners(
    matching: Matching, holders: Mapping[str, list[Node]], olds: Weights, news: Weights
) -> dict[str, str]:
    """Pair the keys of two checkpoints: by their variables, or where they have none, by being the same."""
    partners = {}
    for old, (node, *_) in holders.items():
        if (name := matching.pairs.get(node.name)) and (
            new := matching.b.variables.key(matching.b.nodes[name])
        ):
            partners[old] = new
    free = news.keys() - partners.values()
    is_numbered = any(key.endswith(VALUE_SUFFIX) for key in holders)  # "variables/5" may be another's now.
    same = (
        key for key in olds if key in free and key not in partners and not (is_numbered and key in holders)
    )
    return {old: new for old, new in partners.items() if new in news} | {key: key for key in same}


def _weight_name(key: str, holders: Mapping[str, list[Node]], side: Side) -> str:
    """A TF2 key is a path through Python objects, such as "variables/5", so the variable's name is better."""
    is_named = key.endswith(VALUE_SUFFIX) and key in holders
    return side.variables.label(holders[key][0]) if is_named else key.removesuffix(VALUE_SUFFIX)


def _uncalled(graph: Graph) -> set[str]:
    library = graph.library
    concrete = {name for name in library if (op := library.signature(name)) and not op.attrs}
    nodes = [*graph, *(node for name in concrete for node in library[name].nodes)]
    return concrete - reachable_functions(nodes, library)


def _callees(node: Node, library: Library) -> dict[str, Function]:
    """Return a node's functions, by what comes between its name and their nodes' names."""
    is_inlined = is_a_call(node, library) or node.op == "XlaCallModule"
    return {
        "" if is_inlined else f"{label}/": each for label, each in functions_by_attr(node, library).items()
    }


def _node_changes(matching: Matching, old: Node, new: Node) -> Iterator[tuple[Kind, str, str]]:
    """Yield the kind, name and detail of each change."""
    a, b, pairs, name = matching.a, matching.b, matching.pairs, new.name
    if a.op(old.name) != b.op(name):
        yield "op", name, f"{old.op} -> {new.op}"
    elif new.op not in (ARGUMENT, OUTPUT) and (renaming := _renaming(old.name, name)):
        yield "renamed", *renaming
    if _translated(old.inputs, pairs) != new.inputs:
        yield "inputs", name, f"{_listing(old.inputs)} -> {_listing(new.inputs)}"
    if set(map(pairs.get, old.control_inputs)) != set(new.control_inputs):
        yield "inputs", name, f"it waits for {_listing(old.control_inputs)} -> {_listing(new.control_inputs)}"
    if new.op == OUTPUT or (_is_stored(a, old) and _is_stored(b, new)):
        return  # The signatures and the weights are compared apart.
    olds, news = a.essences[old.name], b.essences[name]
    for attr in sorted(olds.keys() | news.keys() if old.op == new.op else olds.keys() & news.keys()):
        if olds.get(attr) != news.get(attr):
            x, y = a.attrs[old.name].get(attr), b.attrs[name].get(attr)
            if new.op == "Const" and attr == "value":
                yield "weight", name, difference(x, y) or "a zero's sign or a NaN's bits differ"
            else:
                yield "attr", name, f"{attr}: {_shown(x)} -> {_shown(y)}"


def _renaming(old: str, new: str) -> tuple[str, str] | None:
    """Return the scope or node that was renamed, and what it was called, if any was."""
    if stem(text.label(old)) == stem(text.label(new)):
        return None
    olds, news = text.label(old).split("/"), new.split("/")
    while min(len(olds), len(news)) > 1 and stem(olds[-1]) == stem(news[-1]):
        del olds[-1], news[-1]
    return "/".join(news), f"it was {'/'.join(olds)!r}"


def _translated(tensors: Iterable[Output], pairs: Mapping[str, str]) -> tuple[Any, ...]:
    return tuple((pairs.get(tensor.node), tensor.port) for tensor in tensors)


def _listing(items: Iterable[object]) -> str:
    return f"({', '.join(text.short(str(item).removesuffix(':0')) for item in items)})"


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join([*map(_shown, value[:8]), *['...'] * (len(value) > 8)])}]"
    return dtypes.name_of(value) if isinstance(value, np.dtype) else reprlib.repr(value)


def _entries(graph: Graph) -> dict[str, str]:
    """Return the signature that each call in the main graph serves."""
    ends = (
        (name, end.inputs[0].node) for name in sorted(graph.signatures) for end in output_nodes(graph, name)
    )
    return {node: name for name, node in ends if node in graph and graph[node].op in CALLS}
