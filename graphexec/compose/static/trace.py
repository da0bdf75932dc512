"""Tracing a function into a graph, and the recorder that does so."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from typing import Any, NamedTuple

from graphexec.compose import nests
from graphexec.compose.mistakes import mistake
from graphexec.compose.recording import Kernel, Recorder, refuse_coroutines
from graphexec.compose.static import control
from graphexec.compose.static.build import (
    as_tensor,
    at_the_users_line,
    python,
    python_call,
    python_node,
    split_results,
)
from graphexec.compose.static.builder import Effects, FunctionBuilder, Rules, current_builder, tracing
from graphexec.compose.static.raw_ops import ops
from graphexec.compose.static.values import Number, PyObject, Symbolic, Tensor, dtype_of, is_symbolic
from graphexec.compose.watch import History, Watch
from graphexec.compose.wrapper import can_inline
from graphexec.graph.attrs import PythonValue
from graphexec.graph.dtypes import DType
from graphexec.graph.node import Output
from graphexec.graph.specs import TensorSpec
from graphexec.runtime.batching import Batched
from graphexec.runtime.execution.step import Step
from graphexec.runtime.planning.executable import Definition
from graphexec.runtime.runnable import BoundStep, Runnable
from graphexec.runtime.signature import Signature

CALLS = "_calls"  # the attr in which a node holds the function that it runs, and that one's library
_MAX_NESTING = 40


class Argument(NamedTuple):
    name: str
    dtype: DType
    is_number: bool = False


class TracedGraph:
    """A function, traced for arguments of some dtypes."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        arguments: Sequence[Argument],
        rules: Rules,
        prefix: str = "",
    ) -> None:
        builder = FunctionBuilder(name, prefix=prefix, rules=rules)
        given = [builder.argument(each.name, each.dtype) for each in arguments]
        given = [Number.of(x) if each.is_number else x for x, each in zip(given, arguments, strict=True)]
        leaves, self.build = copy_context().run(_trace, builder, function, given)
        self.function = builder.function(leaves)
        self.feeds = [TensorSpec(node.name, node.attrs["T"]) for node in builder.arguments]
        self.result_types = tuple(map(dtype_of, leaves))

    def define(self) -> Definition:
        return Definition(
            replace(self.function, name="").pruned(), self.feeds, lambda got: self.build(iter(got))
        )


def _trace(
    builder: FunctionBuilder, function: Callable[..., Any], given: list[Any]
) -> tuple[list[Any], nests.Build]:
    recorder = GraphRecorder()
    if builder.rules is not Rules.NUMPY:
        builder.values = [*given]
        recorder.watch = Watch.if_needed(History(), builder.values)
    tracing.set(builder)
    result = recorder.run_body(function, given, {})
    refuse_coroutines(result)
    try:
        return split_results(None if type(result) is Symbolic else result)
    finally:
        recorder.is_open, builder.values = False, None


class GraphRecorder(Recorder):
    """It adds nodes to the function that is being built, which may be a branch or a loop's body."""

    flow = control
    _nesting = 0

    def call(
        self, name: str, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any], reports: bool = True
    ) -> Any:
        return python_call(name, kernel, args, kwargs, **{"_reports": True} if reports else {})

    def call_runnable(self, runnable: Runnable, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(runnable, "name", "step")
        if isinstance(runnable, Signature | Batched | BoundStep):
            return _call_model(name, runnable, args, kwargs)
        if not can_inline(runnable):
            return self.call(name, lambda *args, **kwargs: runnable._run(args, kwargs), args, kwargs)
        # It is traced in place. A call node would hold back each result until the slowest was ready.
        with self.named(name):
            return self.in_scope(runnable.python, args, kwargs)

    def tensor_op(
        self, name: str, build: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], is_pure: bool
    ) -> Any:
        return build(*args, **kwargs)

    def convert(self, value: Any, dtype: Any) -> Any:
        return as_tensor(value, dtype)

    @contextmanager
    def waiting_for(self, values: Sequence[Any]) -> Iterator[None]:
        builder, leaves = current_builder(), filter(is_symbolic, nests.walk(values))
        outer = builder.waits_for
        builder.waits_for += tuple(filter(None, map(builder.node_to_await, leaves)))
        try:
            yield
        finally:
            builder.waits_for = outer

    def mark(self) -> int:
        return len(current_builder().nodes)

    def since(self, mark: int) -> list[Any]:
        builder = current_builder()
        return [Symbolic(builder, Output(node.name)) for node in builder.nodes[mark:]]

    def delayed(self, result: Any, until: Any) -> Any:
        leaves, build = nests.split(result, lambda each: isinstance(each, Tensor | PyObject))
        with self.waiting_for([until]):
            return build(
                ops.Identity(x) if isinstance(x, Tensor) else python("result", lambda x: x, x) for x in leaves
            )

    @contextmanager
    def named(self, prefix: str) -> Iterator[None]:
        if self._nesting >= _MAX_NESTING:
            raise mistake(
                f"{prefix} calls itself without end: tracing follows every branch.",
                f"Use gx.while_loop, or await {prefix}(...) inside a @gx.op.",
            )
        builder = current_builder()
        outer, builder.prefix, self._nesting = builder.prefix, f"{builder.prefix}{prefix}/", self._nesting + 1
        try:
            yield
        finally:
            builder.prefix, self._nesting = outer, self._nesting - 1


def _call_model(name: str, runnable: Runnable, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Add a node that runs a step of another session, from tensors to tensors."""
    with at_the_users_line(name):
        executable, values = runnable.resolve(args, kwargs)
        types = executable.plan().output_types
        executable.check_count(values)
    inputs = [as_tensor(value, feed.dtype) for value, feed in zip(values, executable.feeds, strict=True)]

    async def run(*values: Any) -> Any:
        results = await Step(executable.session, runnable.timeout).run(executable.results, values)
        return results[0] if len(types) == 1 else results

    attrs: dict[str, Any] = {
        "_reports": True,
        CALLS: PythonValue((executable.entry, executable.graph.library)),
    }
    return executable.pack(python_node(name, run, inputs, types, Effects(must_run=True), **attrs))
