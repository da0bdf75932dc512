"""A graph's function library, and how a FunctionDef becomes a Function."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from graphexec.errors import InvalidArgumentError, NotFoundError, ResourceExhaustedError, did_you_mean
from graphexec.graph import proto, tensors
from graphexec.graph.attrs import Attrs, FunctionRef
from graphexec.graph.displayed import Displayed
from graphexec.graph.function import Function, argument
from graphexec.graph.implementations import cpu_twins
from graphexec.graph.node import Node, Output, split_inputs
from graphexec.graph.op_table import find_op
from graphexec.graph.opdef import OpDef, spans

T = TypeVar("T")

# A function that hands itself ever larger attrs would otherwise be instantiated without end.
MAX_INSTANCES, _MAX_ATTR_TEXT = 256, 1 << 16


class Library(Mapping[str, Function], Displayed):
    """Functions by name. Each is read from its FunctionDef when first asked for."""

    def __init__(self, definitions: Iterable[proto.Message] = ()) -> None:
        self._definitions = {definition.signature.name: definition for definition in definitions}
        self._signatures: dict[str, OpDef] = {}
        self._instances: dict[str, dict[str, Function]] = {}
        # What XlaCallModule nodes were translated into, by the id of their attrs, which are kept beside it.
        self.translations: dict[int, tuple[object, Function]] = {}

    def __getitem__(self, name: str) -> Function:
        if name not in self:
            raise KeyError(name)
        return self._instance(FunctionRef(name))

    def __contains__(self, name: object) -> bool:
        return name in self._definitions

    def __iter__(self) -> Iterator[str]:
        return iter(self._definitions)

    def __len__(self) -> int:
        return len(self._definitions)

    def __repr__(self) -> str:
        return f"<Library: {', '.join(map(repr, self)) or 'no functions':.400}>"

    @cached_property
    def node_count(self) -> int:
        return sum(len(definition.node_def) for definition in self._definitions.values())

    @cached_property
    def twins(self) -> dict[str, str]:
        """The function that runs when another is called, where the library has a version for the CPU."""
        return cpu_twins(self._definitions.values())

    def ops(self) -> list[str]:
        """Return the op of every node in every function."""
        return [node.op for definition in self._definitions.values() for node in definition.node_def]

    def signature(self, op: str) -> OpDef | None:
        """Return the signature of a node's op, which may be the name of a function here."""
        if op not in self._definitions:
            return find_op(op)
        if op not in self._signatures:
            self._signatures[op] = OpDef.from_proto(self._definitions[op].signature)
        return self._signatures[op]

    def instantiate(self, reference: FunctionRef | Function) -> Function:
        """Return the function that runs for a func attr, with the caller's attrs put in."""
        if isinstance(reference, Function):
            return reference
        twin = self.twins.get(reference.name)
        return self._instance(reference if twin is None else FunctionRef(twin, reference.attrs))

    def _instance(self, reference: FunctionRef) -> Function:
        signature = self.signature(reference.name)
        if signature is None or reference.name not in self:
            hint = did_you_mean(reference.name, self)
            raise NotFoundError(f"the library has no function called {reference.name!r}.{hint}")
        bindings = signature.checked_attrs(reference.attrs)
        instances, key = self._instances.setdefault(reference.name, {}), _spelled(bindings)
        if key not in instances:
            if len(instances) >= MAX_INSTANCES or len(key) > _MAX_ATTR_TEXT:
                raise ResourceExhaustedError(
                    f"{reference.name!r} has more than {MAX_INSTANCES} sets of attrs, or a vast one"
                )
            reader = _BodyReader(self, self._definitions[reference.name], signature, bindings)
            instances.setdefault(key, reader.function())
        return instances[key]


def reachable_definitions(
    definitions: Iterable[proto.Message], names: Iterable[str]
) -> dict[str, proto.Message]:
    """Return the FunctionDefs of these names, and all that their nodes name in turn."""
    unseen = {definition.signature.name: definition for definition in definitions}
    pending, found = list(names), {}
    for name in pending:
        if name in unseen:
            found[name] = unseen.pop(name)
            for node in found[name].node_def:
                references = (each for value in node.attr.values() for each in (value.func, *value.list.func))
                pending += [node.op, *(reference.name for reference in references)]
    return found


