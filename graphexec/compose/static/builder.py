"""A function of the graph, while it is being traced."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from graphexec.compose.mistakes import mistake
from graphexec.compose.static.values import PyObject, Symbolic, Tensor
from graphexec.graph import dtypes
from graphexec.graph.dtypes import DType
from graphexec.graph.function import Function, argument
from graphexec.graph.names import UniqueNames
from graphexec.graph.node import Node, Output

tracing: ContextVar[FunctionBuilder | None] = ContextVar("tracing", default=None)


def current_builder() -> FunctionBuilder:
    if (builder := tracing.get()) is None:
        raise mistake(
            "This adds a node to a graph, but no graph is being traced.",
            "Use it in a function that has @gx.function. Inside a @gx.op, write plain Python.",
        )
    return builder


class Names(UniqueNames):
    """Hands out names that TensorFlow accepts."""

    def new(self, hint: str) -> str:
        return super().new(_legal(hint))


@lru_cache(1024)
def _legal(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_/]", "", name).lstrip("_/") or "node"


class Rules(Enum):
    """What a trace is for, which decides what it accepts."""

    STATIC = auto()  # It stands for every later call, so it holds no mutable object.
    PICTURE = auto()  # It is looked at or saved.
    SKETCH = auto()  # As PICTURE, with one node for each body that cannot be traced.
    TENSORFLOW = auto()  # It is one of TensorFlow's ops.
    NUMPY = auto()  # It must give just what NumPy would, with no Python in it.


class Effects(NamedTuple):
    """Whether a node runs even if nothing reads it, and which resources it uses: True for a write."""

    must_run: bool = False
    uses: Mapping[Hashable, bool] = {}
    after: tuple[str, ...] = ()  # other nodes that must finish first


class FunctionBuilder:
    """Collects nodes. A value from an enclosing builder becomes one more argument when it is first used."""

    def __init__(
        self, name: str, parent: FunctionBuilder | None = None, prefix: str = "", rules: Rules = Rules.PICTURE
    ) -> None:
        """`prefix` starts the names of a root's functions."""
        self.parent = parent
        self.rules: Rules = parent.rules if parent else rules
        self.values: list[Any] | None = None  # in a root that is watched, every stand-in so far
        self.root: FunctionBuilder = parent.root if parent else self
        self.function_names: Names = parent.function_names if parent else Names()
        self.function_prefix = prefix
        self.name = self.function_names.new(self.root.function_prefix + name)
        self.prefix = ""  # the nested gx.functions that are being traced, as in "outer/inner/"
        self.waits_for: tuple[str, ...] = ()  # what `after` blocks add to each node
        self.caller_waits_for: list[str] = []
        self.handles: dict[object, Symbolic] = {}  # of variables; kept in the root
        self.uses: dict[Hashable, bool] = {}
        self.arguments: list[Node] = []
        self.captures: dict[Output, Node] = {}  # by the parent's name for the value
        self.nodes: list[Node] = []
        self.targets: list[str] = []
        self._names = Names()
        self._last_write: dict[Hashable, list[str]] = {}
        self._reads_since: dict[Hashable, list[str]] = {}

    @contextmanager
    def entered(self) -> Iterator[FunctionBuilder]:
        token = tracing.set(self)
        try:
            yield self
        finally:
            tracing.reset(token)

    def value(self, output: Output, dtype: DType) -> Any:
        value = (PyObject if dtype == dtypes.VARIANT else Tensor)(self, output, dtype)
        if self.root.values is not None:
            self.root.values.append(value)
        return value

    def argument(self, name: str, dtype: DType) -> Any:
        self.arguments.append(argument(self._names.new(name), dtype))
        return self.value(Output(self.arguments[-1].name), dtype)

    def captured(self, outer: Output, dtype: DType) -> Node:
        if outer not in self.captures:
            self.captures[outer] = argument(self._names.new("captured"), dtype)
        return self.captures[outer]

    def local(self, value: Symbolic) -> Output:
        """Return this function's name for a value."""
        if type(value) is Symbolic:
            raise mistake(f"{value._output.node!r} gives no value.", "Use what it returns only in gx.after.")
        if value._builder is self:
            return value._output
        return Output(self.captured(self._enclosing(value).local(value), value._dtype).name)

    def held(self, values: list[Any]) -> list[Any]:
        """Capture any of these that come from outside, as results must be before the node is added."""
        for value in values:
            self.local(value)
        return values

    def node_to_await(self, value: Symbolic) -> str | None:
        """Return the node here that makes a value. For one from outside, this function's caller waits."""
        if value._builder is self:
            return (
                None
                if any(node.name == value._output.node for node in self.arguments)
                else value._output.node
            )
        if (outer := self._enclosing(value).node_to_await(value)) is not None:
            self.caller_waits_for.append(outer)
        return None

    def _enclosing(self, value: Symbolic) -> FunctionBuilder:
        if self.parent is None:
            raise mistake(
                f"{value._describe()} is used outside the function, branch or loop body that made it.",
                "Return it from there, and do not keep it in a list or a global.",
            )
        return self.parent

    def add(
        self,
        name: str,
        op: str,
        inputs: Sequence[Symbolic],
        attrs: Mapping[str, Any],
        output_types: Sequence[DType],
        effects: Effects = Effects(),  # noqa: B008  (it is immutable)
    ) -> list[Any]:
        """Add a node, and return its outputs."""
        tensors = tuple(map(self.local, inputs))
        name = self._names.new(self.prefix + name)
        is_constant = op in ("Const", "PyConst")
        controls = (
            () if is_constant else (*self.waits_for, *effects.after, *self._earlier_uses(name, effects.uses))
        )
        self.nodes.append(Node(name, op, tensors, attrs, tuple(dict.fromkeys(controls))))
        if effects.must_run:
            self.targets.append(name)
        return [self.value(Output(name, port), dtype) for port, dtype in enumerate(output_types)]

    def last_node(self) -> Symbolic:
        return Symbolic(self, Output(self.nodes[-1].name))

    def _earlier_uses(self, name: str, uses: Mapping[Hashable, bool]) -> list[str]:
        """Keep the uses of each resource in the order of the program. Only reads may overlap."""
        earlier = []
        for key, writes in uses.items():
            self.uses[key] = writes or self.uses.get(key, False)
            earlier += self._last_write.get(key, [])
            if writes:
                earlier += self._reads_since.pop(key, [])
                self._last_write[key] = [name]
            else:
                self._reads_since.setdefault(key, []).append(name)
        return earlier

    def function(self, results: Sequence[Symbolic], captured: Sequence[Symbolic] = ()) -> Function:
        """Finish. It takes its own arguments, then `captured`, which must hold all that it has captured."""
        outputs = tuple(map(self.local, results))
        extra = [self.captured(value._output, value._dtype) for value in captured]
        return Function(self.name, (*self.arguments, *extra), tuple(self.nodes), outputs, tuple(self.targets))


def captured_by(*builders: FunctionBuilder) -> list[Symbolic]:
    """Return the values that any of these builders takes from the one that encloses them."""
    types = {outer: node.attrs["T"] for builder in builders for outer, node in builder.captures.items()}
    return [current_builder().value(outer, dtype) for outer, dtype in types.items()]


def effects_of(*builders: FunctionBuilder) -> Effects:
    """Return the effects of a node that may run these functions."""
    keys = dict.fromkeys(key for builder in builders for key in builder.uses)
    uses = {key: any(builder.uses.get(key) for builder in builders) for key in keys}
    after = tuple(name for builder in builders for name in builder.caller_waits_for)
    return Effects(any(builder.targets for builder in builders), uses, after)
