"""A session: one graph, its state, and the steps that run on it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal, Self, TypeAlias

import graphexec.kernels  # noqa: F401  (registers them)
from graphexec.compiler.cut import cut, expose
from graphexec.compiler.support import refuse_starved_queues
from graphexec.errors import InvalidArgumentError
from graphexec.formats import bundle
from graphexec.formats.access import Access, AllowFiles, PathLike
from graphexec.formats.checkpoints import load_checkpoint
from graphexec.formats.load import load
from graphexec.formats.objects import SavedObjects
from graphexec.formats.saver import with_saver
from graphexec.framework.current import current_lane
from graphexec.framework.file_system import FileSystem
from graphexec.framework.resources import ResourceMgr
from graphexec.graph.graph import Graph, TensorSpec
from graphexec.graph.node import Output
from graphexec.graph.weights import Weights
from graphexec.limits import DEFAULT_MEMORY_LIMIT, limit_memory
from graphexec.runtime.call import BoundStep, Call
from graphexec.runtime.events import Stream, Watch
from graphexec.runtime.lanes import on_worker
from graphexec.runtime.loops import run_blocking, uninterrupted
from graphexec.runtime.options import Options
from graphexec.runtime.plan import Planner
from graphexec.runtime.saved_function import SavedFunction
from graphexec.runtime.sharing import BlasCap, rare_full_collections
from graphexec.runtime.signature import Entries, Pack, Signature
from graphexec.runtime.step import Host, close_awaiting, close_blocking

Fetches: TypeAlias = str | Sequence[str] | Mapping[Any, str]
Feeds: TypeAlias = Mapping[str, Any] | None

MAX_CACHED_PLANS = 256
_NO_FEEDS: Mapping[str, Any] = {}


class Session:
    """Runs steps of a graph, from any number of coroutines, threads and event loops at once.

    Opening one restores the model's variables and tables, into state that is this session's alone.

    fuse: False runs each node as its own coroutine, with no rewrites and no machine code.
    native: None compiles what is hot in the background, True compiles at the first call with each
        shape, and False leaves everything to NumPy.
    threads: the most cores that one step may use; by default, all that the process may. BLAS has one
        setting for the whole process, so this caps it for everybody while the session is open.
    allow_files: True, or some folders, where the graph may read and write. By default it reads only
        in its own folder, and writes nowhere.
    memory_limit: the most bytes that one array may take; by default, half of the machine's memory.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        fuse: bool = True,
        native: bool | None = None,
        threads: int | None = None,
        device: str | None = None,
        allow_files: AllowFiles = False,
        memory_limit: int | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise InvalidArgumentError(
                f"a Session takes a Graph, not {type(graph).__name__}; call gx.load first"
            )
        limit = DEFAULT_MEMORY_LIMIT if memory_limit is None else memory_limit
        self.graph = graph
        self._host = Host(Options(fuse, native, threads, device, allow_files, limit))
        self._planner = Planner(graph, self._host)
        self._calls: dict[tuple[Any, ...], Call] = {}
        self._files = FileSystem(Access.of(graph.model.folders, allow_files), graph.model.files)
        self._files.install(self.resources)
        try:
            if threads is not None:
                self.resources.create(BlasCap, "blas", BlasCap(threads), container="_threads")
            self._initialize()
        except BaseException:
            self.close()
            raise

    @classmethod
    async def open(
        cls,
        source: Any,
        *,
        tags: str | Iterable[str] | None = None,
        checkpoint: PathLike | None = None,
        **options: Any,
    ) -> Self:
        """Load a graph and open a session on it, without holding up the event loop."""
        opened: list[Self] = []

        def work() -> None:
            graph = source
            if not isinstance(source, Graph) or tags is not None or checkpoint is not None:
                with limit_memory(options.get("memory_limit") or DEFAULT_MEMORY_LIMIT):
                    graph = load(
                        source,
                        tags=tags,
                        checkpoint=checkpoint,
                        allow_files=options.get("allow_files", False),
                    )
            opened.append(cls(graph, **options))

        try:
            with rare_full_collections:
                await on_worker(work)
        except asyncio.CancelledError:
            if opened:
                await opened[0].aclose()
            raise
        return opened[0]

    def _initialize(self) -> None:
        # A model's own steps may never end, and whoever awaits `open` must be able to give up on them.
        model, stoppable = self.graph.model, current_lane.get(None) is not None
        if model.weights is not None:
            self._run_saver("restore", model.weights, stoppable)
        if targets := [name for name in model.init_targets if not _does_nothing(self.graph, name)]:
            self._run_once(self.graph, {}, targets, stoppable)

    def _run_saver(
        self, action: Literal["save", "restore"], weights: Weights, stoppable: bool = False
    ) -> None:
        graph, saver = with_saver(self.graph)
        with self._files.mounting(weights) as name:
            self._run_once(graph, {saver.filename: name}, [getattr(saver, action)], stoppable)

    def _run_once(
        self, graph: Graph, feeds: dict[str, Any], targets: Sequence[str], stoppable: bool = False
    ) -> None:
        """Run a step of the model's own, with its assets' paths, and keep no plan."""
        feeds = {asset.tensor: os.fsencode(asset.path) for asset in graph.model.assets} | feeds
        call, values = self._new_call(graph, list(feeds), (), targets, tuple), list(feeds.values())
        if stoppable:
            run_blocking(call.run(values), stoppable=True)
        else:
            call.run_sync(values)

    @property
    def resources(self) -> ResourceMgr:
        return self._host.resources

    @cached_property
    def signatures(self) -> Mapping[str, Signature]:
        """A SavedModel's signatures, by name."""
        entries = {name: Signature(name, self.graph, self._new_call) for name in self.graph.signatures}
        return Entries("signature", entries, "Use session.functions, or name tensors in session.run.")

    @cached_property
    def functions(self) -> Mapping[str, SavedFunction]:
        """A TF2 SavedModel's tf.functions, by their path from its root, such as "__call__"."""
        objects = SavedObjects(self.graph)
        found = objects.functions().items()
        entries = {path: SavedFunction(path, objects, number, self._new_call) for path, number in found}
        return Entries("function", entries, "Use session.signatures, or name tensors in session.run.")

    def save(self, prefix: PathLike) -> None:
        """Write the variables and tables as a TensorFlow checkpoint: PREFIX.index and PREFIX.data-*.

        However it is stopped, an earlier checkpoint of that name stays whole until this one is.
        """
        if not os.path.basename(prefix) or os.path.isdir(prefix):
            example = os.path.join(prefix, "model")
            raise InvalidArgumentError(
                f"a checkpoint is named by a prefix such as {example!r}, not by a folder"
            )
        self._run_saver("save", weights := Weights())
        bundle.write(os.fspath(prefix), weights)

    def restore(self, checkpoint: PathLike) -> None:
        """Replace the variables and tables with a checkpoint's, named by its prefix, a file or a folder."""
        with limit_memory(self._host.options.memory_limit):
            weights = load_checkpoint(checkpoint, allow_files=self._host.options.allow_files)
        self._run_saver("restore", weights)

    async def asave(self, prefix: PathLike) -> None:
        """As `save`, off the event loop. Once it has begun, cancelling waits for it to end."""
        await on_worker(lambda: self.save(prefix))

    async def arestore(self, checkpoint: PathLike) -> None:
        """As `restore`, off the event loop. Once it has begun, cancelling waits for it to end."""
        await on_worker(lambda: self.restore(checkpoint))

    async def run(
        self,
        fetches: Fetches = (),
        feeds: Feeds = None,
        *,
        targets: Iterable[str] = (),
        timeout: float | None = None,
    ) -> Any:
        """Compute the fetches, and run the targets for their effect.

        Fetches are a name, a list or a dict of names, and results come back in the same form. Raises an
        OpError that names the node, or DeadlineExceededError after `timeout` seconds. If cancelled, it
        stops the step and cleans up before CancelledError comes out.
        """
        feeds = _mapping(feeds)
        request = _request(fetches, feeds, targets)
        values = list(feeds.values())  # The caller may reuse its dict while we plan.
        call = self._planned(request) or await on_worker(lambda: self._plan(request), polls=False)
        return await call.run(values, timeout)

    def run_sync(
        self,
        fetches: Fetches = (),
        feeds: Feeds = None,
        *,
        targets: Iterable[str] = (),
        timeout: float | None = None,
    ) -> Any:
        """As `run`, but blocking. Needs no event loop, and also works inside one."""
        feeds = _mapping(feeds)
        return self._call(fetches, feeds, targets).run_sync(list(feeds.values()), timeout)

    def bind(
        self, fetches: Fetches = (), feeds: Iterable[str] = (), *, targets: Iterable[str] = ()
    ) -> BoundStep:
        """Plan a step once, and return a function from its feeds' values to its results."""
        return BoundStep(self._call(fetches, _names(feeds), targets))

    def stream(
        self,
        fetches: Fetches = (),
        feeds: Feeds = None,
        *,
        targets: Iterable[str] = (),
        timeout: float | None = None,
        watch: Watch | None = None,
    ) -> Stream:
        """As `run`, with an event for each node that `watch` accepts: by default, all but constants."""
        feeds = _mapping(feeds)
        return self._call(fetches, feeds, targets).stream(list(feeds.values()), timeout, watch)

    def _call(self, fetches: Fetches, feeds: Iterable[str], targets: Iterable[str]) -> Call:
        request = _request(fetches, feeds, targets)
        return self._planned(request) or self._plan(request)

    def _planned(self, key: tuple[Any, ...]) -> Call | None:
        try:
            return self._calls.get(key)
        except TypeError:  # Something in it is unhashable, and so is no name.
            _checked([name for names in key[1:] for name in names])
            raise

    def _plan(self, key: tuple[Any, ...]) -> Call:
        with self._planner.lock:
            if key not in self._calls:
                if len(self._calls) >= MAX_CACHED_PLANS:
                    del self._calls[next(iter(self._calls))]
                form, fetches, feeds, targets = key
                self._calls[key] = self._new_call(self.graph, feeds, fetches, targets, _packer(form))
            return self._calls[key]

    def _new_call(
        self, graph: Graph, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str], pack: Pack
    ) -> Call:
        """Plan a step of the session's graph, or of one that has nodes added to it."""
        self._host.check_open()
        with rare_full_collections:
            graph = expose(
                graph, [Output.parse(name).node for name in _checked([*fetches, *feeds, *targets])]
            )
            specs = [_spec(graph, name) for name in feeds]
            nodes = [Output.parse(name).node for name in targets]
            step = cut(graph, specs, [_fetched(graph, name) for name in fetches], nodes)
            refuse_starved_queues(step, graph)
            return Call(self._planner, step, specs, pack)

    def close(self) -> None:
        """Cancel the steps that are running. The session's resources close when the last has ended."""
        self._host.closed = True
        self._host.stop_steps()
        self._calls = {}
        close_blocking(self._host.release())

    async def aclose(self, grace: float = 0.0) -> None:
        """Refuse new steps, give the running ones `grace` seconds, cancel the rest, and await them."""
        self._host.closed = True
        self._calls = {}
        await close_awaiting(self._host.release())
        idle = asyncio.wrap_future(self._host.idle)
        try:
            if grace and not idle.done():
                await asyncio.wait([idle], timeout=grace)
        finally:
            self._host.stop_steps()
            await uninterrupted(idle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def _mapping(feeds: Feeds) -> Mapping[str, Any]:
    if type(feeds) is dict or isinstance(feeds, Mapping):
        return feeds
    if feeds is not None:
        raise InvalidArgumentError(f"feeds are a dict from names to values, not {type(feeds).__name__}")
    return _NO_FEEDS


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _checked(names: list[str]) -> list[str]:
    if strays := [name for name in names if not isinstance(name, str)]:
        raise InvalidArgumentError(f"fetches, feeds and targets are given by name, not as {strays[0]!r}")
    return names


def _does_nothing(graph: Graph, name: str) -> bool:
    return name in graph and graph[name].op == "NoOp" and not graph[name].predecessors


def _request(fetches: Fetches, feeds: Iterable[str], targets: Iterable[str]) -> tuple[Any, ...]:
    """Return the form of the results (str, list, tuple or a dict's keys), and the three lists of names."""
    if isinstance(fetches, str):
        return str, (fetches,), tuple(feeds), _names(targets)
    if isinstance(fetches, list | tuple):
        return tuple if isinstance(fetches, tuple) else list, tuple(fetches), tuple(feeds), _names(targets)
    if isinstance(fetches, Mapping):
        return tuple(fetches), tuple(fetches.values()), tuple(feeds), _names(targets)
    raise InvalidArgumentError(f"fetches are a name, a list or a dict of names, not {type(fetches).__name__}")


def _packer(form: Any) -> Pack:
    if isinstance(form, tuple):
        return lambda results: dict(zip(form, results, strict=True))
    return itemgetter(0) if form is str else form


def _spec(graph: Graph, name: str) -> TensorSpec:
    tensor = Output.parse(name)
    return graph.spec(graph[tensor.node], tensor.port)


def _fetched(graph: Graph, name: str) -> Output:
    """Return the tensor to fetch. One made by an unknown op is left for the list of missing ops."""
    tensor = Output.parse(name)
    if graph.library.signature(graph[tensor.node].op) is not None:
        _spec(graph, name)
    return tensor
