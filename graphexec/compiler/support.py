"""Find, before anything runs, every op that has no kernel."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

from graphexec.errors import OpError, UnimplementedError, did_you_mean
from graphexec.framework.registry import has_kernel, registered_ops
from graphexec.graph.attrs import FunctionRef, listed
from graphexec.graph.dag import needed_by
from graphexec.graph.dtypes import is_opaque
from graphexec.graph.function import Function
from graphexec.graph.library import Library
from graphexec.graph.node import Node, Output
from graphexec.kernels.unsupported import origin_of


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
        feeds = ", ".join(repr(str(each)) for each in _feeds_that_avoid(missing, function, library))
        advice = f"Write a kernel with gx.register_kernel{f', or feed {feeds:.300} by name' * bool(feeds)}."
        raise UnimplementedError("\n".join(["graphexec has no kernel for:", *lines, advice]))


def _feeds_that_avoid(ops: Container[str], function: Function, library: Library) -> list[Output]:
    """Return the tensors whose feeding would leave no node of these ops to run, or none if that cannot be."""
    nodes = {node.name: node for node in function.nodes}
    feedable = {each for node in function.nodes if node.op in ops for each in _feedable(node, library)}
    results = [tensor.node for tensor in function.results if tensor not in feedable]
    kept = [nodes[name] for name in needed_by(nodes, [*results, *function.targets], feedable)]
    feeds = sorted(feedable & {*function.results, *(tensor for node in kept for tensor in node.inputs)})
    sources = (nodes[name] for name in needed_by(nodes, (tensor.node for tensor in feeds)))
    may_be_in_a_loop = any(node.op in ("Enter", "RefEnter") for node in sources)
    return [] if may_be_in_a_loop or missing_ops(kept, library) else feeds


def _feedable(node: Node, library: Library) -> list[Output]:
    """An unknown op's outputs have no dtype, and a user has no handle or variant to give."""
    with suppress(OpError):
        types = op.output_dtypes(node.attrs) if (op := library.signature(node.op)) else ()
        return [Output(node.name, port) for port, dtype in enumerate(types) if not is_opaque(dtype)]
    return []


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
