"""Find, before anything runs, every op that has no kernel, and what else could never finish."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from graphexec.compiler.origins import origin_of
from graphexec.errors import FailedPreconditionError, UnimplementedError, did_you_mean
from graphexec.framework.registry import has_kernel, registered_ops
from graphexec.graph.attrs import FunctionRef, listed
from graphexec.graph.function import Function
from graphexec.graph.graph import Graph
from graphexec.graph.library import Library
from graphexec.graph.node import Node


def functions_of(node: Node, library: Library) -> Iterator[Function]:
    """Yield each function that a node may run."""
    if node.op in library:
        yield library.instantiate(FunctionRef(node.op, node.attrs))
    elif op := library.signature(node.op):
        for attr in op.function_attrs:
            if attr.name in node.attrs:
                attr.check(value := node.attrs[attr.name])
                yield from map(library.instantiate, listed(value))


def missing_ops(nodes: Iterable[Node], library: Library) -> dict[str, list[str]]:
    """Return the ops without a kernel that these nodes can reach, each with the nodes that use it."""
    missing: dict[str, list[str]] = {}
    pending = list(nodes)
    seen: set[Function] = set()
    plain: set[str] = set()  # the ops that have a kernel, and call nothing
    for node in pending:
        if node.op in plain:
            continue
        if node.op not in library and not has_kernel(node.op):
            missing.setdefault(node.op, []).append(node.name)
        elif node.op not in library and (op := library.signature(node.op)) and not op.function_attrs:
            plain.add(node.op)
        else:
            with node.blamed():
                fresh = [function for function in functions_of(node, library) if function not in seen]
                seen.update(fresh)
                pending += [inner for function in dict.fromkeys(fresh) for inner in function.pruned().nodes]
    return dict(sorted(missing.items()))


def refuse_missing_ops(function: Function, library: Library) -> None:
    if missing := missing_ops(function.nodes, library):
        lines = [_describe(op, users, library) for op, users in missing.items()]
        advice = "Write a kernel with gx.register_kernel, or feed the outputs of these nodes."
        raise UnimplementedError("\n".join(["graphexec has no kernel for:", *lines, advice]))


def refuse_starved_queues(step: Function, graph: Graph) -> None:
    """Refuse to wait on a private queue that the graph only ever takes from, as freezing leaves them."""
    for node in step.nodes:
        if node.op.startswith("QueueDequeue") and node.inputs and node.inputs[0].node in graph:
            queue = graph[node.inputs[0].node]
            users = (graph[name].op for name in graph.dag.successors(queue.name))
            is_private = queue.op.endswith(("Queue", "QueueV2")) and not queue.attrs.get("shared_name")
            if (
                is_private
                and all(op.startswith(("QueueDequeue", "QueueSize")) for op in users)
                and _waits(node, queue, graph)
            ):
                message = f"nothing in the graph fills the queue {queue.name!r}; feed this node's outputs"
                raise FailedPreconditionError(message, node.name, node.op)


def _waits(dequeue: Node, queue: Node, graph: Graph) -> bool:
    """A batch of none needs no wait, and a batch from a queue with no shapes fails for that reason."""
    if len(dequeue.inputs) == 1:
        return True
    count = dequeue.inputs[1].node
    is_known = count in graph and graph[count].op == "Const"
    return bool(queue.attrs.get("shapes")) and is_known and bool(np.any(graph[count].attrs.get("value")))


def _describe(op: str, users: list[str], library: Library) -> str:
    others = f" and {len(users) - 1} more" if len(users) > 1 else ""
    return f"  {op}, used by {users[0]!r}{others}. {why_missing(op, library)}".rstrip()


def why_missing(op: str, library: Library) -> str:
    """Say where an op comes from, and what to do about it, if that is known."""
    if origin := origin_of(op):
        return f"It belongs to {origin.name}; {origin.advice}."
    if library.signature(op) is None:
        return f"It is not one of TensorFlow's own ops.{did_you_mean(op, registered_ops())}"
    return ""
