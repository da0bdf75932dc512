"""A session: one graph, its state, and the steps that run on it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Self, TypeAlias

import graphexec.kernels  # noqa: F401  (registers them)
from graphexec.compiler.cut import cut, expose
from graphexec.errors import InvalidArgumentError
from graphexec.formats.load import load
from graphexec.framework.resources import ResourceMgr
from graphexec.graph.graph import Graph, TensorSpec
from graphexec.graph.node import Output
from graphexec.limits import DEFAULT_MEMORY_LIMIT
from graphexec.runtime.call import BoundStep, Call
from graphexec.runtime.events import Stream, Watch
from graphexec.runtime.lanes import on_worker
from graphexec.runtime.loops import uninterrupted
from graphexec.runtime.options import Options
from graphexec.runtime.plan import Planner
from graphexec.runtime.step import Host, close_awaiting, close_blocking

Fetches: TypeAlias = str | Sequence[str] | Mapping[Any, str]
Feeds: TypeAlias = Mapping[str, Any] | None

MAX_CACHED_PLANS = 256
_NO_FEEDS: Mapping[str, Any] = {}


class _Request(NamedTuple):
    """What a step is asked for. `form` is str, list or tuple, or the keys of a dict of fetches."""

    form: Any
    fetches: tuple[str, ...]
    feeds: tuple[str, ...]
    targets: tuple[str, ...]

    def names(self) -> list[str]:
        names = [*self.fetches, *self.feeds, *self.targets]
        if strays := [name for name in names if not isinstance(name, str)]:
            raise InvalidArgumentError(f"fetches, feeds and targets are given by name, not as {strays[0]!r}")
        return names


class Session:
    """Runs steps of a graph, from any number of coroutines, threads and event loops at once.

    fuse: False runs each node as its own coroutine, with no rewrites and no machine code.
    native: None compiles what is hot in the background, True compiles at the first call with each
        shape, and False leaves everything to NumPy.
    threads: the most cores that one step may use; by default, all that the process may.
    allow_files: whether the graph may read outside its own folder, and write.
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
        allow_files: bool = False,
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

    @classmethod
    async def open(cls, source: Any, **options: Any) -> Self:
        """Load a graph and open a session on it, without holding up the event loop."""
        return await on_worker(lambda: cls(source if isinstance(source, Graph) else load(source), **options))

    @property
    def resources(self) -> ResourceMgr:
        return self._host.resources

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
            _Request(*key).names()
            raise

    def _plan(self, key: tuple[Any, ...]) -> Call:
        self._host.check_open()
        with self._planner.lock:
            if key not in self._calls:
                if len(self._calls) >= MAX_CACHED_PLANS:
                    del self._calls[next(iter(self._calls))]
                self._calls[key] = self._new_call(_Request(*key))
            return self._calls[key]

    def _new_call(self, request: _Request) -> Call:
        graph = expose(self.graph, [Output.parse(name).node for name in request.names()])
        feeds = [_spec(graph, name) for name in request.feeds]
        targets = [Output.parse(name).node for name in request.targets]
        step = cut(graph, feeds, [_fetched(graph, name) for name in request.fetches], targets)
        return Call(self._planner, step, feeds, _packer(request.form))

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


def _request(fetches: Fetches, feeds: Iterable[str], targets: Iterable[str]) -> tuple[Any, ...]:
    """Return the fields of a _Request, as a plain tuple because that is quicker to make."""
    if isinstance(fetches, str):
        return str, (fetches,), tuple(feeds), _names(targets)
    if isinstance(fetches, list | tuple):
        return tuple if isinstance(fetches, tuple) else list, tuple(fetches), tuple(feeds), _names(targets)
    if isinstance(fetches, Mapping):
        return tuple(fetches), tuple(fetches.values()), tuple(feeds), _names(targets)
    raise InvalidArgumentError(f"fetches are a name, a list or a dict of names, not {type(fetches).__name__}")


def _packer(form: Any) -> Callable[[Sequence[Any]], Any]:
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
