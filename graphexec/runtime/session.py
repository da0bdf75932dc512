"""A session: one graph, its state, and the steps that run on it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Literal, Self, TypeAlias

import graphexec.kernels  # noqa: F401  (registers them)
from graphexec.errors import InvalidArgumentError
from graphexec.formats import checkpoints, fitting
from graphexec.formats.access import AllowFiles, PathLike
from graphexec.formats.load import load
from graphexec.formats.objects import SavedObjects
from graphexec.framework.resources import ResourceMgr
from graphexec.graph.graph import Graph
from graphexec.limits import DEFAULT_MEMORY_LIMIT, limit_memory
from graphexec.runtime.engine import Engine, as_names
from graphexec.runtime.engine import Fetches as Fetches
from graphexec.runtime.execution.interceptor import Watch
from graphexec.runtime.execution.step import close_blocking, close_resources
from graphexec.runtime.execution.tasks import uninterrupted
from graphexec.runtime.execution.workers import on_worker
from graphexec.runtime.options import SessionOptions
from graphexec.runtime.planning.backend import Backend
from graphexec.runtime.planning.planner import LocalBackend
from graphexec.runtime.process.runtime import runtime
from graphexec.runtime.runnable import BoundStep
from graphexec.runtime.saved_function import SavedFunction
from graphexec.runtime.signature import Entries, Signature
from graphexec.runtime.streams import Stream

Feeds: TypeAlias = Mapping[str, Any] | None

_NO_FEEDS: Mapping[str, Any] = {}


class Session:
    """Runs steps of a graph, from any number of coroutines, threads and event loops at once.

    Opening one restores the model's variables and tables, into state that is this session's alone.

    fuse: False runs each node as its own coroutine, with no rewrites and no machine code.
    native: None compiles what is hot in the background, True compiles at the first call with each
        shape, and False leaves everything to NumPy.
    precision: "int8" has machine code multiply by weights in 8 bits, which is faster and less exact.
    threads: the most cores that one step may use; by default, all that the process may. BLAS has one
        setting for the whole process, so this caps it for everybody while one of the session's steps runs.
    allow_files: True, or some folders, where the graph may read and write. By default it reads only
        in its own folder, and writes nowhere.
    memory_limit: the most bytes that one array may take; by default, half of the machine's memory.
    skip_passes: the names of optimising passes to leave out, which helps to find one that is at fault.
    backend: where the steps run and the variables live, if not in this process. A cluster's pool uses it.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        fuse: bool = True,
        native: bool | None = None,
        precision: Literal["float32", "int8"] = "float32",
        threads: int | None = None,
        device: str | None = None,
        allow_files: AllowFiles = False,
        memory_limit: int | None = None,
        skip_passes: Iterable[str] = (),
        backend: Backend | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise InvalidArgumentError(
                f"a Session takes a Graph, not {type(graph).__name__}; call gx.load first"
            )
        limit = DEFAULT_MEMORY_LIMIT if memory_limit is None else memory_limit
        self.graph = graph
        options = SessionOptions(
            fuse, native, threads, device, allow_files, limit, as_names(skip_passes), precision
        )
        self.engine = Engine(graph, options, backend or LocalBackend())
        try:
            if backend is None:
                self.engine.initialize()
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
            await on_worker(runtime.files, work)
        except asyncio.CancelledError:
            if opened:
                await opened[0].aclose()
            raise
        return opened[0]

    @property
    def resources(self) -> ResourceMgr:
        """The variables, tables and other resources that last as long as the session."""
        return self.engine.state.resources

    @cached_property
    def signatures(self) -> Mapping[str, Signature]:
        """A SavedModel's signatures, by name."""
        entries = {name: Signature(name, self.engine) for name in self.graph.signatures}
        return Entries("signature", entries, "Use session.functions, or name tensors in session.run.")

    @cached_property
    def functions(self) -> Mapping[str, SavedFunction]:
        """A TF2 SavedModel's tf.functions, by their path from its root, such as "__call__"."""
        objects = SavedObjects(self.graph)
        found = objects.functions().items()
        entries = {path: SavedFunction(path, objects, number, self.engine) for path, number in found}
        return Entries("function", entries, "Use session.signatures, or name tensors in session.run.")

    def save(self, prefix: PathLike) -> None:
        """Write the variables and tables as a TensorFlow checkpoint: PREFIX.index and PREFIX.data-*.

        However it is stopped, an earlier checkpoint of that name stays whole until this one is. If the
        folder has a file called "checkpoint", that then names this one as the latest.
        """
        if not os.path.basename(prefix) or os.path.isdir(prefix):
            example = os.path.join(prefix, "model")
            raise InvalidArgumentError(
                f"a checkpoint is named by a prefix such as {example!r}, not by a folder"
            )
        checkpoints.write(os.fspath(prefix), self.engine.snapshot())

    def restore(self, checkpoint: PathLike) -> None:
        """Replace the variables and tables with a checkpoint's, named by its prefix, a file or a folder.

        If a tensor is missing from it, or has another dtype or shape, this raises and changes nothing.
        """
        with limit_memory(self.engine.options.memory_limit):
            weights = checkpoints.load_checkpoint(checkpoint, allow_files=self.engine.options.allow_files)
        self.engine.restore(fitting.fitted(self.graph, weights))

    async def asave(self, prefix: PathLike) -> None:
        """As `save`, off the event loop. Once it has begun, cancelling waits for it to end."""
        await on_worker(runtime.files, lambda: self.save(prefix))

    async def arestore(self, checkpoint: PathLike) -> None:
        """As `restore`, off the event loop. Once it has begun, cancelling waits for it to end."""
        await on_worker(runtime.files, lambda: self.restore(checkpoint))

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
        feeds = as_feeds(feeds)
        return await self.engine.executable(fetches, feeds, targets).run(list(feeds.values()), timeout)

    def run_sync(
        self,
        fetches: Fetches = (),
        feeds: Feeds = None,
        *,
        targets: Iterable[str] = (),
        timeout: float | None = None,
    ) -> Any:
        """As `run`, but blocking. Needs no event loop, and also works inside one."""
        feeds = as_feeds(feeds)
        return self.engine.executable(fetches, feeds, targets).run_sync(list(feeds.values()), timeout)

    def bind(
        self, fetches: Fetches = (), feeds: Iterable[str] = (), *, targets: Iterable[str] = ()
    ) -> BoundStep:
        """Plan a step once, and return a function from its feeds' values to its results."""
        return BoundStep(self.engine.executable(fetches, as_names(feeds), targets))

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
        feeds = as_feeds(feeds)
        executable = self.engine.executable(fetches, feeds, targets)
        return Stream(partial(executable.run, list(feeds.values()), timeout), watch)

    def close(self) -> None:
        """Cancel the steps that are running. The session's resources close when the last has ended."""
        self.engine.refuse_steps()
        self.engine.state.stop_steps()
        close_blocking(self.engine.state.release())

    async def aclose(self, grace: float = 0.0) -> None:
        """Refuse new steps, give the running ones `grace` seconds, cancel the rest, and await them."""
        self.engine.refuse_steps()
        await close_resources(self.engine.state.release())
        idle = asyncio.wrap_future(self.engine.state.idle)
        try:
            if grace and not idle.done():
                await asyncio.wait([idle], timeout=grace)
        finally:
            self.engine.state.stop_steps()
            await uninterrupted(idle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def as_feeds(feeds: Feeds) -> Mapping[str, Any]:
    if type(feeds) is dict or isinstance(feeds, Mapping):
        return feeds
    if feeds is not None:
        raise InvalidArgumentError(f"feeds are a dict from names to values, not {type(feeds).__name__}")
    return _NO_FEEDS
