"""What lies behind a session: its graph, its state, and its plan cache.

A Session is the face that users see. Signatures, the analysis tools and the cluster work with the engine.
It holds no reference to any of them, so a model that is dropped does not wait for the garbage collector.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, Literal, TypeAlias

from graphexec.compiler.cut import cut, expose
from graphexec.compiler.resource_uses import InitializerFinder
from graphexec.compiler.starved_queues import refuse_starved_queues
from graphexec.errors import InvalidArgumentError
from graphexec.formats import fitting
from graphexec.formats.access import Access
from graphexec.formats.saver import with_saver
from graphexec.framework.file_system import FileSystem
from graphexec.framework.initializers import Initializers
from graphexec.graph.graph import Graph
from graphexec.graph.node import Output
from graphexec.graph.specs import TensorSpec
from graphexec.graph.weights import Weights
from graphexec.runtime.execution.session_state import SessionState
from graphexec.runtime.execution.tasks import run_blocking
from graphexec.runtime.model_state import run_initializers
from graphexec.runtime.options import SessionOptions
from graphexec.runtime.planning.backend import Backend
from graphexec.runtime.planning.executable import Definition, Executable, Pack
from graphexec.runtime.planning.plan_cache import PlanCache
from graphexec.system.polling import current_poller

Fetches: TypeAlias = str | Sequence[str] | Mapping[Any, str]
# The form of the results (str, list, tuple or a dict's keys), then the fetches, feeds and targets.
_Key: TypeAlias = tuple[Any, tuple[str, ...], tuple[str, ...], tuple[str, ...]]


class Engine:
    def __init__(self, graph: Graph, options: SessionOptions, backend: Backend) -> None:
        self.graph, self.options, self.backend = graph, options, backend
        self.state = SessionState(options, graph.model.weights.nbytes if graph.model.weights else 0)
        self.cache = PlanCache(graph, self.state, backend)
        self._files = FileSystem(Access.of(graph.model.folders, options.allow_files), graph.model.files)
        self._files.install(self.state.resources)
        Initializers(InitializerFinder(graph).describe).install(self.state.resources)

    def executable(self, fetches: Fetches, feeds: Iterable[str], targets: Iterable[str]) -> Executable:
        """Return the executable for these names."""
        form, fetches, feeds, targets = key = _key(fetches, feeds, targets)
        try:
            return self.cache.get(key) or self.cache.add(
                key, partial(define, self.graph, feeds, fetches, targets, _packer(form))
            )
        except TypeError:  # Something in it is unhashable, and so is no name.
            _nodes([*fetches, *feeds, *targets])
            raise

    def uncached(
        self,
        graph: Graph,
        feeds: Sequence[str],
        fetches: Sequence[str],
        targets: Sequence[str],
        pack: Pack = tuple,
    ) -> Executable:
        """Return an executable for one use, of the session's graph or of one that has nodes added to it."""
        return self.cache.uncached(partial(define, graph, feeds, fetches, targets, pack))

    def initialize(self) -> None:
        """Restore the model's variables, and run its initialisers."""
        # A model's own steps may never end, and whoever awaits `open` must be able to give up on them.
        model, stoppable = self.graph.model, current_poller.get(None) is not None
        if model.weights is not None:
            if not model.weights_are_own:
                fitting.check(self.graph, model.weights)
            self._run_saver("restore", model.weights, stoppable)
        if targets := [name for name in model.init_targets if not _does_nothing(self.graph, name)]:
            run_initializers(model, targets, lambda some: self.run_once(self.graph, {}, some, stoppable))

    def snapshot(self) -> Weights:
        """Return the variables and tables, as a checkpoint would hold them."""
        self._run_saver("save", weights := Weights())
        return weights

    def restore(self, weights: Weights) -> None:
        self._run_saver("restore", weights)

    def _run_saver(
        self, action: Literal["save", "restore"], weights: Weights, stoppable: bool = False
    ) -> None:
        graph, saver = with_saver(self.graph, weights if action == "restore" else None)
        with self._files.mounting(weights) as name:
            self.run_once(graph, {saver.filename: name}, [getattr(saver, action)], stoppable)

    def run_once(
        self, graph: Graph, feeds: dict[str, Any], targets: Sequence[str], stoppable: bool = False
    ) -> None:
        """Run a step of the model's own, with its assets' paths, and keep no plan."""
        feeds = {asset.tensor: os.fsencode(asset.path) for asset in graph.model.assets} | feeds
        executable, values = self.uncached(graph, list(feeds), (), targets), list(feeds.values())
        if stoppable:
            run_blocking(executable.run(values), stoppable=True)
        else:
            executable.run_sync(values)

    def refuse_steps(self) -> None:
        """Let no more steps start, and drop the plans."""
        self.state.closed = True
        self.cache.clear()


def define(
    graph: Graph, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str], pack: Pack
) -> Definition:
    """Cut out of a graph the entry function that leads from these feeds to these fetches and targets."""
    graph = expose(graph, _nodes([*fetches, *feeds, *targets]))
    specs = [_spec(graph, name) for name in feeds]
    entry = cut(graph, specs, [_fetched(graph, name) for name in fetches], _nodes(targets))
    refuse_starved_queues(entry, graph)
    return Definition(entry, specs, pack)


def as_names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _key(fetches: Fetches, feeds: Iterable[str], targets: Iterable[str]) -> _Key:
    if isinstance(fetches, str):
        return str, (fetches,), tuple(feeds), as_names(targets)
    if isinstance(fetches, list | tuple):
        return tuple if isinstance(fetches, tuple) else list, tuple(fetches), tuple(feeds), as_names(targets)
    if isinstance(fetches, Mapping):
        return tuple(fetches), tuple(fetches.values()), tuple(feeds), as_names(targets)
    raise InvalidArgumentError(f"fetches are a name, a list or a dict of names, not {type(fetches).__name__}")


def _packer(form: Any) -> Pack:
    if isinstance(form, tuple):
        return lambda results: dict(zip(form, results, strict=True))
    return itemgetter(0) if form is str else form


def _nodes(names: Sequence[str]) -> list[str]:
    if strays := [name for name in names if not isinstance(name, str)]:
        raise InvalidArgumentError(f"fetches, feeds and targets are given by name, not as {strays[0]!r}")
    return [Output.parse(name).node for name in names]


def _spec(graph: Graph, name: str) -> TensorSpec:
    tensor = Output.parse(name)
    return graph.spec(graph[tensor.node], tensor.port)


def _fetched(graph: Graph, name: str) -> Output:
    """Return the tensor to fetch. One made by an unknown op is left for the list of missing ops."""
    tensor = Output.parse(name)
    if graph.library.signature(graph[tensor.node].op) is not None:
        _spec(graph, name)
    return tensor


def _does_nothing(graph: Graph, name: str) -> bool:
    return name in graph and graph[name].op == "NoOp" and not graph[name].predecessors
