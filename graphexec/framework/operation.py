"""A node bound to its kernel: all that running it needs, decided once."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import Any, TypeAlias

import numpy as np

from graphexec import errors
from graphexec.arrays.primitives import UntraceableError
from graphexec.framework.current import Callee, Effect
from graphexec.framework.op_kernel import AsyncOpKernel, NodeContext, OpKernel, OpKernelContext
from graphexec.framework.registry import KernelDef
from graphexec.framework.staged import Stage, StagedKernel
from graphexec.framework.traits import Trait
from graphexec.graph.attrs import fingerprint
from graphexec.graph.dtypes import describe
from graphexec.graph.node import Node, Output
from graphexec.system import denormals

# For each argument of a kernel, where its tensor, or its list of tensors, lies among all of them.
Layout: TypeAlias = tuple[int | slice, ...]

_NOTE = "Raised by "


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    node: Node
    function: Callable[..., Any]
    inputs: tuple[Output, ...]
    outputs: tuple[Output, ...]
    input_layout: Layout
    output_layout: Layout
    after: tuple[str, ...] = ()  # the nodes that must finish first, beside those that make its inputs
    keywords: Mapping[str, Any] = field(default_factory=dict)
    callees: tuple[Callee, ...] = ()
    awaits: bool = False
    effect: Effect = Effect.PURE
    traceable: bool = False
    trusted: bool = True
    is_users: bool = False  # A user's kernel is in it, or in a function that it calls.
    traits: Trait = Trait.NONE
    stages: Sequence[Stage] = ()  # which may take its place

    @property
    def name(self) -> str:
        return self.node.name

    def call(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return self._flatten(self._start(inputs))

    async def call_async(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return self._flatten(await self._start(inputs))

    def _start(self, inputs: Sequence[Any]) -> Any:
        arguments = []
        for at in self.input_layout:  # Before Python 3.12, a comprehension costs as much as a small kernel.
            arguments.append(list(inputs[at]) if type(at) is slice else inputs[at])
        return self.function(*arguments, **self.keywords)

    def _flatten(self, returned: Any) -> list[Any]:
        if self.output_layout == (0,):
            return [returned]
        groups = [returned] if len(self.output_layout) == 1 else returned if self.output_layout else ()
        if not isinstance(groups, list | tuple) or len(groups) != len(self.output_layout):
            raise errors.InternalError(f"the kernel must return a tuple of {len(self.output_layout)} outputs")
        pairs = zip(self.output_layout, groups, strict=True)
        outputs = [value for at, group in pairs for value in (group if isinstance(at, slice) else [group])]
        if len(outputs) != len(self.outputs):
            raise errors.InternalError(f"the kernel gave {len(outputs)} outputs, not {len(self.outputs)}")
        return outputs

    def running(self, function: Callable[..., Any], **changes: Any) -> Operation:
        """Return this operation with another function, from all its inputs to a list of its outputs."""
        new = replace(self, function=function, keywords={}, stages=(), **changes)
        return replace(
            new, input_layout=tuple(range(len(new.inputs))), output_layout=(slice(len(new.outputs)),)
        )

    def wrapped(
        self,
        before: Callable[[Sequence[Any]], Sequence[Any] | None] = lambda inputs: inputs,
        after: Callable[[Any], Sequence[Any]] = lambda outputs: outputs,
        changes: Mapping[str, Any] | None = None,
    ) -> Operation:
        """Return it with its inputs passed through `before` and its outputs through `after`.

        Where `before` returns None the kernel is skipped, and `after` gets None.
        """

        def run(*inputs: Any) -> Sequence[Any]:
            ready = before(inputs)
            return after(None if ready is None else self.call(ready))

        async def run_async(*inputs: Any) -> Sequence[Any]:
            ready = before(inputs)
            return after(None if ready is None else self._flatten(await self._start(ready)))

        return self.running(run_async if self.awaits else run, **(changes or {}))

    def blame(self, error: Exception, inputs: Sequence[Any] = ()) -> Exception:
        """Return the exception that the caller should see for one that this operation raised."""
        from_user = any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))
        if not isinstance(error, errors.OpError):
            is_ours = self.trusted and not isinstance(error, UntraceableError)
            if from_user or not (is_ours or isinstance(error, MemoryError)):
                error.add_note(f"{'Called from ' if from_user else _NOTE}{self.node.op} {self.name!r}")
                return error
            error = _as_status(error, inputs)
        self.node.blame(error)
        return error


def _as_status(cause: Exception, inputs: Sequence[Any]) -> errors.OpError:
    status: type[errors.OpError] = errors.InternalError
    if isinstance(cause, MemoryError | RecursionError):
        status = errors.ResourceExhaustedError
    elif isinstance(cause, ValueError | IndexError | TypeError | ArithmeticError):
        status = errors.InvalidArgumentError
    given = f" (its inputs are {', '.join(map(describe, inputs))})" if 0 < len(inputs) <= 8 else ""
    error = status(f"{str(cause).strip() or type(cause).__name__}{given}")
    error.__cause__ = cause
    return error


def bind(
    definition: KernelDef, ctx: NodeContext, callees: Sequence[Callee], instances: dict[Any, Any]
) -> Operation:
    """Bind a node to its kernel. `instances` keeps class kernels, whose state a session's plans share."""
    node, function = ctx.node, definition.implementation
    if definition.synchronous and not any(callee.awaits for callee in callees):
        function = definition.synchronous
    effect = definition.effect(ctx.attrs) if callable(definition.effect) else definition.effect
    may_trace = effect is Effect.PURE if definition.traceable is None else definition.traceable
    operation = Operation(
        node,
        function,
        node.inputs,
        tuple(Output(node.name, port) for port in range(len(ctx.output_types))),
        tuple(ctx.input_places.values()),
        tuple(ctx.output_places.values()),
        node.control_inputs,
        callees=tuple(callees),
        awaits=inspect.iscoroutinefunction(function),
        effect=max([effect, *(callee.effect for callee in callees)]),
        traceable=may_trace and effect is not Effect.WRITES and all(callee.traceable for callee in callees),
        trusted=definition.trusted,
        is_users=definition.is_users or any(callee.is_users for callee in callees),
        traits=definition.traits,
    )
    if inspect.isclass(definition.implementation):
        # Nodes of different entry functions may share a name. Keeping the node keeps the fingerprints valid.
        key = node.name, definition, *(fingerprint(node.attrs.get(attr.name)) for attr in ctx.op.attrs)
        if key not in instances:
            instances[key] = _construct(operation, ctx), node
        operation = _computing(operation, instances[key][0], ctx)
    else:
        keywords = {name: ctx if name == "ctx" else ctx.attr(name) for name in _wanted(definition, ctx)}
        operation = replace(operation, keywords=keywords)
        if not definition.trusted:
            operation = operation.wrapped(ctx.guarded_inputs, ctx.checked_outputs)
    if definition.is_users and not operation.awaits:
        return replace(operation, function=_keeping_denormals(operation.function))
    return operation


