"""A function whose nodes have been bound to kernels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from graphexec.framework.operation import Operation
from graphexec.graph import dtypes
from graphexec.graph.dtypes import DType
from graphexec.graph.node import Output


@dataclass(frozen=True)
class Program:
    """Operations, each after those that it depends on. `constants` are tensors known already."""

    name: str
    arguments: tuple[Output, ...]
    operations: tuple[Operation, ...]
    results: tuple[Output, ...]
    targets: tuple[str, ...] = ()
    constants: Mapping[Output, Any] = field(default_factory=dict)
    types: Mapping[Output, DType] = field(default_factory=dict)

    def example(self, tensor: Output, value: Any) -> Any:
        """Return a value to trace with. A Python object in a variant might be taken for a tensor."""
        return None if self.types[tensor] == dtypes.VARIANT else value

    def with_operations(self, operations: Iterable[Operation]) -> Program:
        return replace(self, operations=tuple(operations))
