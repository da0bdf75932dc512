"""A function under construction, and the three forms that a tensor has while a module is translated."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphexec.formats.stablehlo.ir import Sizes
from graphexec.graph.dtypes import DType
from graphexec.graph.function import Function, argument
from graphexec.graph.names import UniqueNames
from graphexec.graph.node import Node, Output
from graphexec.graph.op_table import find_op

INDEX = np.dtype(np.int64)
FEW_ELEMENTS = 16


class Constant(NamedTuple):
    """It becomes a Const node in each function that uses it."""

    array: np.ndarray[tuple[int, ...], DType]

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def shape(self) -> Sizes:
        return self.array.shape


class Computed(NamedTuple):
    """A node's output. A step inside a rule has no `shape` unless the rule gives it one."""

    scope: Scope
    output: Output
    dtype: DType
    shape: Sizes = ()


class Broadcast(NamedTuple):
    """A deferred broadcast. An elementwise op takes `compact` instead, and broadcasts it as NumPy does."""

    compact: Tensor  # a Constant or a Computed
    shape: Sizes
    sizes: Tensor  # the shape, as a vector

    @property
    def dtype(self) -> DType:
        return self.compact.dtype


Tensor: TypeAlias = Constant | Computed | Broadcast


def as_tensor(value: Any) -> Tensor:
    """Python's numbers and sequences are sizes or axes."""
    if isinstance(value, Tensor):
        return value
    return Constant(np.asarray(value, None if isinstance(value, np.ndarray | np.generic) else INDEX))


def shaped(x: Tensor, shape: Iterable[int | None]) -> Tensor:
    return x._replace(shape=tuple(shape)) if isinstance(x, Computed) else x


class Scope:
    """A tensor of an enclosing scope that is used here is `captured`, and becomes one more argument."""

    def __init__(self, names: UniqueNames) -> None:
        self.names = names
        self.captured: dict[Output, Computed] = {}
        self.effects: list[str] = []  # the nodes that must run, each after the last
        self._arguments: list[Node] = []
        self._nodes: list[Node] = []
        self._made: dict[Hashable, tuple[Output, Tensor]] = {}  # Keeping the tensor keeps its id valid.

    def argument(self, dtype: DType, shape: Sizes) -> Computed:
        self._arguments.append(argument(self.names.new("arg"), dtype))
        return Computed(self, Output(self._arguments[-1].name), dtype, shape)

    def add(
        self, name: str, op: str, inputs: Sequence[Any], attrs: dict[str, Any], has_effect: bool = False
    ) -> list[Tensor]:
        """Add a node, with the type and count attrs that its inputs imply. A list input is a list."""
        signature = find_op(op)
        assert signature is not None
        flat: list[Tensor] = []
        for arg, given in zip(signature.inputs, inputs, strict=True):
            flat += (tensors := list(map(as_tensor, given if arg.is_list else [given])))
            if arg.count_attr:
                attrs[arg.count_attr] = len(tensors)
            if arg.is_type_list:
                attrs.setdefault(arg.type, tuple([x.dtype for x in tensors]))
            elif any(attr.name == arg.type for attr in signature.attrs):
                attrs.setdefault(arg.type, tensors[0].dtype)
        outputs = tuple([self.output(x, name) for x in flat])
        node = Node(self.names.new(name), op, outputs, attrs, tuple(self.effects[-1:] * has_effect))
        self._nodes.append(node)
        self.effects += [node.name] * has_effect
        return [
            Computed(self, Output(node.name, port), dtype)
            for port, dtype in enumerate(signature.output_dtypes(attrs))
        ]

    def output(self, x: Tensor, user: str) -> Output:
        """Return where this function has a tensor. Any node that it takes is named after the `user`."""
        if isinstance(x, Computed):
            if x.scope is self:
                return x.output
            self.captured[x.output] = x
            return Output(_captured_name(x))
        key: Hashable = id(x)
        if isinstance(x, Constant):
            key = (x.dtype, x.shape, x.array.tobytes()) if x.array.size <= FEW_ELEMENTS else id(x.array)
        if key not in self._made:
            if isinstance(x, Constant):
                [made] = self.add(f"{user}/Const", "Const", [], {"value": x.array, "dtype": x.dtype})
            else:
                [made] = self.add(f"{user}/BroadcastTo", "BroadcastTo", [x.compact, x.sizes], {})
            self._made[key] = self.output(made, user), x
        return self._made[key][0]

    def outputs(self, results: Iterable[Tensor]) -> tuple[Output, ...]:
        return tuple([self.output(x, "result") for x in results])

    def function(self, name: str, results: tuple[Output, ...], captured: Sequence[Computed] = ()) -> Function:
        """Finish it. It takes these captured tensors after its own arguments."""
        arguments = (*self._arguments, *(argument(_captured_name(x), x.dtype) for x in captured))
        whole = Function(self.names.new(name), arguments, tuple(self._nodes), results, tuple(self.effects))
        return whole.pruned()


def _captured_name(x: Computed) -> str:
    return f"{x.output.node}.{x.output.port}" if x.output.port else x.output.node