def _keeping_denormals(function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function)(lambda *args, **kwargs: denormals.keeping(partial(function, *args, **kwargs)))


def _construct(operation: Operation, ctx: NodeContext) -> Any:
    try:
        with np.errstate(all="ignore"):
            return operation.function(ctx)
    except Exception as error:
        if (blamed := operation.blame(error)) is error:
            raise
        raise blamed from error


def _wanted(definition: KernelDef, ctx: NodeContext) -> list[str]:
    """One function may serve several ops, by giving defaults to the attrs that only some have."""
    optional = getattr(inspect.unwrap(definition.implementation), "__kwdefaults__", None) or ()
    return [name for name in definition.keywords if name in ctx.attrs or name not in optional]


def _computing(operation: Operation, kernel: OpKernel | AsyncOpKernel, node: NodeContext) -> Operation:
    if isinstance(kernel, AsyncOpKernel):

        async def compute_async(*inputs: Any) -> list[Any]:
            ctx = OpKernelContext(node, inputs)
            await kernel.compute_async(ctx)
            return ctx.outputs()

        return operation.running(compute_async, awaits=True)

    def compute(*inputs: Any) -> list[Any]:
        ctx = OpKernelContext(node, inputs)
        kernel.compute(ctx)
        return ctx.outputs()

    return replace(
        operation.running(compute), stages=kernel.stages if isinstance(kernel, StagedKernel) else ()
    )
