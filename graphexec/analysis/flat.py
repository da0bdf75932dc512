"""A model as it runs: calls are replaced by their bodies, without the nodes that only hand values on.

Pictures and diffs work on this form. Unlike the compiler's inlining, it accepts a graph that cannot run,
and it gives each node a label beside its name. The name is the node's path, as in an Observation.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from graphexec.analysis.text import GENERATED_CALL
from graphexec.compiler.passes.inline import callee_of, unused
from graphexec.errors import OpError
from graphexec.graph import dag
from graphexec.graph.function import Function
from graphexec.graph.graph import Graph
from graphexec.graph.library import Library
from graphexec.graph.node import Node, Output
from graphexec.graph.op_groups import CALLS, PLACEHOLDERS
from graphexec.graph.specs import Spec, TensorSpec, tensor_names

OUTPUT = "(output)"  # the op of a node that stands for a model's output
DEEPEST_CALL = 16
MOST_NODES = 200_000  # Functions that each call the next one twice unfold without bound.

_PLUMBING = re.compile(r"(.*/)?(Identity|NoOp)(_\d+)?")
_VALUES = ("Const", "VarHandleOp")
_IDLE = ("ReadVariableOp", "Identity", OUTPUT, *PLACEHOLDERS)


class Flat(NamedTuple):
    """The function's nodes are in running order. `labels` has those that differ from a node's name."""

    function: Function
    labels: Mapping[str, str] = {}


def as_stored(function: Function) -> Flat:
    """Return a function with all its nodes, and its calls left as they are."""
    nodes = function.arguments + function.nodes
    if dag.is_ordered(nodes):
        return Flat(function)
    return Flat(function.with_nodes(n for n in dag.ordered(function.dag) if n not in function.arguments))


def flat_function(function: Function, library: Library) -> Flat:
    flattener = _Flattener(library, function)
    given = {Output(node.name): Output(node.name) for node in function.arguments}
    results, _ = flattener.expand(as_stored(function).function, given, "", "", (function.name,))
    return Flat(
        Function(function.name, function.arguments, tuple(flattener.nodes), results), flattener.labels
    )


def flat_graph(graph: Graph, nodes: Iterable[Node]) -> Flat:
    """Flatten some of a graph's nodes, which are in running order."""
    return flat_function(Function("", (), tuple(nodes), ()), graph.library)


def flat_signature(graph: Graph, name: str) -> Flat:
    """Return what a signature runs, from a placeholder for each input to an OUTPUT node for each output."""
    spec = graph.signatures[name]
    needed = graph.between(tensor_names(spec.inputs), [*tensor_names(spec.outputs), *spec.targets])
    taken, labels = {node.name for node in needed}, dict[str, str]()
    fed: dict[Output, Node] = {}
    for label, part in _parts(spec.inputs):
        if (tensor := Output.parse(part.name)) not in fed:
            attrs = {"dtype": part.dtype, "shape": part.shape}
            fed[tensor] = Node(unused(tensor.node, taken), "Placeholder", attrs=attrs)
            labels[fed[tensor].name] = label
    nodes = list(fed.values())
    for node in (*needed, *output_nodes(graph, name)):
        inputs = tuple([Output(fed[tensor].name) if tensor in fed else tensor for tensor in node.inputs])
        nodes.append(node if inputs == node.inputs else replace(node, inputs=inputs))
    flat = flat_graph(graph, nodes)
    labels |= {node.name: node.name.removeprefix(f"{name}:") for node in nodes if node.op == OUTPUT}
    read = {name for node in flat.function.nodes for name in node.predecessors}
    used = (node for node in flat.function.nodes if node.name in read or node.op not in _VALUES)
    return Flat(flat.function.with_nodes(used), {**flat.labels, **labels})


def output_nodes(graph: Graph, signature: str) -> Iterator[Node]:
    """Yield a node called "signature:key" for each output. No real node has a colon in its name."""
    for label, part in _parts(graph.signatures[signature].outputs):
        attrs = {"dtype": part.dtype, "shape": part.shape}
        yield Node(f"{signature}:{label}", OUTPUT, (Output.parse(part.name),), attrs)


def _parts(specs: Mapping[str, Spec]) -> Iterator[tuple[str, TensorSpec]]:
    for key, spec in sorted(specs.items()):
        for at, part in enumerate(spec.components):
            yield key if isinstance(spec, TensorSpec) else f"{key}[{at}]", part


