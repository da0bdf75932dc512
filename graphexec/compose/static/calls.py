"""Tracing a `gx.function` for the arguments of a call: to run it if it is static, and to draw it."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from graphexec.compose.mistakes import TraceError
from graphexec.compose.static.builder import Rules
from graphexec.compose.static.trace import Argument, TracedGraph
from graphexec.compose.static.values import dtype_of, is_tensor
from graphexec.system.forks import renewed_after_fork

AN_OBJECT: Any = object()  # stands for an argument of which nothing is known


def outline(value: Any) -> Any:
    """Return what a picture needs of an argument, without keeping the caller's data alive."""
    if isinstance(value, (np.ndarray, np.generic)):
        return np.empty(0, value.dtype)
    return value if type(value) in (bool, int, float, type(None)) else AN_OBJECT


class CallTracer:
    """It traces any function that has one signature, as a method does whatever it is bound to."""

    def __init__(self, name: str, signature: inspect.Signature) -> None:
        self._name, self._signature = name, signature
        parameters = signature.parameters.values()
        self.names = [each.name for each in parameters if each.kind <= each.VAR_POSITIONAL]
        is_plain = all(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
        self._arity = len(parameters) if is_plain else None
        self._static: dict[Hashable, TracedGraph] = {}
        self._lock = renewed_after_fork(threading.RLock())

    def static(
        self, python: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[TracedGraph, Sequence[Any]]:
        """Return the one graph for arguments of these dtypes, and the values of its feeds."""
        is_complete = not kwargs and len(args) == self._arity
        if is_complete and (graph := self._static.get(tuple(map(dtype_of, args)))):
            return graph, args
        bound = self._bound(args, kwargs)
        values = [*bound.args, *bound.kwargs.values()]
        key = (*map(dtype_of, values), *bound.kwargs)
        with self._lock:
            if key not in self._static:
                self._static[key] = self._trace(python, bound, Rules.STATIC, with_values=False)
        return self._static[key], values

    def picture(self, python: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> TracedGraph:
        """If the body needs its Python arguments' values, the graph is the one for those values."""
        bound, errors = self._bound(args, kwargs), []
        for rules, with_values in (Rules.PICTURE, False), (Rules.PICTURE, True), (Rules.SKETCH, True):
            try:
                return self._trace(python, bound, rules, with_values)
            except TraceError as error:
                errors.append(error)
        raise errors[0]

    def unknown_arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Return an object for each parameter that has no default."""
        parameters = self._signature.parameters.values()
        needed = [x for x in parameters if x.default is x.empty and x.kind is not x.VAR_KEYWORD]
        keywords = {each.name: AN_OBJECT for each in needed if each.kind is each.KEYWORD_ONLY}
        return [AN_OBJECT] * (len(needed) - len(keywords)), keywords

    def _bound(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        (bound := self._signature.bind(*args, **kwargs)).apply_defaults()
        return bound

    def _trace(
        self, python: Callable[..., Any], bound: inspect.BoundArguments, rules: Rules, with_values: bool
    ) -> TracedGraph:
        count, values = len(bound.args), [*bound.args, *bound.kwargs.values()]
        # All that `*rest` takes are called "rest".
        names = [*(self.names[min(at, len(self.names) - 1)] for at in range(count)), *bound.kwargs]

        def body(*stand_ins: Any) -> Any:
            given = [
                value if with_values and not is_tensor(value) and value is not AN_OBJECT else stand_in
                for stand_in, value in zip(stand_ins, values, strict=True)
            ]
            return python(*given[:count], **dict(zip(bound.kwargs, given[count:], strict=True)))

        return TracedGraph(self._name, body, list(map(Argument, names, map(dtype_of, values))), rules)
