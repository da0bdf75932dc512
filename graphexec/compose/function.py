"""`@gx.function`: a plain Python function whose ops run as a graph."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

import numpy as np

from graphexec.compose import telemetry
from graphexec.compose.direct.body import Body, Shared
from graphexec.compose.direct.dispatch import DirectExecutable
from graphexec.compose.direct.sharing import Sharing
from graphexec.compose.direct.tensor_graphs import TensorGraphs, unless_it_fails
from graphexec.compose.direct.tracebacks import hide_our_frames
from graphexec.compose.durable import DurableCall, RunStore
from graphexec.compose.mistakes import mistake
from graphexec.compose.op import policy_of
from graphexec.compose.recording import current, open_recorder
from graphexec.compose.static.calls import AN_OBJECT, CallTracer, outline
from graphexec.compose.static.export import to_graph
from graphexec.compose.static.trace import TracedGraph
from graphexec.compose.wrapper import Wrapper
from graphexec.errors import InvalidArgumentError
from graphexec.graph.displayed import Displayed
from graphexec.graph.graph import Graph
from graphexec.runtime.execution.interceptor import Watch
from graphexec.runtime.execution.tasks import run_blocking
from graphexec.runtime.planning.executable import Executable
from graphexec.runtime.report import Report
from graphexec.runtime.runnable import Resolved
from graphexec.runtime.session import Session
from graphexec.runtime.streams import Stream
from graphexec.system import denormals

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class FunctionOptions(TypedDict, total=False):
    static: bool
    # As for a Session.
    fuse: bool
    native: bool | None
    threads: int | None
    allow_files: bool
    memory_limit: int | None


class _Decorator(Protocol):
    def __call__(self, python: Callable[P, R], /) -> Composed[P, R]: ...


@overload
def function(python: Callable[P, R], /, **options: Unpack[FunctionOptions]) -> Composed[P, R]: ...
@overload
def function(**options: Unpack[FunctionOptions]) -> _Decorator: ...
def function(python: Callable[..., Any] | None = None, /, **options: Unpack[FunctionOptions]) -> Any:
    """Make a plain function's ops run as a graph: each starts as soon as its arguments are ready.

    It gives what the same code gives with each op awaited in turn, or raises TraceError.

    static: trace the body once for each set of dtypes, as `jax.jit` does, and never run it again.
    options: the rest are a Session's.
    """
    return partial(function, **options) if python is None else Composed(python, options)


class Composed(Wrapper, Displayed, Generic[P, R]):
    """What `gx.function` returns. Called inside another, its ops join that one's graph."""

    _watch = staticmethod(telemetry.is_an_op)
    _journal: RunStore | None = None
    run_id: str | None = None
    __wrapped__: Callable[P, R]

    def __init__(self, python: Callable[P, R], options: FunctionOptions) -> None:
        super().__init__(python, options.get("static", False))
        self.options = options
        self.name: str = getattr(python, "__name__", type(python).__name__)
        _check_is_plain(python, self.name)
        functools.update_wrapper(self, python, updated=())
        self._look_like_an_async_def()
        self._signature = inspect.signature(python)
        self._tracer = CallTracer(self.name, self._signature)
        self.session = Session(Graph(), **{key: value for key, value in options.items() if key != "static"})  # type: ignore[arg-type]
        if not self.is_static:
            self.session.engine.state.float_mode = denormals.keeping  # as NumPy does
        self._graphs = TensorGraphs(self.session.engine, self.name)
        self._direct = DirectExecutable(self.session.engine.state)
        self._latest: list[Any] = [None]  # for `picture`: the last graph, or the outline of the last call

    def _rewrap(self, python: Callable[..., Any]) -> Wrapper:
        return Composed(python, self.options)

    def _look_like_an_async_def(self) -> None:
        """Frameworks decide by `inspect.iscoroutinefunction` whether to await a handler."""
        self.__name__, self.__code__ = self.name, _an_async_def.__code__
        self.__defaults__ = self.__kwdefaults__ = None
        self.__annotations__ = getattr(self.python, "__annotations__", {})

    def __repr__(self) -> str:
        return f"<gx.function {self.name}{self._signature}>"

    @overload
    def __get__(self, instance: None, owner: type) -> Composed[P, R]: ...
    @overload
    def __get__(self: Composed[Concatenate[Any, Q], R], instance: object, owner: type) -> Composed[Q, R]: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        """With `static=True`, each instance gets a function of its own, and so its own traces."""
        if instance is None:
            return self
        if not self.is_static:
            return self._as_method._bound_to(instance)
        key = f"_gx_{id(self)}"
        bound = vars(instance).get(key)
        if bound is None or bound.python.__self__ is not instance:  # A copy starts with the original's.
            bound = vars(instance)[key] = Composed(MethodType(self.python, instance), self.options)
        return bound

    @functools.cached_property
    def _as_method(self) -> Composed[Any, R]:
        return Composed(MethodType(self.python, AN_OBJECT), self.options)

    def _bound_to(self, instance: Any) -> Any:
        bound = copy.copy(self)
        bound.python = bound.__wrapped__ = MethodType(self.python.__func__, instance)  # type: ignore[attr-defined]
        return bound

    def with_options(
        self,
        *,
        timeout: float | None = None,
        watch: Watch | None = None,
        journal: RunStore | None = None,
        run_id: str | None = None,
    ) -> Self:
        """Return a twin with a time-out in seconds, a choice of nodes for `stream`, or a journal.

        With a `journal` and a `run_id`, a call starts that run, resumes it, or returns its recorded result.
        """
        twin = super().with_options(timeout=timeout, watch=watch)
        twin._journal, twin.run_id = journal or self._journal, self.run_id if run_id is None else run_id
        if twin._journal is not None and not isinstance(twin._journal, RunStore):
            raise InvalidArgumentError(f"journal is a gx.Journal, not a {type(journal).__name__}")
        if twin.run_id is not None and twin._journal is None:
            raise InvalidArgumentError("a run_id needs a journal")
        if twin._journal is not None and self.is_static:
            raise InvalidArgumentError(
                f"{self.name} is static, so it cannot have a journal. In a function that has, it is one op"
            )
        return twin

    # Running

    def resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        return self._tensor_graph(args, kwargs) or self._own_executable(args, kwargs)

    def _tensor_graph(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved | None:
        if open_recorder() is not None:
            raise mistake(
                f"{self.name} cannot run inside another function's body.", f"Call it as {self.name}(...)."
            )
        if not self._may_be_a_graph(args, kwargs):
            return None
        return self._noted(self._graphs.find(self.python, args, kwargs, self._tracer.names))

    def _may_be_a_graph(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        return not self.is_static and self._journal is None and _has_tensors(args, kwargs)

    def _noted(self, found: Resolved | None) -> Resolved | None:
        self._latest[0] = self._graphs.latest
        return found

    def _own_executable(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        if self.is_static:
            graph, values = self._tracer.static(self.python, args, kwargs)
            self._latest[0], cache = graph, self.session.engine.cache
            return cache.get(graph) or cache.add(graph, graph.define), values
        self.session.engine.state.check_open()
        self._latest[0] = [*map(outline, args)], {name: outline(value) for name, value in kwargs.items()}
        if self._journal is None:
            return self._run_body(args, kwargs)
        if self.run_id is None:
            raise InvalidArgumentError("a journal needs a run_id: use .with_options(run_id=...)")
        arguments = self._signature.bind(*args, **kwargs).arguments
        call = DurableCall(self.name, arguments, self._direct.session, partial(self._run_body, args, kwargs))
        return self._journal.resolve(self.run_id, call)

    def _run_body(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        shared = Shared(self._graphs, sharing=None if self._journal is None else Sharing())
        named = [*zip(self._tracer.names, args, strict=False), *kwargs.items()]
        return self._direct, [Body(shared, self.python, args, kwargs), named]

    def _runner(self, executable: Executable) -> Callable[..., Coroutine[Any, Any, Any]]:
        """Return `executable.run`, with spans if they would go anywhere."""
        if (tracer := telemetry.tracer()) is None:
            return executable.run
        return partial(telemetry.Spans(tracer, self.name, self.run_id).run, executable)

    async def _run(self, args: Sequence[Any], kwargs: dict[str, Any], compile_now: bool = False) -> Any:
        try:
            if self._may_be_a_graph(args, kwargs):
                found = await self._graphs.find_aside(self.python, args, kwargs, self._tracer.names)
                if found := self._noted(found):
                    with unless_it_fails(found[0]):
                        return await self._runner(found[0])(found[1], self.timeout, compile_now=compile_now)
            executable, values = self._own_executable(args, kwargs)
            return await self._runner(executable)(values, self.timeout, compile_now=compile_now)
        except Exception as error:
            hide_our_frames(error)
            raise

    def sync(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run and wait. Needs no event loop, and also works inside one."""
        try:
            if found := self._tensor_graph(args, kwargs):
                with unless_it_fails(found[0]):
                    return cast(R, self._run_sync(*found))
            return cast(R, self._run_sync(*self._own_executable(args, kwargs)))
        except Exception as error:
            hide_our_frames(error)
            raise

    def _run_sync(self, executable: Executable, values: Sequence[Any]) -> Any:
        if (run := self._runner(executable)) == executable.run:
            return executable.run_sync(values, self.timeout)
        return run_blocking(run(values, self.timeout))

    def stream(self, /, *args: P.args, **kwargs: P.kwargs) -> Stream:
        """Run with `async with`, and read each op's result as it lands."""
        executable, values = self.resolve(args, kwargs)
        return Stream(partial(self._runner(executable), values, self.timeout), self._watch)

    async def warm(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run once, effects and all, and return once its tensor work has been compiled."""
        result: R = await self._run(args, kwargs, compile_now=True)
        return result

    def inline(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call it inside another function. So does a plain call, which type checkers want awaited."""
        result: R = current().call_runnable(self, args, kwargs)
        return result

    def explain(self) -> Report:
        reports = [each.plan().explain() for _, each in self.session.engine.cache.items()]
        if self.is_static or isinstance(self._latest[0], TracedGraph):
            return Report.joining(f"{self.name} runs as a graph. It has traced {len(reports)}.", reports)
        return Report.joining(
            f"{self.name} runs its body at each call, and has {len(reports)} graphs of tensor ops.", reports
        )

    # Tracing

    def trace(self, /, *args: P.args, **kwargs: P.kwargs) -> Graph:
        """Return the graph for arguments of these dtypes. It can be saved if it has only tensor ops."""
        graph = self.traced(args, kwargs)
        return to_graph(graph.function, graph.result_types)

    def traced(self, args: Sequence[Any], kwargs: dict[str, Any]) -> TracedGraph:
        if self.is_static:
            graph = self._tracer.static(self.python, args, kwargs)[0]
        else:
            graph = self._tracer.picture(self.python, args, kwargs)
        self._latest[0] = graph
        return graph

    def picture(self) -> TracedGraph | None:
        """Return the graph of the last call or trace, if there has been one."""
        latest = self._latest[0]
        return self.traced(*latest) if isinstance(latest, tuple) else latest

    def sketch(self) -> TracedGraph:
        """Return `picture`, or if there is none, the graph for arguments that are Python objects."""
        return self.picture() or self.traced(*self._tracer.unknown_arguments())

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...


async def _an_async_def(*args: Any, **kwargs: Any) -> None: ...


def _check_is_plain(python: Callable[..., Any], name: str) -> None:
    if inspect.iscoroutinefunction(python) and not isinstance(python, Composed) and policy_of(python) is None:
        raise mistake(
            f"{name} is an `async def`, but a gx.function awaits its ops for you.",
            "Write `def`, drop each `await`, and put @gx.op on the async functions that it calls.",
        )
    if inspect.isgeneratorfunction(python) or inspect.isasyncgenfunction(python):
        raise mistake(
            f"{name} yields, but a gx.function returns once.",
            "Call gx.emit in an op, and read what it sends with .stream(...).",
        )


def _has_tensors(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return any(isinstance(each, (np.ndarray, np.generic)) for each in (*args, *kwargs.values()))
