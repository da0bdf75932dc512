"""The class form of a kernel, and the contexts that kernels are given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from graphexec.errors import InternalError, InvalidArgumentError, NotFoundError, did_you_mean
from graphexec.framework.current import current_step
from graphexec.framework.resources import ResourceMgr, ScopedStepContainer
from graphexec.graph import dtypes, tensors
from graphexec.graph.dtypes import DType
from graphexec.graph.node import Node
from graphexec.graph.opdef import OpDef, flat_dtypes

_UNSET: Any = object()


@dataclass(frozen=True, eq=False)
class NodeContext:
    """A node as its kernel sees it. A class is built from one; a function gets it by naming `ctx`."""

    node: Node
    op: OpDef
    attrs: Mapping[str, Any]  # with defaults filled in, and functions ready to call
    function: str = ""  # the name of the library function that holds the node, if any

    def attr(self, name: str) -> Any:
        if name not in self.attrs:
            raise NotFoundError(f"{self.op.name} has no attr {name!r}.{did_you_mean(name, self.attrs)}")
        return self.attrs[name]

    @cached_property
    def input_types(self) -> tuple[DType, ...]:
        return flat_dtypes(self.op.inputs, self.attrs)

    @cached_property
    def output_types(self) -> tuple[DType, ...]:
        return flat_dtypes(self.op.outputs, self.attrs)

    @property
    def resources(self) -> ResourceMgr:
        """The session's resources."""
        return current_step.get().resources

    @property
    def step_container(self) -> ScopedStepContainer:
        """The running step's own resources."""
        return current_step.get().container

    def checked_output(self, index: int, value: Any) -> Any:
        """Return `value` as the tensor that the signature promises. Only Python values are converted."""
        expected = self.output_types[index]
        if dtypes.is_opaque(expected):
            return value
        # The kernel may keep the array. Being read-only, it is copied before a caller gets it.
        if not hasattr(value, "dtype") or expected == dtypes.STRING:
            with suppress(InvalidArgumentError):
                return tensors.read_only(tensors.convert(value, expected))
        elif value.dtype == dtypes.storage(expected):
            return tensors.read_only(value)
        raise InternalError(
            f"output {index} must be {dtypes.name_of(expected)}, but the kernel gave {dtypes.describe(value)}"
        )

    def guarded_inputs(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the inputs as read-only views, since the caller and other nodes hold them too."""
        pairs = zip(inputs, self.input_types, strict=True)
        return [value if dtypes.is_opaque(dtype) else tensors.read_only(value) for value, dtype in pairs]


class OpKernelContext:
    """One call of a kernel: its inputs, and the place for its outputs."""

    def __init__(self, node: NodeContext, inputs: Sequence[Any]) -> None:
        self._node = node
        self._outputs = [_UNSET] * len(node.output_types)
        self.inputs = node.guarded_inputs(inputs)

    @property
    def resources(self) -> ResourceMgr:
        return self._node.resources

    @property
    def step_container(self) -> ScopedStepContainer:
        return self._node.step_container

    def attr(self, name: str) -> Any:
        return self._node.attr(name)

    def input(self, index: int) -> Any:
        return self.inputs[index]

    def set_output(self, index: int, value: Any) -> None:
        self._outputs[index] = self._node.checked_output(index, value)

    def outputs(self) -> list[Any]:
        for index, value in enumerate(self._outputs):
            if value is _UNSET:
                raise InternalError(f"the kernel did not set output {index}")
        return self._outputs


class BaseKernel:
    """A session builds one kernel for each node. Concurrent steps share it."""

    def __init__(self, ctx: NodeContext) -> None:
        """Read attrs here, once, and raise if they will not do."""


class OpKernel(BaseKernel, ABC):
    """A kernel that computes without waiting."""

    @abstractmethod
    def compute(self, ctx: OpKernelContext) -> None:
        """Read `ctx.input(i)`, leave it unchanged, and call `ctx.set_output` for every output."""


class AsyncOpKernel(BaseKernel, ABC):
    """A kernel that awaits. The rest of the graph runs meanwhile."""

    @abstractmethod
    async def compute_async(self, ctx: OpKernelContext) -> None:
        """As `OpKernel.compute`. It is cancelled if the step fails, times out or is cancelled."""
