"""A whole graph: its nodes and its function library."""

from __future__ import annotations

import copy
import os
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from graphexec.errors import NotFoundError, UnimplementedError, did_you_mean
from graphexec.graph import dag, files, proto
from graphexec.graph.dag import Dag
from graphexec.graph.displayed import Displayed
from graphexec.graph.dtypes import DType
from graphexec.graph.function import Function
from graphexec.graph.library import Library
from graphexec.graph.model import Model
from graphexec.graph.node import Node, Output
from graphexec.graph.op_groups import PLACEHOLDERS
from graphexec.graph.opdef import checked_attr
from graphexec.graph.specs import SignatureSpec, TensorSpec
from graphexec.system.polling import polled

# Up to this GraphDef version, a placeholder's shape could not tell a scalar from "unknown".
_LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21


class NodeNotFoundError(NotFoundError, KeyError):
    """The graph has no node of that name."""


class Graph(Displayed):
    """An immutable dataflow graph. `graph["name"]` is a Node, and iterating gives every Node.

    `header` is a GraphDef that holds all but the nodes: the library, versions and unknown fields.
    `model` is what was loaded with it, such as weights and assets.
    """

    def __init__(self, nodes: Iterable[Node] = (), header: proto.Message = None) -> None:
        self._header = proto.GraphDef(versions={"producer": 1000}) if header is None else header
        self._join(tuple(nodes))
        self.library = Library(self._header.library.function)
        self.producer: int = self._header.versions.producer
        self.model = Model()

    def _join(self, nodes: tuple[Node, ...]) -> None:
        self._dag = dag.build(nodes) if nodes else None  # An empty graph need not wait for networkx to load.
        self.order = nodes if dag.is_ordered(nodes) else tuple(dag.ordered(self.dag))
        self._nodes = {node.name: node for node in nodes}

    @property
    def dag(self) -> Dag:
        """The nodes, as a networkx DAG."""
        return dag.build(()) if self._dag is None else self._dag

    def __getitem__(self, name: str) -> Node:
        if name not in self:
            raise NodeNotFoundError(f"the graph has no node called {name!r}.{did_you_mean(name, self.dag)}")
        return self._nodes[name]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._nodes

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def __len__(self) -> int:
        return len(self._nodes)

    def __repr__(self) -> str:
        return f"<Graph: {len(self)} nodes, {len(self.library)} functions>"

    def __copy__(self) -> Graph:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.to_bytes(),), {"model": self.model}

    def __setstate__(self, state: dict[str, Model]) -> None:
        defaulted = {str(Output(node.name)) for node in self if node.op == "PlaceholderWithDefault"}
        signatures = {name: each.upgraded(defaulted) for name, each in state["model"].signatures.items()}
        self.model = replace(state["model"], signatures=signatures)

    @property
    def signatures(self) -> Mapping[str, SignatureSpec]:
        """What each signature takes and gives. `Session.signatures` can be called."""
        return self.model.signatures

    @property
    def inputs(self) -> list[TensorSpec]:
        """The placeholders. One whose `has_default` is true need not be fed."""
        return [self.spec(node) for node in self if node.op in PLACEHOLDERS]

    @property
    def outputs(self) -> list[TensorSpec]:
        """The likely outputs: the first tensor of each node that computes something nobody reads."""
        read = {name for name, _ in self.dag.graph["back_edges"]}
        ends = (self[name] for name, readers in self.dag.out_degree if not readers and name not in read)
        depths = self._loop_depths()
        fetchable = (node for node in ends if node.inputs and not depths[node.name])
        return [self.spec(node) for node in fetchable if self.output_dtypes(node)]

    def _loop_depths(self) -> dict[str, int]:
        """Return how many TF1 loops each node's outputs are inside."""
        depths: dict[str, int] = {}
        for node in self.order:
            outer = max((depths[name] for name in self.dag.predecessors(node.name)), default=0)
            depths[node.name] = outer + {"Enter": 1, "Exit": -1}.get(node.op.removeprefix("Ref"), 0)
        return depths

    def output_dtypes(self, node: Node) -> tuple[DType, ...]:
        """Return the dtype of each of a node's outputs, or none if its op is unknown."""
        op = self.library.signature(node.op)
        with node.blamed():
            return op.output_dtypes(node.attrs) if op else ()

    def result_dtypes(self, function: Function) -> tuple[DType, ...]:
        nodes = {node.name: node for node in function.arguments + function.nodes}
        return tuple(self.spec(nodes[tensor.node], tensor.port).dtype for tensor in function.results)

    def spec(self, node: Node, port: int = 0) -> TensorSpec:
        """Describe one output. Only a placeholder's shape is trusted: `_output_shapes` may be stale."""
        types = self.output_dtypes(node)
        if self.library.signature(node.op) is None:
            raise UnimplementedError("the op is unknown; declare it with gx.register_op", node.name, node.op)
        if port >= len(types):
            advice = "" if types else ", so run it as a target"
            raise NotFoundError(f"there is no output {port}: it has {len(types)}{advice}", node.name, node.op)
        shape = None
        if node.op in PLACEHOLDERS and "shape" in node.attrs:
            with node.blamed():
                shape = checked_attr(node.attrs, "shape", "shape")
        if (
            shape == ()
            and node.op == "Placeholder"
            and self.producer <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS
        ):
            shape = None
        return TensorSpec(
            str(Output(node.name, port)), types[port], shape, node.op == "PlaceholderWithDefault"
        )

    def between(self, feeds: Iterable[str], ends: Iterable[str]) -> list[Node]:
        """Return, in running order, the nodes that these tensors or targets need when those are fed."""
        fed = set(map(Output.parse, feeds))
        return self.needed_by((tensor.node for tensor in map(Output.parse, ends) if tensor not in fed), fed)

    def needed_by(self, names: Iterable[str], fed: Container[Output] = ()) -> list[Node]:
        """Return, in running order, the nodes of these names and all that they need, up to fed tensors."""
        needed = dag.needed_by(self._nodes, names, fed)
        return [node for node in self.order if node.name in needed]

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        """Return a graph that has other nodes, and all else as this one has."""
        graph = copy.copy(self)
        graph._join(tuple(nodes))
        return graph

    @classmethod
    def from_proto(cls, message: proto.Message) -> Graph:
        """Read a GraphDef, which the graph then owns."""
        parse = cache(Output.parse)  # All the readers of a tensor share its name.
        nodes = [Node.from_proto(node, parse) for node in polled(message.node)]
        message.ClearField("node")  # The nodes live on, detached, with no copy made.
        return cls(nodes, message)

    def to_proto(self) -> proto.Message:
        """Return it as a new GraphDef."""
        message = proto.GraphDef()
        message.CopyFrom(self._header)
        message.node.extend(node.to_proto() for node in self)
        return message

    def to_bytes(self) -> bytes:
        """Return it as a serialised GraphDef."""
        return bytes(self.to_proto().SerializeToString(deterministic=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a GraphDef, as text if the name ends in .pbtxt. A failure leaves an earlier file whole.

        A GraphDef holds no variables' values; `Session.save` writes those.
        """
        as_text = os.fspath(path).endswith(".pbtxt")
        files.write_atomically(
            os.path.realpath(path), [files.to_text(self.to_proto()) if as_text else self.to_bytes()]
        )


def _unpickle(content: bytes) -> Graph:
    return Graph.from_proto(proto.GraphDef.FromString(content))
