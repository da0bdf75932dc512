"""`Pool`: a session's interface, served by replicas on a Ray cluster."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from graphexec.cluster.composed import define_call
from graphexec.cluster.joining import join_ray
from graphexec.cluster.packing import PackedModel
from graphexec.cluster.remote import RemoteBackend
from graphexec.cluster.replica_set import ReplicaSet
from graphexec.compose.function import Composed
from graphexec.compose.static.values import dtype_of
from graphexec.errors import FailedPreconditionError, InvalidArgumentError
from graphexec.graph.graph import Graph
from graphexec.runtime.execution.tasks import run_blocking, uninterrupted
from graphexec.runtime.execution.workers import on_worker
from graphexec.runtime.process.runtime import runtime
from graphexec.runtime.report import Report
from graphexec.runtime.runnable import BoundStep, Resolved, Runnable
from graphexec.runtime.session import Feeds, Fetches, Session
from graphexec.runtime.signature import Signature

# Enough steps in flight that a replica has its next one while a result is on its way back.
_STEPS_PER_CPU = 4


class Pool(Runnable):
    """Replicas of a graph or a composed function. Enter it with `async with`, or `with`.

    A graph's pool has a session's `run`, `run_sync`, `bind` and `signatures`. A function's pool is called
    as the function is. A step that changes state is refused. Starts a local Ray cluster if there is none.

    replicas: how many actors hold the model.
    cpus: what each asks Ray for, and so how many threads it uses.
    retries: how often a step runs again because its replica died.
    retry_python_ops: whether a step that may have had effects does, too.
    start_timeout: seconds to wait for the replicas to start, or for one to come back when all have died.
    actor_options: more options for Ray's actors, such as `resources` or `runtime_env`.
    options: a Session's, for a graph.
    """

    def __init__(
        self,
        model: Graph | Composed[Any, Any],
        *,
        replicas: int = 1,
        cpus: float = 1,
        retries: int = 3,
        retry_python_ops: bool = False,
        start_timeout: float = 300.0,
        actor_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(model, Graph | Composed):
            raise InvalidArgumentError(f"a Pool takes a Graph or a gx.function, not {type(model).__name__}")
        if isinstance(model, Composed) and options:
            raise InvalidArgumentError(f"give {', '.join(options)} to gx.function, not to its Pool")
        for name, count, least in ("replicas", replicas, 1), ("retries", retries, 0):
            if not isinstance(count, int) or count < least:
                raise InvalidArgumentError(f"{name} must be an integer, at least {least}, but is {count!r}")
        self.replicas, self._model, self._options = replicas, model, options
        self._actor_options = {"num_cpus": cpus, **(actor_options or {})}
        self._backend, self._start_timeout = RemoteBackend(retries, retry_python_ops), start_timeout
        self.concurrency = max(self.concurrency, _STEPS_PER_CPU * replicas * max(1, int(cpus)))
        graph = model if isinstance(model, Graph) else Graph()
        self._front = Session(graph, backend=self._backend, **options)
        if isinstance(model, Composed):
            self.name, self.timeout, self._watch = model.name, model.timeout, model._watch

    def __repr__(self) -> str:
        return f"<Pool of {self.replicas} replicas: {self._model!r}>"

    @property
    def signatures(self) -> Mapping[str, Signature]:
        """A SavedModel's signatures, by name."""
        return self._session.signatures

    async def run(
        self,
        fetches: Fetches = (),
        feeds: Feeds = None,
        *,
        targets: Iterable[str] = (),
        timeout: float | None = None,
    ) -> Any:
        """As `Session.run`. Raises UnavailableError if its replica died and it may not run again."""
        return await self._session.run(fetches, feeds, targets=targets, timeout=timeout)

    def run_sync(
        self,
        fetches: Fetches = (),
        feeds: Feeds = None,
        *,
        targets: Iterable[str] = (),
        timeout: float | None = None,
    ) -> Any:
        """As `run`, but blocking."""
        return self._session.run_sync(fetches, feeds, targets=targets, timeout=timeout)

    def bind(
        self, fetches: Fetches = (), feeds: Iterable[str] = (), *, targets: Iterable[str] = ()
    ) -> BoundStep:
        """As `Session.bind`."""
        step = self._session.bind(fetches, feeds, targets=targets)
        step.concurrency = self.concurrency
        return step

    def explain(self) -> Report:
        for _, executable in self._front.engine.cache.items() if isinstance(self._model, Composed) else ():
            return executable.plan().explain()
        return Report.of(f"{self!r} has not been called.")

    @property
    def _session(self) -> Session:
        if isinstance(self._model, Composed):
            raise InvalidArgumentError(f"{self!r} has no named tensors; call it as you would the function")
        self._backend.started()
        return self._front

    def resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        if not isinstance(self._model, Composed):
            raise InvalidArgumentError(f"{self!r} cannot be called; use its run, bind or signatures")
        self._backend.started()
        cache, key = self._front.engine.cache, (*map(dtype_of, [*args, *kwargs.values()]), *kwargs)
        executable = cache.get(key) or cache.add(key, partial(define_call, self._model, args, kwargs))
        return executable, [(args, kwargs)]

    async def _start(self) -> None:
        self._front.engine.state.check_open()
        if self._backend.replicas is not None:
            raise FailedPreconditionError("the pool has been entered already")
        packed = await on_worker(runtime.files, lambda: PackedModel(self._model, self._options))
        replicas = ReplicaSet(packed.reference, self.replicas, self._actor_options, self._start_timeout)
        self._backend.replicas, self._backend.kernels = replicas, packed.kernels
        for signature in self._front.signatures.values():
            signature.concurrency = self.concurrency
        try:
            await replicas.started()
        except BaseException:
            self._front.close()
            replicas.kill()
            raise

    async def aclose(self, grace: float = 0.0) -> None:
        """Refuse new steps, give the running ones `grace` seconds, cancel the rest, and end the replicas."""
        was_open = not self._front.engine.state.closed
        try:
            await self._front.aclose(grace)
        finally:
            if was_open and self._backend.replicas is not None:
                await uninterrupted(self._backend.replicas.close())

    async def __aenter__(self) -> Self:
        join_ray()
        await self._start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        join_ray()
        run_blocking(self._start())
        return self

    def __exit__(self, *exception: object) -> None:
        run_blocking(self.aclose())
