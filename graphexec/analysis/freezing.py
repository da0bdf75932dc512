"""Rewrite nodes so that they use a session's variables and tables as constants.

A variable's value travels the edges that its handle did, into branches and loops too, so no port moves and
no weight is stored twice. A table's handle becomes a zero, and each lookup a binary search of constants.
Only WordPiece keeps a table, which the graph itself fills from constants.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphexec.analysis.frozen_tables import INDEX, lookup
from graphexec.analysis.parts import without_hints
from graphexec.compiler.dataflow import effect_of
from graphexec.compiler.passes.inline import as_call, unused
from graphexec.compiler.tf1.nesting import role
from graphexec.compiler.tf1.refs import ref_inputs
from graphexec.compiler.unused_seeds import ResourceKey, is_assignment, resource_key
from graphexec.errors import FailedPreconditionError, UnimplementedError
from graphexec.framework.current import Effect
from graphexec.framework.handles import ANONYMOUS_NAME, ResourceHandle
from graphexec.framework.registry import traits_of
from graphexec.framework.traits import Trait
from graphexec.graph import dtypes, proto
from graphexec.graph.attrs import FunctionRef
from graphexec.graph.dtypes import DType
from graphexec.graph.function import Function, argument
from graphexec.graph.node import Node, Output
from graphexec.graph.op_groups import CALLS, REF_VARIABLES, VARIABLES
from graphexec.graph.op_table import find_op
from graphexec.graph.tensors import Array
from graphexec.kernels.control.switches import COPIES
from graphexec.kernels.state.hash_tables import Table
from graphexec.kernels.state.tables import TABLES
from graphexec.runtime.session import Session


@dataclass(frozen=True, eq=False)
class _State:
    """A variable or a table. `value` is what stands for its handle."""

    name: str
    value: Array
    dtype: DType
    table: Table | None = None
    is_ref: bool = False
    is_unused_seed: bool = False


States: TypeAlias = tuple[_State | None, ...]


class Freezer:
    """Writes to `unused_seeds` are dropped, and any other write to a variable or a table is refused."""

    def __init__(self, session: Session, unused_seeds: Container[ResourceKey]) -> None:
        self.session, self.library, self._unused_seeds = session, session.graph.library, unused_seeds
        self.definitions: list[proto.Message] = []
        self._names = set(self.library)
        self._frozen: dict[tuple[Function, States], tuple[FunctionRef, States]] = {}

    def freeze(self, function: Function) -> Function:
        return _Body(self, function, ()).rewritten()

    def call(self, reference: FunctionRef, given: States) -> tuple[FunctionRef, States]:
        """Return the function for arguments that are these states, and the states that it returns."""
        function = self.library.instantiate(reference)
        if (key := (function, given)) not in self._frozen:
            name = unused(f"{function.name}_frozen", self._names)
            self._frozen[key] = FunctionRef(name), (None,) * len(function.results)  # It may call itself.
            body = _Body(self, function.pruned(), given)
            self.definitions.append(replace(body.rewritten(), name=name).pruned().to_proto())
            self._frozen[key] = FunctionRef(name), tuple(map(body.states.get, function.results))
        return self._frozen[key]

    def evaluate(self, nodes: Sequence[Node]) -> Any:
        """Return the last node's output, in the session."""
        return self._run(nodes, [nodes[-1].name])[0]

    def _run(self, nodes: Sequence[Node], fetches: Sequence[str]) -> Any:
        graph = self.session.graph.with_nodes(nodes)
        return self.session.engine.uncached(graph, (), fetches, ()).run_sync([])

    def states_in(self, function: Function) -> dict[Output, _State]:
        """Return the variables and tables that a function's own nodes name."""
        named = [
            node
            for node in function.nodes
            if node.op in VARIABLES + TABLES and node.attr("shared_name") != ANONYMOUS_NAME
        ]
        states = self._variables([node for node in named if node.op in VARIABLES])
        states += [self._table_state(node, function) for node in named if node.op in TABLES]
        return {Output(state.name): state for state in states}

    def _variables(self, variables: Sequence[Node]) -> list[_State]:
        """Read them all in one step."""
        nodes, ends = [], []
        for node in variables:
            if dtypes.is_opaque(dtype := node.attr("dtype")):
                raise UnimplementedError(
                    f"a constant cannot hold a {dtypes.name_of(dtype)}", node.name, node.op
                )
            nodes.append(replace(node, control_inputs=()))
            if node.op == "VarHandleOp":
                nodes.append(
                    Node(f"{node.name}:read", "ReadVariableOp", (Output(node.name),), {"dtype": dtype})
                )
            ends.append(nodes[-1].name)
        return [
            _State(
                node.name,
                np.asarray(value),
                node.attr("dtype"),
                is_ref=node.op in REF_VARIABLES,
                is_unused_seed=resource_key(node) in self._unused_seeds,
            )
            for node, value in zip(variables, self._run(nodes, ends) if ends else (), strict=True)
        ]

    def _table_state(self, node: Node, function: Function) -> _State:
        nodes = [replace(node, control_inputs=())]
        if node.inputs:
            nodes = list(replace(function, results=(Output(node.name),), targets=()).pruned().nodes)
        with node.blamed():
            return _State(node.name, np.zeros((), INDEX), INDEX, self._table(self.evaluate(nodes)))

    def _table(self, handle: Any) -> Table:
        is_new = isinstance(handle, ResourceHandle)
        container, name = (handle.container, handle.name) if is_new else map(bytes.decode, handle)
        table: Table = self.session.resources.container(container).lookup(Table, name)
        return table


