"""`@gx.op`: a Python function as a node."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypedDict, TypeVar, Unpack, overload

from graphexec.compose.concurrent import Exceptions
from graphexec.compose.policy import Policy
from graphexec.compose.recording import open_recorder
from graphexec.errors import InvalidArgumentError

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_OfItems: TypeAlias = Callable[Concatenate[list[T], P], R]
_OfItem: TypeAlias = Callable[Concatenate[T, P], R]


class OpOptions(TypedDict, total=False):
    retries: int
    retry_on: Exceptions
    backoff: float
    timeout: float | None
    concurrency: int | None
    limiter: AbstractAsyncContextManager[Any] | None
    executor: Executor | None


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Callable[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, AsyncIterator[R]], /) -> Callable[P, list[R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Callable[P, R]: ...


class _BatchDecorator(Protocol):
    @overload
    def __call__(self, function: _OfItems[T, P, Coroutine[Any, Any, Iterable[R]]], /) -> _OfItem[T, P, R]: ...
    @overload
    def __call__(self, function: _OfItems[T, P, Iterable[R]], /) -> _OfItem[T, P, R]: ...
    @overload
    def __call__(self, function: Callable[..., Any], /) -> Callable[..., Any]: ...


@overload
def op(*, batch: int, max_wait: float = ..., **options: Unpack[OpOptions]) -> _BatchDecorator: ...
@overload
def op(
    function: Callable[..., Any], /, *, batch: int, max_wait: float = ..., **options: Unpack[OpOptions]
) -> Callable[..., Any]: ...
@overload
def op(function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[OpOptions]) -> Callable[P, R]: ...
@overload
def op(function: Callable[P, AsyncIterator[R]], /, **options: Unpack[OpOptions]) -> Callable[P, list[R]]: ...
@overload
def op(function: Callable[P, R], /, **options: Unpack[OpOptions]) -> Callable[P, R]: ...
@overload
def op(**options: Unpack[OpOptions]) -> _Decorator: ...
def op(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a node of each `gx.function` that calls it. Its options hold wherever it is called.

    An `async def` is awaited on the event loop, and a plain function runs on a thread. An async generator
    emits each item, and its result is the list of them. `__wrapped__` is the bare function.

    retries: how many more tries follow an exception that is one of `retry_on`.
    backoff: the most seconds to wait before the first retry. It doubles for each next, up to a minute.
    timeout: seconds for each try, counted from when it has its slot. Raises DeadlineExceededError.
    concurrency: the most tries at once, over all steps, threads and event loops.
    limiter: an async context manager, such as a rate limiter, that is entered around each try.
    executor: where a plain function runs instead of on a thread, such as a ProcessPoolExecutor.
    batch: the function takes a list of up to this many items and returns a result for each, but is called
        with one. The other options then apply to each list.
    max_wait: seconds that a batch waits to fill.
    """
    if function is None:
        return functools.partial(op, **options)
    policy = Policy(function, **options)
    name = policy.name
    kernel = function if policy.is_async and not options and policy_of(function) is None else policy.call
    outside = policy.call_outside if options else function
    # One that is made inside a body may close over stand-ins, so it is an argument of its own calls.
    is_local = open_recorder() is not None and type(function) is not BuiltinFunctionType

    @functools.wraps(function, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (recorder := open_recorder()) is None:
            return outside(*args, **kwargs)
        if is_local and recorder.restores_closures:
            return recorder.call(name, policy.call_as, (function, *args), kwargs)
        return recorder.call(name, kernel, args, kwargs)

    vars(wrapper).update(_policy=policy, _rewrap=functools.partial(op, **options) if is_local else None)
    return wrapper


async def call(op: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Await an op outside a function's body, as it would run inside one. Type checkers know its result."""
    if (policy := policy_of(op)) is None:
        raise InvalidArgumentError(f"gx.call takes an op, not {op!r}")
    result: R = await policy.call(*[op.__self__] if isinstance(op, MethodType) else (), *args, **kwargs)
    return result


async def call_on_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a stand-in's value. An op keeps its options and its thread. Any other may belong to this one."""
    if policy_of(function) is not None:
        return await call(function, *args, **kwargs)
    result = function(*args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def policy_of(function: Any) -> Policy | None:
    """Return how an op is run, or None for anything but an op."""
    function = function.__func__ if type(function) is MethodType else function
    policy = vars(function).get("_policy") if type(function) is FunctionType else None
    # A decorator may have copied the attribute.
    return policy if policy is not None and function.__code__.co_qualname == "op.<locals>.wrapper" else None
