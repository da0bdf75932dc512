"""Which model a result came from, so that it is drawn on that model and on no other."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from graphexec.analysis.variables import Variables, held_by
from graphexec.compose.function import Composed
from graphexec.graph.function import Function
from graphexec.graph.graph import Graph
from graphexec.graph.model import Model
from graphexec.graph.tensors import Array
from graphexec.runtime.planning.executable import Executable

_SAMPLED = 64  # elements of each weight
# Sampling the weights can take as long as a run. A graph never changes, but may be given another model.
_known: WeakKeyDictionary[Graph, tuple[Model, Provenance]] = WeakKeyDictionary()


def checksum(array: Array) -> int:
    """Return a checksum of an array's shape and of evenly spaced elements."""
    sample = array.flat[:: max(1, array.size // _SAMPLED)]
    content = repr(sample.tolist()).encode() if array.dtype == object else sample.tobytes()
    return zlib.crc32(repr(array.shape).encode() + content)


@dataclass(frozen=True)
class Provenance:
    """Enough of a model to know it again, even if it is loaded anew. It keeps no weights alive."""

    ops: Mapping[str, str]  # by node
    weights: Mapping[str, int]  # checksums, by node or by the checkpoint's key
    functions: frozenset[str] = frozenset()
    function_nodes: int = 0
    composed: str = ""  # the name of a composed function
    trace: Callable[[], Function] | None = None  # the graph of its call

    @classmethod
    def of(cls, graph: Graph) -> Provenance:
        model, known = _known.get(graph, (None, None))
        if known is None or model is not graph.model:
            _known[graph] = graph.model, (known := cls._read(graph))
        return known

    @classmethod
    def _read(cls, graph: Graph) -> Provenance:
        weights = {}
        for key, stored in (graph.model.weights.stored if graph.model.weights else {}).items():
            weights[key] = sum(map(checksum, stored.pieces.values()))
        variables = Variables(graph)
        for node in graph:
            is_weight = node.op == "Const" and (held := held_by(node)) and held.parameters
            if is_weight and (value := variables.value(node)) is not None:
                weights[node.name] = checksum(value)
        return cls(
            {node.name: node.op for node in graph},
            weights,
            frozenset(graph.library),
            graph.library.node_count,
        )

    @classmethod
    def of_call(cls, target: Any, executable: Executable) -> Provenance:
        """Describe what is about to run. `executable` is what the target has just resolved the call to."""
        if not isinstance(target, Composed):
            return cls.of(executable.graph) if hasattr(executable, "graph") else cls({}, {})
        latest = target._latest[0]

        def trace() -> Function:
            is_direct = isinstance(latest, tuple) and not target.is_static
            return target.traced(*latest).function.pruned() if is_direct else executable.entry

        return cls({}, {}, composed=target.name, trace=trace)

    def __reduce__(self) -> tuple[Any, ...]:
        return Provenance, tuple(vars(replace(self, trace=None)).values())

    def conflict(self, other: Provenance) -> str | None:
        """Say how two differ, unless one model could be a part of the other."""
        for name in self.ops.keys() & other.ops.keys():
            if self.ops[name] != other.ops[name] and "Placeholder" not in (self.ops[name], other.ops[name]):
                return f"{name!r} is {self.ops[name]} in one and {other.ops[name]} in the other"
        for name in sorted(self.weights.keys() & other.weights.keys()):
            if self.weights[name] != other.weights[name]:
                return "their weights differ"
        if not (self.functions <= other.functions or self.functions >= other.functions):
            return "their functions differ"
        fewer, more = sorted((self.ops, other.ops), key=len)
        strays = [name for name, op in fewer.items() if name not in more and op != "Placeholder"]
        return f"only one has the node {strays[0]!r}" if strays else None
