"""`try_out`: run a graph that came with no instructions, to learn the shape on every edge."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphexec.analysis import text
from graphexec.analysis.observing import Observation, Recorder
from graphexec.analysis.parts import VARIABLES, check_graph, flattened, saver_nodes
from graphexec.analysis.taps import Request, Tap
from graphexec.compiler.cut import expose
from graphexec.compiler.support import missing_ops
from graphexec.errors import DeadlineExceededError, FailedPreconditionError, OpError, UnimplementedError
from graphexec.formats.example import example
from graphexec.framework.operation import Operation
from graphexec.graph import dtypes
from graphexec.graph.dtypes import DType
from graphexec.graph.graph import Graph
from graphexec.graph.node import Node, Output
from graphexec.graph.shapes import PartialShape
from graphexec.graph.specs import TensorSpec, tensor_names
from graphexec.kernels.switches import Dead
from graphexec.limits import check_size
from graphexec.runtime.loops import run_blocking
from graphexec.runtime.session import Session

_FAILED = Dead("a node before it failed")
_WAITING = ("QueueDequeue", "QueueEnqueue", "_Recv", "_HostRecv", "Recv")
_CHECKPOINTING = ("Save", "SaveV2", "SaveSlices", "Restore", "RestoreV2", "RestoreSlice")
_FILLERS = ("InitializeTable", "LookupTableImport")


class _Guess(NamedTuple):
    size: int  # of an unknown dimension, other than the batch
    shape: tuple[int, ...]  # of a float tensor whose rank is unknown


_GUESSES = (_Guess(32, ()), _Guess(224, (1, 224, 224, 3)), _Guess(1, (1, 1)), _Guess(8, (1,)))


@dataclass(frozen=True, repr=False)
class Trial(Observation):
    """An Observation of a run on made-up inputs. It has no `result`."""

    feeds: Mapping[str, Any]
    failures: Mapping[str, BaseException]  # by node
    skipped: tuple[str, ...]  # the nodes that got no input: after a failure, or on a branch not taken

    def __repr__(self) -> str:
        feeds = [(name, dtypes.describe(value)) for name, value in self.feeds.items()]
        lines = [super().__repr__(), *["Fed"] * bool(feeds), *text.table(feeds)]
        if self.failures:
            lines.append(f"{len(self.failures):,} failed, and {len(self.skipped):,} did not run")
            errors = self.failures.items()
            lines += text.table([(text.short(name), getattr(e, "message", repr(e))) for name, e in errors])
        return "\n".join(lines)


def try_out(graph: Graph, feeds: Mapping[str, Any] | None = None, *, timeout: float = 30.0) -> Trial:
    """Run what a model's signatures need, or else every node, in a session of its own.

    Inputs that `feeds` lacks are made up, and so are variables that have no weights. Where sizes are
    unknown it tries a few, and keeps the run that got furthest. After a node that fails it goes on with
    made-up outputs if the graph records their shapes, and else with the nodes that do not need it.
    """
    check_graph(graph)
    given = {str(Output.parse(name)): value for name, value in (feeds or {}).items()}
    opened = expose(graph, [Output.parse(name).node for name in given])
    trials: list[Trial] = []
    with Session(graph, native=False) as session:
        for guess in _GUESSES:
            attempt = _Attempt(session, opened, dict(given), guess, timeout)
            trials.append(attempt.run())
            if not (attempt.has_guessed and attempt.may_improve):
                break
    return max(trials, key=lambda trial: (-len(trial.skipped), -len(trial.failures)))


class _Attempt:
    def __init__(
        self, session: Session, graph: Graph, feeds: dict[str, Any], guess: _Guess, timeout: float
    ) -> None:
        self.session, self.feeds, self.guess, self.timeout = session, feeds, guess, timeout
        self.failures: dict[str, BaseException] = {}
        self.has_guessed = self.may_improve = False
        self.random = np.random.default_rng(0)
        self.wanted = _wanted(graph, feeds)
        # Inlining lets one node of a function fail alone.
        self.graph = flattened(graph)
        self.nodes: list[Node] = []

    def run(self) -> Trial:
        self._make_up_examples()
        self.nodes = self.graph.between(self.feeds, self.wanted)
        for node in self.nodes:
            if node.op in ("Placeholder", "PlaceholderV2"):
                spec = self.graph.spec(node)
                if not dtypes.is_opaque(spec.dtype):
                    self.feeds[spec.name] = self._made_up(spec.dtype, _likely_shape(node, self.graph))
                    continue
            if (error := _obstacle(node, self.graph)) is not None:
                self._leave_out(node, error)
        if self.graph.model.weights is None and not self.graph.model.init_targets:
            self._make_up_state()
        recorder, seconds = self._observe()
        reports = recorder.reports()
        self.failures |= {name: each.error for name, each in reports.items() if each.error is not None}
        skipped = (
            node.name for node in self.nodes if node.name not in reports and node.name not in self.failures
        )
        return Trial(reports, None, seconds, self.feeds, self.failures, tuple(skipped))

    def _observe(self) -> tuple[Recorder, float]:
        """Most failures are stepped over in the run. One found while planning costs a fresh start."""
        while True:
            recorder, tap = Recorder(), None
            try:
                call = self.session._new_call(self.graph, list(self.feeds), (), self._targets(), tuple)
                tap = Tap(Request(call, list(self.feeds.values()), self.timeout), recorder, self._forgiving)
                run_blocking(tap.run())
            except DeadlineExceededError as error:
                self.failures["(the run)"], self.may_improve = error, False
            except OpError as error:
                self._leave_out(self._culprit(error), error)
                continue
            return recorder, tap.seconds if tap else 0.0

    def _culprit(self, error: OpError) -> Node:
        """Return the step's own node that an error came out of. Any other error is the caller's."""
        for node in self.nodes:
            if node.name not in self.failures and error.op != "The feed for":
                is_outermost = error.callers and error.callers[-1] == f"{node.op} {node.name!r}"
                if is_outermost or (not error.callers and error.node == node.name):
                    return node
        raise error

    def _targets(self) -> list[str]:
        """Return the nodes that need nothing which was left out."""
        fed = set(map(Output.parse, self.feeds))
        lost = list(self.failures)
        readers: dict[str, list[str]] = {}
        for node in self.nodes:
            for name in (*(each.node for each in node.inputs if each not in fed), *node.control_inputs):
                readers.setdefault(name, []).append(node.name)
        for name in lost:
            lost += readers.pop(name, ())
        left_out = {*lost, *(tensor.node for tensor in fed)}
        return [node.name for node in self.nodes if node.name not in left_out]

    def _leave_out(self, node: Node, error: OpError) -> None:
        self.failures[node.name] = error
        for port, value in enumerate(self._stand_ins(node)):
            if value is not _FAILED:
                self.feeds.setdefault(str(Output(node.name, port)), value)

    def _forgiving(self, operation: Operation) -> Operation:
        def instead() -> Sequence[Any]:
            self.may_improve = True
            return self._stand_ins(operation.node)

        def run(*inputs: Any) -> Sequence[Any]:
            if any(value is _FAILED for value in inputs):
                return [_FAILED] * len(operation.outputs)
            try:
                return operation.call(inputs)
            except DeadlineExceededError:
                raise
            except Exception:
                return instead()

        async def run_async(*inputs: Any) -> Sequence[Any]:
            if any(value is _FAILED for value in inputs):
                return [_FAILED] * len(operation.outputs)
            try:
                return await operation.call_async(inputs)
            except DeadlineExceededError:
                raise
            except Exception:
                return instead()

        return operation.running(run_async if operation.awaits else run)

    def _stand_ins(self, node: Node) -> list[Any]:
        """Make up each output whose shape the graph records."""
        values: list[Any] = []
        with suppress(OpError):
            types = self.graph.output_dtypes(node)
            values += [_FAILED] * len(types)
            recorded = node.attrs.get("output_shapes") or node.attrs.get("_output_shapes") or ()
            for port, (dtype, shape) in enumerate(zip(types, recorded, strict=False)):
                if shape is not None and not dtypes.is_opaque(dtype):
                    values[port] = self._made_up(dtype, shape)
        return values

    def _make_up_examples(self) -> None:
        """Give a signature that parses tf.Examples one with each feature that it reads."""
        for signature in self.graph.signatures.values():
            texts = [spec for spec in signature.inputs.values() if spec.dtype == dtypes.STRING]
            if signature.features and len(texts) == 1 and isinstance(spec := texts[0], TensorSpec):
                features = signature.features.items()
                record = example(
                    {name: self._made_up(each.dtype, each.shape).ravel() for name, each in features}
                )
                batch = np.array(record, object).reshape([1] * (spec.shape != ()))
                self.feeds.setdefault(str(Output.parse(spec.name)), batch)

    def _make_up_state(self) -> None:
        """Give each variable a value, and fill the tables that the graph knows how to fill."""
        for node in self.nodes:
            if node.op in VARIABLES and not dtypes.is_opaque(dtype := node.attr("dtype")):
                writer = ("AssignVariableOp", "dtype") if node.op == "VarHandleOp" else ("Assign", "T")
                with suppress(OpError):  # Its readers will say what is wrong.
                    value = self._made_up(dtype, node.attr("shape"))
                    constant = Node(f"{node.name}:value", "Const", attrs={"dtype": dtype, "value": value})
                    inputs = Output(node.name), Output(constant.name)
                    assign = Node(f"{node.name}:assign", writer[0], inputs, {writer[1]: dtype})
                    self.session._run_once(self.graph.with_nodes([node, constant, assign]), {}, [assign.name])
            elif node.op.startswith(_FILLERS):
                with suppress(OpError):
                    self.session.run_sync(targets=[node.name], timeout=self.timeout)

    def _made_up(self, dtype: DType, shape: PartialShape) -> Any:
        self.has_guessed |= shape is None or None in shape[1:]
        is_float = "float" in dtypes.name_of(dtype)
        sizes = tuple(self._sizes(shape)) if shape is not None else self.guess.shape * is_float
        check_size(sizes, dtypes.storage(dtype))
        if is_float:
            return np.asarray(self.random.random(sizes, np.float32)).astype(dtype)
        # One is valid as an index and as a length, and the empty string as a tf.Example.
        return np.full(sizes, b"" if dtype == dtypes.STRING else dtype.kind != "b", dtypes.storage(dtype))

    def _sizes(self, shape: tuple[int | None, ...]) -> Iterator[int]:
        for axis, size in enumerate(shape):
            is_colour = axis == 3 == len(shape) - 1
            yield size if size is not None else 1 if axis == 0 else 3 if is_colour else self.guess.size


def _likely_shape(placeholder: Node, graph: Graph) -> PartialShape:
    """Where a placeholder states no rank, the first layer may tell what it should hold."""
    if (shape := graph.spec(placeholder).shape) is not None:
        return shape
    for reader in map(graph.__getitem__, graph.dag.successors(placeholder.name)):
        if len(reader.inputs) != 2 or reader.inputs[0].node != placeholder.name:
            continue
        other = graph[reader.inputs[1].node]
        while other.op in ("Identity", "ReadVariableOp") and other.inputs:
            other = graph[other.inputs[0].node]
        value = other.attrs.get("value")
        match reader.op, other.attrs.get("shape") if value is None else value.shape:
            case "Reshape", _ if value is not None:
                return tuple(None if size < 0 else int(size) for size in value.flat)
            case "MatMul", (rows, columns):
                return None, columns if reader.attr("transpose_b") else rows
            case "Conv2D" | "DepthwiseConv2dNative", (_, _, channels, _):
                return None, None, None, channels
    return None


def _wanted(graph: Graph, feeds: Mapping[str, Any]) -> list[str]:
    if graph.signatures:
        return [name for spec in graph.signatures.values() for name in tensor_names(spec.outputs)]
    # Restoring and initialising would undo the weights.
    unwanted = saver_nodes(graph)
    for node in graph.order:
        is_initializer = any(
            graph[each.node].op in VARIABLES and node.name == f"{each.node}/Assign" for each in node.inputs
        )
        if (
            is_initializer
            or node.op in _CHECKPOINTING
            or node.name in unwanted
            or any(name in unwanted for name in node.predecessors)
        ):
            unwanted.add(node.name)
    ancestors = {node.name for node in graph.between((), list(feeds))}
    return [node.name for node in graph if node.name not in unwanted and node.name not in ancestors]


def _obstacle(node: Node, graph: Graph) -> OpError | None:
    """Say why a node cannot even be started."""
    if node.op.startswith(_WAITING):
        return FailedPreconditionError("it would wait for another step", node.name, node.op)
    try:
        missing = missing_ops([node], graph.library)
    except OpError as error:
        return error
    return (
        UnimplementedError(f"there is no kernel for {', '.join(missing)}", node.name, node.op)
        if missing
        else None
    )
