"""A node, and the name of one of its outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphexec.errors import OpError
from graphexec.graph import attrs as attr_values
from graphexec.graph import proto
from graphexec.graph.attrs import Attrs
from graphexec.graph.displayed import Displayed
from graphexec.graph.op_table import find_op


class Output(NamedTuple):
    """A tensor in a graph, written "node:port"."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, name: str) -> Output:
        node, colon, port = name.rpartition(":")
        return cls(node, int(port)) if colon and port.isdecimal() and len(port) < 10 else cls(name)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


@dataclass(frozen=True, slots=True, eq=False)
class Node(Displayed):
    """One use of an op. `attrs` holds those that the graph states; `attr` knows the defaults too."""

    name: str
    op: str
    inputs: tuple[Output, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    control_inputs: tuple[str, ...] = ()
    device: str = ""
    source: proto.Message = None  # the NodeDef that it was read from, so that saving loses nothing

    def __repr__(self) -> str:
        inputs = [*map(str, self.inputs), *("^" + name for name in self.control_inputs)]
        return f"<Node {self.name!r} = {self.op}({', '.join(inputs)})>"

    def attr(self, name: str) -> Any:
        """Return an attr, or the op's default for it."""
        if name not in self.attrs and (op := find_op(self.op)):
            return op.with_defaults(self.attrs)[name]
        return self.attrs[name]

    @property
    def predecessors(self) -> tuple[str, ...]:
        """The names of the nodes that it waits for, by data or by a control edge."""
        return (*[tensor.node for tensor in self.inputs], *self.control_inputs)

    def blamed(self) -> AbstractContextManager[None]:
        """Name this node in any OpError raised inside the block."""
        return _Blamed(self)

    def blame(self, error: OpError) -> None:
        if error.node is None:
            error.node, error.op = self.name, self.op
        else:
            error.callers.append(f"{self.op} {self.name!r}")

    @classmethod
    def from_proto(cls, message: proto.Message, parse: Callable[[str], Output] = Output.parse) -> Node:
        """Read a NodeDef."""
        inputs, control_inputs = split_inputs(message)
        tensors = tuple(map(parse, inputs))
        return cls(message.name, message.op, tensors, Attrs(message), control_inputs, message.device, message)

    def to_proto(self) -> proto.Message:
        """Return it as a new NodeDef."""
        message = proto.NodeDef()
        if self.source is not None:
            message.CopyFrom(self.source)
        message.name, message.op, message.device = self.name, self.op, self.device
        as_read = Node.from_proto(message)
        if (as_read.inputs, as_read.control_inputs) != (self.inputs, self.control_inputs):
            message.input[:] = [*map(str, self.inputs), *("^" + name for name in self.control_inputs)]
        if self.source is None or not isinstance(self.attrs, Attrs):
            with self.blamed():
                self._encode_attrs(message)
        return message

    def _encode_attrs(self, message: proto.Message) -> None:
        op = find_op(self.op)
        types = {"_output_shapes": "list(shape)"} | {
            attr.name: attr.type for attr in (op.attrs if op else ())
        }
        message.ClearField("attr")
        for name, value in self.attrs.items():
            message.attr[name].CopyFrom(attr_values.encode(value, types.get(name)))


class _Blamed(NamedTuple):
    """Planning enters one for each node, and a generator would take four times as long."""

    node: Node

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OpError):
            self.node.blame(error)


def split_inputs(message: proto.Message) -> tuple[list[str], tuple[str, ...]]:
    """Return a NodeDef's data inputs, and the names of its control inputs."""
    names = message.input[:]
    if "^" not in "".join(names):
        return names, ()
    return [name for name in names if name[:1] != "^"], tuple([name[1:] for name in names if name[:1] == "^"])