class _Body:
    """Rewrites the nodes of one function."""

    def __init__(self, freezer: Freezer, function: Function, given: States) -> None:
        self.freezer, self.function = freezer, function
        pairs = zip(function.arguments, given, strict=True)
        self.states = {Output(node.name): state for node, state in pairs if state}
        self.states |= freezer.states_in(function)
        self.taken = {node.name for node in function.arguments + function.nodes}
        self.nodes: list[Node] = []
        self.roots = {node.name for node in function.arguments}  # These are in no TF1 loop or branch.

    def rewritten(self) -> Function:
        now_pure = set()
        for node in self.function.nodes:
            with node.blamed():
                new = self._rewrite(without_hints(as_call(node, self.freezer.library)))
            self.nodes.append(new)
            if new.op != node.op and new.op not in CALLS:
                now_pure.add(node.name)
        arguments = tuple(
            argument(node.name, state.dtype) if (state := self.states.get(Output(node.name))) else node
            for node in self.function.arguments
        )
        targets = tuple(name for name in self.function.targets if name not in now_pure)
        return replace(self.function, arguments=arguments, nodes=tuple(self.nodes), targets=targets)

    def _rewrite(self, node: Node) -> Node:
        given = tuple(map(self.states.get, node.inputs))
        if node.op in VARIABLES + TABLES and (state := self.states.get(Output(node.name))):
            return Node(node.name, "Const", (), _constant(state.value, state.dtype), node.control_inputs)
        is_control_flow = traits_of(node.op) & (Trait.CHOOSES | Trait.LOOPS)
        if node.op in CALLS or (is_control_flow and effect_of(node) is Effect.PURE):  # PyMap is not pure.
            return self._caller(node, tuple(each if each and not each.is_ref else None for each in given))
        if not any(given):
            return node
        if given[0] and (new := self._user(node, given[0])):
            return new
        if node.op == "WordpieceTokenizeWithOffsets" and given[1] and given[1].table is not None:
            return self._with_own_table(node, given[1].table)
        if node.op == "IdentityN":
            self._note(node, tuple(each if each and not each.is_ref else None for each in given))
            return _with(node, T=_retyped(node.attrs["T"], given))
        for at, each in enumerate(given):
            if each and (not each.is_ref or at in ref_inputs(node)):
                raise FailedPreconditionError(
                    f"it changes {each.name!r} or needs its handle, so that cannot be frozen"
                )
        return node

    def _note(self, node: Node, outputs: States) -> None:
        self.states |= {Output(node.name, port): state for port, state in enumerate(outputs) if state}

    def _caller(self, node: Node, inputs: States) -> Node:
        op = find_op(node.op)
        assert op is not None
        labels = [attr.name for attr in op.function_attrs]
        given = inputs[sum(not arg.is_list for arg in op.inputs) :]  # The inputs before its list steer it.
        arguments = (None, *given) if node.op == "For" else given
        attrs: dict[str, Any] = {}
        returned: list[States] = []
        for label in labels:
            references = node.attrs[label] if label == "branches" else [node.attrs[label]]
            functions, results = zip(
                *(self.freezer.call(each, arguments) for each in references), strict=True
            )
            attrs[label] = functions if label == "branches" else functions[0]
            returned += results * (label != "cond")
        is_loop = "body" in labels
        if any(each != (given if is_loop else returned[0]) for each in returned):
            raise UnimplementedError("which variable or table it returns depends on the run")
        self._note(node, outputs := returned[0])
        for name, states in ({"T": given} if is_loop else {"Tin": given, "Tout": outputs}).items():
            attrs[name] = _retyped(node.attrs[name], states)
        if recorded := node.attrs.get("output_shapes"):
            pairs = zip(recorded, outputs, strict=True)
            attrs["output_shapes"] = tuple(state.value.shape if state else shape for shape, state in pairs)
        return _with(node, **attrs)

    def _user(self, node: Node, state: _State) -> Node | None:
        """Rewrite a node whose first input is a handle, if it passes that on, reads, or may be dropped."""
        if role(node) in COPIES or role(node) == "Exit":
            if not state.is_ref or node.op.startswith("Ref"):
                self._note(node, (state, state) if role(node) == "Switch" else (state,))
            return replace(_with(node, T=state.dtype), op=role(node))
        if state.table is not None:
            return self._table_user(node, state.table)
        if state.is_unused_seed and is_assignment(node, self.freezer.library):
            return Node(node.name, "NoOp", control_inputs=node.control_inputs)
        match node.op:
            case "ReadVariableOp":
                return replace(node, op="Identity", attrs={"T": state.dtype})
            case "VariableShape":
                return replace(_with(node, T=state.dtype), op="Shape")
            case "VarIsInitializedOp" | "IsVariableInitialized":
                return self._becomes(node, np.True_)
            case "DisableCopyOnRead":
                return Node(node.name, "NoOp", control_inputs=node.control_inputs)
            case "ResourceGatherNd":
                return replace(
                    node, op="GatherNd", attrs={"Tparams": state.dtype, "Tindices": node.attr("Tindices")}
                )
            case "ResourceGather":
                axis = self._const(node, np.int32(dims := node.attr("batch_dims")))
                attrs = {"Tparams": state.dtype, "Tindices": node.attr("Tindices"), "Taxis": INDEX}
                return replace(
                    node, op="GatherV2", inputs=(*node.inputs, axis), attrs=attrs | {"batch_dims": dims}
                )
        return None

    def _table_user(self, node: Node, table: Table) -> Node | None:
        match node.op.removesuffix("V2"):
            case "LookupTableSize":
                return self._becomes(node, np.int64(table.size()))
            case "LookupTableExport":
                parts = tuple(self._const(node, part) for part in table.export_values())
                types = table.key_dtype, table.value_dtype
                return replace(node, op="IdentityN", inputs=parts, attrs={"T": types})
            case "LookupTableFind":
                return lookup(node, table, partial(self._add, node), self.freezer.evaluate)
        return None

    def _with_own_table(self, node: Node, table: Table) -> Node:
        """WordPiece has no form without a table, so it gets one that the first run fills."""
        table.export_values()  # It refuses a table that was never filled.
        keys, values = Table.export_values(table)
        types = {"key_dtype": table.key_dtype, "value_dtype": table.value_dtype}
        after = tuple({node.inputs[0].node} - self.roots)
        self.nodes.append(Node(unused(f"{node.name}/table", self.taken), "HashTableV2", (), types, after))
        handle = Output(self.nodes[-1].name)
        fill = self._add(node, "LookupTableImportV2", handle, keys, values, Tin=keys.dtype, Tout=values.dtype)
        return replace(
            node, inputs=(node.inputs[0], handle), control_inputs=(*node.control_inputs, fill.node)
        )

    def _add(self, user: Node, op: str, *inputs: Any, **attrs: Any) -> Output:
        tensors = tuple(each if isinstance(each, Output) else self._const(user, each) for each in inputs)
        self.nodes.append(Node(unused(f"{user.name}/{op}", self.taken), op, tensors, attrs))
        return Output(self.nodes[-1].name)

    def _becomes(self, node: Node, value: Any) -> Node:
        return replace(node, op="Identity", inputs=(self._const(node, value),), attrs={"T": value.dtype})

    def _const(self, user: Node, value: Any) -> Output:
        """Add a constant. Waiting for its user's handle puts it in the same TF1 loop."""
        after = tuple({user.inputs[0].node} - self.roots)
        attrs = _constant(np.asarray(value), value.dtype)
        self.nodes.append(
            Node(unused(f"{user.name}/Const_{len(self.nodes)}", self.taken), "Const", (), attrs, after)
        )
        return Output(self.nodes[-1].name)


def _constant(value: Array, dtype: DType) -> dict[str, Any]:
    return {"value": value, "dtype": dtype}


def _with(node: Node, **attrs: Any) -> Node:
    return replace(node, attrs={**node.attrs, **attrs})


def _retyped(types: Sequence[DType], states: States) -> tuple[DType, ...]:
    return tuple(state.dtype if state else dtype for dtype, state in zip(types, states, strict=True))