class _Flattener:
    def __init__(self, library: Library, top: Function) -> None:
        self.library = library
        self.nodes: list[Node] = []
        self.labels: dict[str, str] = {}
        self._taken = {node.name for node in top.arguments + top.nodes}
        self._scopes: Counter[str] = Counter()
        self._budget = MOST_NODES

    def expand(
        self, function: Function, moved: dict[Output, Output], path: str, scope: str, stack: tuple[str, ...]
    ) -> tuple[tuple[Output, ...], list[int]]:
        """Add a function's nodes, given its arguments. Return its results, and the places of its effects."""
        names = {n.name: unused(path + n.name, self._taken) if path else n.name for n in function.nodes}
        read = {tensor.node for node in function.nodes for tensor in node.inputs}
        results, targets = {tensor.node for tensor in function.results}, set(function.targets)
        calls = _calls_by_scope(function, self.library)
        awaited: dict[str, Sequence[str]] = {}  # what a control edge from a node that is gone now means
        effects: list[int] = []

        def source(tensor: Output) -> Output:
            return moved.get(tensor) or Output(names.get(tensor.node, tensor.node), tensor.port)

        for node in function.nodes:
            name, inputs = names[node.name], tuple(map(source, node.inputs))
            waits = (new for old in node.control_inputs for new in awaited.get(old, [names.get(old, old)]))
            controls = tuple(dict.fromkeys(waits))
            if function.name and _is_plumbing(node, node.name in read, node.name in results):
                moved.update({Output(node.name): tensor for tensor in inputs[:1]})
                awaited[node.name] = ()
            elif body := self._body(node, stack):
                given = {Output(arg.name): tensor for arg, tensor in zip(body.arguments, inputs, strict=True)}
                inner = self._scope(scope, node, body, calls)
                returned, ends = self.expand(body, given, f"{name}/", inner, (*stack, body.name))
                moved.update({Output(node.name, port): tensor for port, tensor in enumerate(returned)})
                awaited[node.name] = [self.nodes[at].name for at in ends]
                effects += ends
                for at in ends if controls else ():
                    waiting = self.nodes[at]
                    self.nodes[at] = replace(waiting, control_inputs=waiting.control_inputs + controls)
                if returned and not (function.name or results) and node.name not in read:
                    self.nodes.append(Node(name, OUTPUT, returned))
            else:
                effects += [len(self.nodes)] * (node.name in targets and node.op != "ReadVariableOp")
                if (name, inputs, controls) != (node.name, node.inputs, node.control_inputs):
                    self.labels[name] = scope + node.name
                    node = Node(name, node.op, inputs, node.attrs, controls, node.device)
                self.nodes.append(node)
        return tuple(map(source, function.results)), effects

    def _body(self, node: Node, stack: tuple[str, ...]) -> Function | None:
        """Return the function that a node calls, unless that is missing, damaged or recursive."""
        if not is_a_call(node, self.library) or len(stack) > DEEPEST_CALL or self._budget < 0:
            return None
        with suppress(OpError, KeyError, AttributeError):
            body = self.library.instantiate(callee_of(node, self.library))  # type: ignore[arg-type]
            if body.name not in stack and len(body.arguments) == len(node.inputs):
                self._budget -= 1 + len(body.nodes)
                return body.pruned()
        return None

    def _scope(self, outer: str, call: Node, body: Function, calls: Counter[str]) -> str:
        """Return the prefix of a callee's labels. A call that only wraps its scope adds nothing to it."""
        scope, _, name = call.name.rpartition("/")
        outer += f"{scope}/" * bool(scope)
        if GENERATED_CALL.fullmatch(name):
            if calls[scope] == 1:
                return outer
            name = re.sub(r"^__inference_|_\d+$", "", body.name)
        earlier = self._scopes[outer + name]
        self._scopes[outer + name] += 1
        return f"{outer}{name}_{earlier}/" if earlier else f"{outer}{name}/"


def is_a_call(node: Node, library: Library) -> bool:
    return node.op in CALLS or node.op in library


def _calls_by_scope(function: Function, library: Library) -> Counter[str]:
    """Count the calls in each name scope. Outside every scope, all that computes counts."""
    counts: Counter[str] = Counter()
    for node in function.nodes:
        if is_a_call(node, library) or (node.inputs and "/" not in node.name and node.op not in _IDLE):
            counts[node.name.rpartition("/")[0]] += 1
    return counts


def _is_plumbing(node: Node, is_read: bool, is_result: bool) -> bool:
    """Say whether a function's node does nothing, and was named by TensorFlow and not by a person."""
    if node.op == "ReadVariableOp":
        return not (is_read or is_result)
    if node.op == "Identity":  # A result waits for every effect as a rule, but any other wait is meant.
        is_idle = (is_result and not is_read) or not node.control_inputs
    else:
        is_idle = node.op == "NoOp"
    return is_idle and bool(_PLUMBING.fullmatch(node.name))
