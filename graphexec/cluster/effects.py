"""Whether an entry function may run on a replica at all, and whether it may run twice."""

from __future__ import annotations

from collections.abc import Container, Iterator

from graphexec.compiler.dataflow import effect_of
from graphexec.compiler.passes.python_calls import PYTHON
from graphexec.compiler.support import functions_of
from graphexec.compose.static.trace import CALLS
from graphexec.errors import FailedPreconditionError
from graphexec.framework.current import Effect
from graphexec.framework.registry import KernelDef, find_kernel
from graphexec.framework.traits import Trait
from graphexec.graph.attrs import PythonValue
from graphexec.graph.dtypes import RESOURCE
from graphexec.graph.function import Function
from graphexec.graph.library import Library
from graphexec.graph.node import Node
from graphexec.graph.op_table import find_op
from graphexec.graph.opdef import flat_dtypes


def outside_effect(
    entry: Function, library: Library, sent: Container[KernelDef], harmless: Container[Node] = ()
) -> Node | None:
    """Return a node that may have an effect outside the session, which makes a retry unsafe.

    Raises FailedPreconditionError if the function changes session state, or needs a kernel not `sent`.
    The writes of `harmless` nodes do not count.
    """
    acting = []
    for node in _reached(entry, library):
        with node.blamed():
            if node not in harmless and _acts(node, sent):
                acting.append(node)
    return next(iter(acting), None)


def _reached(entry: Function, library: Library) -> Iterator[Node]:
    """Yield each node that an entry function can run, in its callees and in the models that it calls."""
    pending, seen = [(entry, library)], {entry}
    for function, library in pending:
        for node in function.pruned().nodes:
            if isinstance(call := node.attrs.get(CALLS), PythonValue):
                callees = [call.value]
            else:
                callees = [(callee, library) for callee in functions_of(node, library)]
                if node.op not in library:
                    yield node
            pending += [pair for pair in callees if pair[0] not in seen]
            seen.update(callee for callee, _ in callees)


def _acts(node: Node, sent: Container[KernelDef]) -> bool:
    if isinstance(node.attrs.get(PYTHON), PythonValue):
        return node.op == "PyCall"
    op = find_op(node.op)
    assert op is not None
    kernel = find_kernel(node, attrs := op.checked_attrs(node.attrs))
    if kernel.is_users and kernel not in sent:
        raise FailedPreconditionError(
            f"the replicas lack the kernel {kernel}: it must be registered before they start, and must pickle"
        )
    if effect_of(node) is not Effect.WRITES:
        return False
    if kernel.is_users:
        if RESOURCE in flat_dtypes(op.inputs, attrs) or any(arg.is_ref for arg in op.inputs):
            raise _drift("If its kernel only reads, register it with effect=gx.Effect.READS.")
        return True
    if Trait.FILE in kernel.traits:
        return True
    # With no seed, one replica's draws are as good as another's. With one, all would draw the same.
    is_unseeded = "seed2" in attrs and not (attrs["seed"] or attrs["seed2"])
    if is_unseeded or Trait.STEP_LOCAL in kernel.traits:
        return False
    raise _drift("Run this step in a gx.Session.")


def _drift(advice: str) -> FailedPreconditionError:
    return FailedPreconditionError(f"it changes state, so the replicas would drift apart. {advice}")
