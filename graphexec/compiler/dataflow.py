"""A forward dataflow analysis of a function and all that it calls.

Each tensor carries a set of labels. This module moves them through calls, branches and loops, port by port.
A subclass says what a label means, and what any other node does with the labels of its inputs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, TypeAlias, TypeVar

from graphexec.compiler.support import functions_of
from graphexec.errors import OpError, ResourceExhaustedError
from graphexec.framework.current import Effect
from graphexec.framework.registry import KernelDef, find_kernel, traits_of
from graphexec.framework.traits import Trait
from graphexec.graph import dag
from graphexec.graph.function import Function
from graphexec.graph.library import Library
from graphexec.graph.node import Node, Output
from graphexec.graph.op_table import find_op
from graphexec.graph.opdef import spans
from graphexec.limits import check_nesting

L = TypeVar("L")
Ports: TypeAlias = tuple[frozenset[L], ...]  # the labels of each argument, input or output

# A function is visited once for each distinct set of arguments, which a small file can make exponential.
_MAX_REVISITS = 1_000_000


class Dataflow(ABC, Generic[L]):
    def __init__(self, library: Library) -> None:
        self.library = library
        self._results: dict[tuple[Function, Ports[L]], Ports[L] | None] = {}  # None while it is being visited
        self._visits_left, self._depth = _MAX_REVISITS + library.node_count, 0

    @abstractmethod
    def transfer(self, node: Node, inputs: Ports[L]) -> frozenset[L]:
        """Return the labels that each of a node's outputs carries."""

    @abstractmethod
    def escape(self, labels: frozenset[L]) -> None:
        """Note labels that choose a branch, end a loop, or go where the analysis cannot follow."""

    def run(self, function: Function, arguments: Ports[L] = ()) -> Ports[L]:
        """Visit every node, dead ones too, and return the labels of the results.

        The nodes must be in running order. A tensor that none of them makes, such as a feed, has no labels.
        """
        names = (node.name for node in function.arguments)
        found: dict[str, frozenset[L] | Ports[L]] = dict(zip(names, arguments, strict=False))

        def labels_of(tensor: Output) -> frozenset[L]:
            labels = found.get(tensor.node, frozenset())
            return labels if isinstance(labels, frozenset) else union(labels[tensor.port : tensor.port + 1])

        for node in function.nodes:
            with node.blamed():
                found[node.name] = self._visit(node, tuple(map(labels_of, node.inputs)))
        return tuple(map(labels_of, function.results))

    def _visit(self, node: Node, inputs: Ports[L]) -> frozenset[L] | Ports[L]:
        if node.op == "IdentityN":
            return inputs
        if Trait.APPLIES in traits_of(node.op) or not (callees := list(functions_of(node, self.library))):
            return self.transfer(node, inputs)
        if node.op in self.library:
            return self._call(callees[0], inputs)
        if not (is_built_in(node) and effect_of(node) is Effect.PURE):
            # Only its kernel knows what the functions are given, and what becomes of their results.
            self.escape(union([*inputs, *(union(self._call(callee, ())) for callee in callees)]))
            return self.transfer(node, inputs)
        passed = self._passed_on(node, inputs)
        if "body" in node.attrs:
            return self._loop(node, passed)
        return _merged([self._call(callee, passed) for callee in callees])

    def _passed_on(self, node: Node, inputs: Ports[L]) -> Ports[L]:
        """Return a control-flow op's list inputs, which go to its functions. Its other inputs escape."""
        op = find_op(node.op)
        assert op is not None
        places = spans(op.inputs, op.with_defaults(node.attrs))
        steering = {places[arg.name].start for arg in op.inputs if not arg.is_list}
        self.escape(union(labels for at, labels in enumerate(inputs) if at in steering))
        return tuple(labels for at, labels in enumerate(inputs) if at not in steering)

    def _loop(self, node: Node, state: Ports[L]) -> Ports[L]:
        """Iterate to a fixed point."""
        body = self.library.instantiate(node.attrs["body"])
        index: Ports[L] = (frozenset(),) * (len(body.arguments) - len(state))  # For passes one first.
        while True:
            if "cond" in node.attrs:
                self.escape(union(self._call(self.library.instantiate(node.attrs["cond"]), state)))
            if (grown := _merged([state, self._call(body, index + state)])) == state:
                return state
            state = grown

    def _call(self, function: Function, arguments: Ports[L]) -> Ports[L]:
        if (key := (function, arguments)) not in self._results:
            self._spend(len(function.nodes) + len(arguments))
            self._results[key] = None
            self._depth += 1
            self._results[key] = self.run(_in_order(function), arguments)
            self._depth -= 1
        if (results := self._results[key]) is None:  # It calls itself.
            self.escape(union(arguments))
            return (union(arguments),) * len(function.results)
        return results

    def _spend(self, visits: int) -> None:
        check_nesting(self._depth)
        self._visits_left -= visits
        if self._visits_left < 0:
            raise ResourceExhaustedError("the functions call each other in too many ways to analyse")


def union(sets: Iterable[frozenset[L]]) -> frozenset[L]:
    return frozenset[L]().union(*sets)


def _merged(alternatives: Sequence[Ports[L]]) -> Ports[L]:
    return tuple(map(union, zip(*alternatives, strict=False)))


def _in_order(function: Function) -> Function:
    if dag.is_ordered(function.arguments + function.nodes):
        return function
    arguments = set(function.arguments)
    return function.with_nodes(node for node in dag.ordered(function.dag) if node not in arguments)


def effect_of(node: Node) -> Effect:
    """Return the effect of a node's kernel, apart from its functions. With no kernel, assume the worst."""
    if (found := _kernel_and_attrs(node)) is None:
        return Effect.WRITES
    kernel, attrs = found
    return kernel.effect(attrs) if callable(kernel.effect) else kernel.effect


def is_built_in(node: Node) -> bool:
    return (found := _kernel_and_attrs(node)) is not None and found[0].trusted


def _kernel_and_attrs(node: Node) -> tuple[KernelDef, dict[str, object]] | None:
    if (op := find_op(node.op)) is None:
        return None
    try:
        return find_kernel(node, attrs := op.checked_attrs(node.attrs)), attrs
    except OpError:
        return None