def _spelled(value: Any) -> str:
    """Write attrs so that no two sets read alike. An array's repr would round and abridge it."""
    match value:
        case Mapping():
            return f"{{{', '.join(f'{name!r}: {_spelled(value[name])}' for name in value)}}}"
        case tuple():
            return f"({', '.join(map(_spelled, value))})"
        case FunctionRef():
            return f"{value.name!r}{_spelled(value.attrs)}"
        case np.ndarray():
            return f"<{hashlib.blake2b(tensors.to_proto(value).SerializeToString()).hexdigest()}>"
    return repr(value)


class _BodyReader:
    """Turns a body's "argument" and "node:output_name:index" inputs into plain Outputs."""

    def __init__(
        self, library: Library, definition: proto.Message, signature: OpDef, bindings: dict[str, Any]
    ):
        self.definition, self.signature = definition, signature
        self.messages = {message.name: message for message in definition.node_def}
        self.attrs = {name: Attrs(message, bindings) for name, message in self.messages.items()}
        self.ops = {name: library.signature(message.op) for name, message in self.messages.items()}
        self.ports: dict[str, dict[str, range]] = {}
        self.arguments = {
            arg.name: [
                argument(self._unused(f"{arg.name}_{index}" if arg.is_list else arg.name), dtype)
                for index, dtype in enumerate(arg.dtypes(bindings))
            ]
            for arg in signature.inputs
        }

    def _unused(self, name: str) -> str:
        while name in self.messages:
            name += "_"
        return name

    def function(self) -> Function:
        nodes = tuple(map(self._node, self.definition.node_def))
        returned = dict(self.definition.ret)
        if unset := [arg.name for arg in self.signature.outputs if arg.name not in returned]:
            raise InvalidArgumentError(f"{self.signature.name!r} has no tensor for its result {unset[0]!r}")
        results = [tensor for arg in self.signature.outputs for tensor in self._tensors(returned[arg.name])]
        # Bodies older than control outputs rely on every stateful node running.
        stateful = (node.name for node in nodes if (op := self.ops[node.name]) and op.stateful)
        targets = dict.fromkeys([*stateful, *sorted(self.definition.control_ret.values())])
        if missing := targets.keys() - self.messages.keys():
            raise InvalidArgumentError(
                f"{self.signature.name!r} has no node for its control output {min(missing)!r}"
            )
        arguments = tuple(node for group in self.arguments.values() for node in group)
        return Function(self.signature.name, arguments, nodes, tuple(results), tuple(targets))

    def _node(self, message: proto.Message) -> Node:
        names, controls = split_inputs(message)
        inputs = tuple([tensor for name in names for tensor in self._tensors(name)])
        controls = tuple([name for name in controls if name in self.messages or name not in self.arguments])
        return Node(message.name, message.op, inputs, self.attrs[message.name], controls, message.device)

    def _tensors(self, name: str) -> Sequence[Output]:
        match name.split(":"):
            case [source, *index] if source in self.arguments and (not index or index[0].isdecimal()):
                return [Output(node.name) for node in self._chosen(self.arguments[source], index, name)]
            case [source, output, *index] if source in self.messages:
                if (op := self.ops[source]) is None:
                    return [Output(source)]  # An unknown op: the body can be inspected, but will not run.
                ports = self._ports(source, op).get(output, ())
                return [Output(source, port) for port in self._chosen(ports, index, name)]
        raise self._no_tensor(name)

    def _chosen(self, group: Sequence[T], index: list[str], name: str) -> Sequence[T]:
        """A name that ends in no index means a whole list."""
        if not index:
            return group
        if index[0].isdecimal() and len(index[0]) < 10 and int(index[0]) < len(group):
            return [group[int(index[0])]]
        raise self._no_tensor(name)

    def _no_tensor(self, name: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"in the function {self.signature.name!r}, {name!r} names no tensor")

    def _ports(self, name: str, op: OpDef) -> dict[str, range]:
        if op.fixed_ports is not None:
            return op.fixed_ports
        if name not in self.ports:
            with Node(name, op.name).blamed():
                self.ports[name] = spans(op.outputs, op.with_defaults(self.attrs[name]))
        return self.ports[name]
