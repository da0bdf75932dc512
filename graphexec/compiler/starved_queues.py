"""Refuse, before anything runs, a step that would wait for ever on a queue."""

from __future__ import annotations

import numpy as np

from graphexec.errors import FailedPreconditionError
from graphexec.graph.function import Function
from graphexec.graph.graph import Graph
from graphexec.graph.node import Node


def refuse_starved_queues(step: Function, graph: Graph) -> None:
    """Refuse to wait on a private queue that the graph only ever takes from, as freezing leaves them."""
    dequeues = [node for node in step.nodes if node.op.startswith("QueueDequeue") and node.inputs]
    sources = {node.inputs[0].node for node in dequeues}
    starved = {name for name in sources if name in graph and _is_starved(graph[name], graph)}
    for node in dequeues:
        if (name := node.inputs[0].node) in starved and _waits(node, graph[name], graph):
            message = f"nothing in the graph fills the queue {name!r}; feed this node's outputs"
            raise FailedPreconditionError(message, node.name, node.op)


def _is_starved(queue: Node, graph: Graph) -> bool:
    if not queue.op.endswith(("Queue", "QueueV2")) or queue.attrs.get("shared_name"):
        return False
    users = (graph[name].op for name in graph.dag.successors(queue.name))
    return all(op.startswith(("QueueDequeue", "QueueSize")) for op in users)


def _waits(dequeue: Node, queue: Node, graph: Graph) -> bool:
    """A batch of none needs no wait, and a batch from a queue with no shapes fails for that reason."""
    if len(dequeue.inputs) == 1:
        return True
    count = dequeue.inputs[1].node
    is_known = count in graph and graph[count].op == "Const"
    return bool(queue.attrs.get("shapes")) and is_known and bool(np.any(graph[count].attrs.get("value")))
