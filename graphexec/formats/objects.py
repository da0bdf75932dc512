"""The tf.functions that a TF2 SavedModel holds, which are all that one without signatures offers.

Each trace takes its arguments, then the objects that it captured. Those are matched here with tensors
of the main graph, so that functions, signatures and checkpoints all see the same state.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from graphexec.errors import DataLossError, UnimplementedError
from graphexec.formats.saver import string_constant
from graphexec.formats.structures import decode, describe
from graphexec.graph import dtypes, proto
from graphexec.graph.attrs import FunctionRef
from graphexec.graph.graph import Graph
from graphexec.graph.library import CALLS
from graphexec.graph.node import Node, Output
from graphexec.graph.opdef import checked_attr

_OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_RESTORERS = ("AssignVariableOp", "LookupTableImportV2")


@dataclass(frozen=True)
class Parameters:
    """How a Python function names its arguments."""

    names: tuple[str, ...]
    defaults: dict[str, Any]

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str | int, Any]:
        """Return the arguments by name, or by position where they have none: keywords last, and sorted."""
        by_position = {self.names[at] if at < len(self.names) else at: value for at, value in enumerate(args)}
        return by_position | dict(sorted(kwargs.items()))


@dataclass(frozen=True)
class Trace:
    """One function of the library, made for arguments that fit these nests of specs and values."""

    name: str
    arguments: dict[str | int, Any]
    results: Any
    captures: tuple[int, ...]

    def __str__(self) -> str:
        arguments = (
            f"{name}=" * isinstance(name, str) + describe(nest) for name, nest in self.arguments.items()
        )
        return f"({', '.join(arguments)}) -> {describe(self.results)}"


class SavedObjects:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._message = proto.SavedObjectGraph.FromString(graph.model.objects)
        self._objects = dict(enumerate(self._message.nodes))

    def functions(self) -> dict[str, int]:
        """Return each traced function by its shortest path from the root, such as "encoder.__call__"."""
        found: dict[str, int] = {}
        queue, seen = [("", 0)], {0}
        for path, number in queue:
            for name, child in self._children(number).items():
                if self._trace_names(child):
                    found[path + name] = child
                elif child not in seen and name not in ("signatures", "keras_api"):
                    seen.add(child)
                    queue.append((f"{path}{name}.", child))
        return {path: number for path, number in found.items() if _is_public(path.rpartition(".")[2])}

    def _children(self, number: int) -> dict[str, int]:
        children = self._objects[number].children if number in self._objects else ()
        return {child.local_name: child.node_id for child in children if child.node_id in self._objects}

    def _trace_names(self, number: int) -> list[str]:
        saved = self._objects[number]
        names = [*saved.function.concrete_functions, saved.bare_concrete_function.concrete_function_name]
        return [name for name in names if name in self._message.concrete_functions]

    def parameters(self, number: int) -> Parameters:
        saved = self._objects[number]
        message = (
            saved.function if saved.HasField("function") else saved.bare_concrete_function
        ).function_spec
        spec: dict[str, Any] = getattr(decode(message.fullargspec), "_asdict", dict)()
        if (names := spec.get("args")) is None:
            return Parameters(tuple(saved.bare_concrete_function.argument_keywords), {})
        match names, spec.get("defaults") or (), spec.get("kwonlydefaults") or {}:
            case [*_], [*values], dict(keywords) if all(isinstance(name, str) for name in names):
                defaults = dict(zip(reversed(names), reversed(values), strict=False))
                return Parameters(tuple(names[message.is_method :]), defaults | keywords)
        raise _damaged_function()

    def traces(self, number: int) -> Iterator[Trace]:
        parameters = self.parameters(number)
        for name in self._trace_names(number):
            message = self._message.concrete_functions[name]
            match decode(message.canonicalized_input_signature):
                case [[*args], dict(kwargs)]:
                    results = decode(message.output_signature)
                    yield Trace(name, parameters.bind(args, kwargs), results, tuple(message.bound_inputs))
                case other if other is not None:
                    raise _damaged_function()

    def captured(self, number: int, added: list[Node]) -> Output:
        """Return the tensor that stands for an object. A node that must be made for it goes into `added`."""
        saved = self._objects.get(number, proto.SavedObject())
        if saved.HasField("constant"):
            return Output(saved.constant.operation)
        if saved.HasField("asset") and 0 <= saved.asset.asset_file_def_index < len(self.graph.model.assets):
            return self._asset(saved.asset.asset_file_def_index, added)
        if number in self._restored:
            return self._restored[number]
        creator = self._children(number).get("_create_resource")
        for name in self._trace_names(creator) if creator else ():  # It makes a handle by a shared name.
            attrs = {"f": FunctionRef(name), "Tin": (), "Tout": (dtypes.RESOURCE,)}
            added.append(Node(f"_captured/{len(added)}", "StatefulPartitionedCall", attrs=attrs))
            return Output(added[-1].name)
        raise UnimplementedError(
            "the function captures an object that graphexec cannot find; call a signature"
        )

    def _asset(self, index: int, added: list[Node]) -> Output:
        added.append(
            string_constant(f"_captured/{len(added)}", os.fsencode(self.graph.model.assets[index].path))
        )
        return Output(added[-1].name)

    @cached_property
    def _restored(self) -> dict[int, Output]:
        """The handle of each object that has state: the one into which its checkpoint entry is restored."""
        weights = self.graph.model.weights
        if weights is None or _OBJECT_GRAPH_KEY not in weights:
            return {}
        try:
            saved = proto.TrackableObjectGraph.FromString(weights[_OBJECT_GRAPH_KEY].item())
        except (DecodeError, TypeError, ValueError):
            raise DataLossError(f"the list of objects in {weights.origin} is damaged") from None
        handles = {_owner(key): handle for key, handle in _restore_targets(self.graph)}
        keys = (
            (number, each.checkpoint_key)
            for number, node in enumerate(saved.nodes)
            for each in node.attributes
        )
        return {number: handles[_owner(key)] for number, key in keys if _owner(key) in handles}


def _damaged_function() -> DataLossError:
    return DataLossError("the model's description of the function's arguments is damaged; call a signature")


def _is_public(name: str) -> bool:
    return name == "__call__" or not name.startswith("_")


def _owner(key: str) -> str:
    return key.partition("/.ATTRIBUTES/")[0]


def _restore_targets(graph: Graph) -> Iterator[tuple[str, Output]]:
    """Yield each checkpoint key that the model's saver reads, with the handle that its value goes to."""
    saver = graph.model.saver
    if saver is None or (call := graph[Output.parse(saver.restore).node]).op not in CALLS:
        return
    body = graph.library.instantiate(checked_attr(call.attrs, "f", "func"))
    given = {Output(node.name): tensor for node, tensor in zip(body.arguments, call.inputs, strict=False)}
    nodes = {node.name: node for node in body.pruned().nodes}
    for node in nodes.values():
        restores = node.op in _RESTORERS and len(node.inputs) > 1 and node.inputs[0] in given
        if restores and (key := _key_of(node.inputs[1], nodes)) is not None:
            yield key, given[node.inputs[0]]


def _key_of(value: Output, nodes: dict[str, Node]) -> str | None:
    """Return the checkpoint key that a tensor is restored from, if a constant names it."""
    while (source := nodes.get(value.node)) and source.op == "Identity" and source.inputs:
        value = source.inputs[0]
    if not source or source.op != "RestoreV2" or len(source.inputs) < 2:
        return None
    names = nodes.get(source.inputs[1].node)
    keys = np.ravel(names.attrs.get("value", ()) if names else ())
    key = keys[value.port] if value.port < len(keys) else None
    return key.decode(errors="replace") if isinstance(key, bytes) else None
