"""A SavedModel's tf.function, called as it was in Python: the arguments choose one of its traces."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from graphexec.errors import DataLossError, InvalidArgumentError
from graphexec.formats.objects import ConcreteFunction, Parameters, SavedObjects
from graphexec.formats.structures import specs_in
from graphexec.graph.attrs import FunctionRef
from graphexec.graph.node import Node, Output
from graphexec.graph.specs import Spec
from graphexec.runtime import overloads
from graphexec.runtime.composites import put_together
from graphexec.runtime.engine import Engine, define
from graphexec.runtime.planning.executable import Definition, Executable
from graphexec.runtime.report import Report
from graphexec.runtime.runnable import Resolved, Runnable


class SavedFunction(Runnable):
    """Takes and returns what the Python function did, with arrays in place of tensors."""

    def __init__(self, name: str, objects: SavedObjects, number: int, engine: Engine) -> None:
        self.name, self._objects, self._number, self.engine = name, objects, number, engine

    @cached_property
    def _parameters(self) -> Parameters:
        return self._objects.parameters(self._number)

    @cached_property
    def _traces(self) -> list[ConcreteFunction]:
        return list(self._objects.traces(self._number))

    def __repr__(self) -> str:
        return f"<SavedFunction {self.name}{' or '.join(map(str, self._traces))}>"

    def resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        trace, values = self._choose(args, kwargs)
        return self._executable(trace), values

    def explain(self) -> Report:
        called = [trace for trace in self._traces if self.engine.cache.get((SavedFunction, trace.name))]
        reports = [self._executable(trace).plan().explain() for trace in called or self._traces]
        return Report.joining(f"{self.name} has {len(self._traces)} traces.", reports)

    def _needing_inputs(self) -> Sequence[Executable]:
        try:
            self._choose((), {})
        except InvalidArgumentError:
            return list(map(self._executable, self._traces))
        return []

    def _choose(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        return overloads.choose(self.name, self._parameters, self._traces, args, kwargs)

    def _executable(self, trace: ConcreteFunction) -> Executable:
        cache, key = self.engine.cache, (SavedFunction, trace.name)
        return cache.get(key) or cache.add(key, partial(_define, self._objects, trace))


def _define(objects: SavedObjects, trace: ConcreteFunction) -> Definition:
    graph = objects.graph
    function = graph.library.instantiate(FunctionRef(trace.name))
    if len(function.results) != sum(len(spec.components) for spec in specs_in(trace.results)):
        raise DataLossError(f"{trace.name!r} does not return as many tensors as the model says it does")
    specs = [part for spec in specs_in(trace.arguments) for part in spec.components]
    added = [
        Node(f"_argument/{index}", "Placeholder", attrs={"dtype": spec.dtype})
        for index, spec in enumerate(specs)
    ]
    feeds = [node.name for node in added]
    inputs = (*map(Output, feeds), *(objects.captured(each, added) for each in trace.captures))
    types = {
        "Tin": tuple(node.attrs["T"] for node in function.arguments),
        "Tout": graph.result_dtypes(function),
    }
    call = Node(
        f"_call/{trace.name}", "StatefulPartitionedCall", inputs, {"f": FunctionRef(trace.name), **types}
    )
    fetches = [str(Output(call.name, port)) for port in range(len(function.results))]
    extended = graph.with_nodes([*graph, *added, call])
    return define(
        extended, feeds, fetches, [call.name], lambda results: _filled(trace.results, iter(results))
    )._replace(is_model=True)


def _filled(nest: Any, results: Iterator[Any]) -> Any:
    if isinstance(nest, Spec):
        return put_together(results, nest)
    if isinstance(nest, dict):
        return {key: _filled(item, results) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        return getattr(nest, "_make", type(nest))([_filled(item, results) for item in nest])
    return nest
