"""Cut out of a graph the function that leads from some feeds to some fetches."""

from __future__ import annotations

from collections.abc import Sequence

from graphexec.compiler.passes.inline import callee_of, inline_calls
from graphexec.compiler.tf1.nesting import rewired, without_controls
from graphexec.errors import InvalidArgumentError
from graphexec.graph.function import Function, argument
from graphexec.graph.graph import Graph
from graphexec.graph.node import Node, Output
from graphexec.graph.op_groups import PLACEHOLDERS
from graphexec.graph.specs import TensorSpec
from graphexec.limits import MAX_NESTING


def expose(graph: Graph, names: Sequence[str]) -> Graph:
    """Inline the calls that these node names lead into, as "call/inner" leads into "call"."""
    for _ in range(MAX_NESTING):
        hidden = [name for name in names if name not in graph]
        scopes = {name[:at] for name in hidden for at, letter in enumerate(name) if letter == "/"}
        if not (
            calls := {name for name in scopes if name in graph and callee_of(graph[name], graph.library)}
        ):
            break
        whole = Function("", (), graph.order, ())
        if (opened := inline_calls(whole, graph.library, only=calls)) is whole:
            break
        graph = graph.with_nodes(opened.nodes)
    return graph


def cut(
    graph: Graph, feeds: Sequence[TensorSpec], fetches: Sequence[Output], targets: Sequence[str]
) -> Function:
    """Return the entry function. Refuses a tensor fed twice, and lists every missing feed."""
    arguments: dict[Output, Node] = {}
    for spec in feeds:
        if (tensor := Output.parse(spec.name)) in arguments:
            raise InvalidArgumentError(f"{spec.name!r} is fed twice")
        # No node of a real graph has a colon in its name, so this one cannot clash.
        arguments[tensor] = argument(spec.name, spec.dtype)
    fed = {tensor: Output(node.name) for tensor, node in arguments.items()}
    # Feeding a placeholder also satisfies whatever waits for it.
    settled = {tensor.node for tensor in fed if graph[tensor.node].op in PLACEHOLDERS}
    readers = {reader for tensor in fed for reader in graph.dag.successors(tensor.node)}

    def reading_feeds(node: Node) -> Node:
        return without_controls(rewired(node, fed), settled.intersection(node.control_inputs))

    results = tuple(fed.get(tensor, tensor) for tensor in fetches)
    wanted = tuple(graph[name].name for name in targets if name not in settled)
    needed = graph.needed_by([*(tensor.node for tensor in fetches if tensor not in fed), *wanted], fed)
    nodes = tuple([reading_feeds(node) if node.name in readers else node for node in needed])
    entry = Function("", tuple(arguments.values()), nodes, results, wanted).pruned()
    _refuse_missing_feeds(graph, entry)
    return entry


def _refuse_missing_feeds(graph: Graph, entry: Function) -> None:
    # A placeholder with a control input may sit in a branch that is not taken.
    unfed = [node for node in entry.nodes if node.op in PLACEHOLDERS and not node.predecessors]
    if unfed:
        listing = ", ".join(f"{node.name!r} ({graph.spec(node)})" for node in unfed)
        raise InvalidArgumentError(f"the step needs a feed for {listing}", unfed[0].name, unfed[0].op)
