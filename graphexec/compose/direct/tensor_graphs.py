"""Code that is sure to be pure tensor arithmetic runs as a graph, and so as machine code.

Tracing such code once cannot be told from running it every time. It is sure to be pure if all that it can
reach is arrays, numbers, variables, NumPy's arithmetic and other such code. The arrays are the graph's
inputs, and the rest is its key. It is traced by NumPy's rules, and runs as Python if those cannot be met.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from graphexec.compose import nests
from graphexec.compose.direct import purity
from graphexec.compose.direct.containers import function_items, remake_function
from graphexec.compose.direct.pending import ATOMS
from graphexec.compose.direct.snapshot import Stateful
from graphexec.compose.mistakes import is_users
from graphexec.compose.op import policy_of
from graphexec.compose.static.builder import Rules
from graphexec.compose.static.raw_ops import Ops
from graphexec.compose.static.tensor_math import FUNCTIONS
from graphexec.compose.static.trace import Argument, TracedGraph
from graphexec.compose.static.values import dtype_of
from graphexec.compose.wrapper import is_direct
from graphexec.errors import InvalidArgumentError, OutOfRangeError, UnimplementedError
from graphexec.framework.handles import ResourceHandle
from graphexec.graph.dtypes import RESOURCE
from graphexec.graph.function import Function
from graphexec.runtime.engine import Engine
from graphexec.runtime.execution.workers import on_planning_thread
from graphexec.runtime.planning.executable import Executable
from graphexec.runtime.planning.plan_cache import MAX_CACHED_PLANS
from graphexec.runtime.runnable import Resolved
from graphexec.runtime.tiering.specializations import put_newest

_PURE = {
    *FUNCTIONS, np.zeros, np.ones, np.full, np.eye, np.arange, np.linspace, np.array, np.asarray,
    range, len, abs, min, max, sum, zip, enumerate, reversed, tuple, list, dict, int, float, bool,
}  # fmt: skip
_PURE_IDS = set(map(id, _PURE))
_PURE_OF_OURS = {"cond", "case", "while_loop", "for_loop", "scan", "map", "not_", "and_", "or_", "tensor"}
_OF_VARIABLES = {"assign", "assign_add"}
_VIEWS = ("StridedSlice", "Reshape", "Transpose", "Squeeze", "ExpandDims", "GatherV2")
_MAX_VALUES = 2000


class _ImpureError(Exception):
    """The code can reach something that a graph cannot hold."""


class _Walk:
    """Visits all that some values can reach. It finds their key and the graph's inputs.

    Given `stand_ins`, it builds the values again with those in place of the inputs.
    """

    def __init__(
        self, rules: Rules, numbers_are_inputs: bool, stand_ins: Iterator[Any] | None = None
    ) -> None:
        self.key: list[Any] = [rules, numbers_are_inputs]
        self.inputs: list[tuple[str, Any]] = []
        self._rules, self._numbers_are_inputs, self._stand_ins = rules, numbers_are_inputs, stand_ins
        self._open: set[int] = set()
        self._has_in_place = self._has_variables = False

    def visit(self, value: Any, name: str) -> Any:
        kind = type(value)
        if len(self.key) > _MAX_VALUES and self._rules is Rules.NUMPY:
            raise _ImpureError
        if self._is_input(value):
            self.key.append((kind in ATOMS, _dtype(value)))
            self.inputs.append((name, value))
            return value if self._stand_ins is None else next(self._stand_ins)
        if kind in ATOMS or isinstance(value, np.dtype):
            self.key.append((kind, repr(value) if kind is float else value))
        elif kind is FunctionType and is_users(value.__module__):
            return self._function(value)
        elif kind is partial:
            self.key.append(kind)
            function, args, kwargs = self.visit((value.func, value.args, value.keywords), name)
            return value if self._stand_ins is None else partial(function, *args, **kwargs)
        elif is_direct(value):
            python = self.visit(value.python, name)
            return value if self._stand_ins is None else value._rewrap(python)
        elif (children := nests.children(value)) is not None:
            self.key.append((kind, *children))
            visited = [self.visit(each, key if type(key) is str else name) for key, each in children.items()]
            return value if self._stand_ins is None else nests.maker(value)(visited)
        elif _is_pure(value):
            self._has_variables |= isinstance(value, Stateful)
            self.key.append(value)
        else:
            raise _ImpureError
        return value

    def _is_input(self, value: Any) -> bool:
        if self._rules is not Rules.NUMPY:  # The operands of one op: all but constants and lists of them.
            return not (type(value) in ATOMS or isinstance(value, list | tuple | dict | type | np.dtype))
        if type(value) is np.ndarray or isinstance(value, np.generic):
            return bool(value.dtype.kind in "biuf")
        is_number = type(value) is float or (type(value) is int and abs(value) < 1 << 31)
        return is_number and self._numbers_are_inputs

    def _function(self, function: Any) -> Any:
        facts = purity.facts_of(function.__code__)
        is_pure = not (facts.stores or facts.has_blocks) and all(map(_is_pure_method, facts.methods))
        if not is_pure or id(function) in self._open or policy_of(function) is not None:
            raise _ImpureError
        self._has_in_place |= facts.has_in_place
        self._open.add(id(function))
        self.key.append(_Identity(function.__code__))
        new: dict[Any, Any] = {
            0: self.visit(function.__defaults__, "default"),
            1: self.visit(function.__kwdefaults__, "default"),
        }
        for reference in facts.references:
            value = purity.variable_of(function, reference)
            if isinstance(value, ModuleType):
                self._member(value, reference)
            elif reference.calls_last and not (
                isinstance(value, Ops) or _is_pure_method(reference.attributes[-1])
            ):
                raise _ImpureError
            elif reference.name not in new:
                value = self.visit(value, reference.name)
                new[reference.name] = value if reference.is_global else CellType(value)
        self._open.remove(id(function))
        return (
            function if self._stand_ins is None else remake_function(function, function_items(function) | new)
        )

    def _member(self, module: ModuleType, reference: purity.Reference) -> None:
        """What is reached through a module cannot be replaced by a stand-in, so it must be a constant."""
        value, rest = purity.followed(module, reference.attributes)
        if not (type(value) in ATOMS or _is_pure(value)) or (rest and not isinstance(value, Ops | Stateful)):
            raise _ImpureError
        self.key.append(value)

    def check(self) -> None:
        """`x += y` changes an array in place, which a graph cannot do. On scalars it makes a new one."""
        arrays = [value for _, value in self.inputs if type(value) not in ATOMS]
        if not (arrays or self._has_variables) or (self._has_in_place and np.ndarray in map(type, arrays)):
            raise _ImpureError


class _Identity:
    """Code objects that are equal may differ in their lines, which name nodes."""

    __slots__ = ("_code",)

    def __init__(self, code: object) -> None:
        self._code = code

    def __hash__(self) -> int:
        return id(self._code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._code is self._code


def _dtype(value: Any) -> Any:
    if type(value) in ATOMS:
        return np.dtype(type(value))
    return RESOURCE if isinstance(value, ResourceHandle) else dtype_of(value)


def _is_pure_method(name: str) -> bool:
    return purity.is_read_only(name) or name in _OF_VARIABLES


def _is_pure(value: Any) -> bool:
    if id(value) in _PURE_IDS or isinstance(value, np.ufunc | Stateful | Ops):
        return True
    if type(value) is FunctionType:
        return value.__module__ == "graphexec.compose.control" and value.__name__ in _PURE_OF_OURS
    is_scalar_type = isinstance(value, type) and issubclass(value, np.generic)
    return is_scalar_type or getattr(value, "__self__", None) is math


@contextmanager
def unless_it_fails(executable: Executable) -> Iterator[None]:
    """Let a graph with no effects fail quietly. Run as Python, it then fails or goes on as NumPy does."""
    try:
        yield
    except (InvalidArgumentError, OutOfRangeError, UnimplementedError):
        if executable.is_planned and executable.entry.targets:
            raise


def _apply(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


class TensorGraphs:
    """The graphs that one composed function has traced. Their plans are in its session's plan cache."""

    def __init__(self, engine: Engine, name: str) -> None:
        self._engine, self._name = engine, name
        self._traced: dict[Hashable, TracedGraph | None] = {}
        self.latest: TracedGraph | None = None  # the one that was last found

    def find(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], names: Sequence[str] = ()
    ) -> Resolved | None:
        """Return the executable for a call, and its inputs, or None if the call must run as Python."""
        try:
            return self._find((function, args, kwargs, names), may_trace=True)
        except _ImpureError:
            return None

    async def find_aside(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], names: Sequence[str] = ()
    ) -> Resolved | None:
        """As `find`, with any tracing off the event loop."""
        try:
            return self._find((function, args, kwargs, names), may_trace=False)
        except _ImpureError:
            return None
        except LookupError:
            return await on_planning_thread(
                self._engine.state, lambda: self.find(function, args, kwargs, names)
            )

    def _find(self, call: tuple[Any, ...], may_trace: bool) -> Resolved | None:
        """Python's numbers are inputs if they can be, so that a new one needs no new graph."""
        for numbers_are_inputs in (True, False):
            _visit(walk := _Walk(Rules.NUMPY, numbers_are_inputs), *call)
            walk.check()
            if (key := tuple(walk.key)) not in self._traced:
                if not may_trace:
                    raise LookupError
                put_newest(
                    self._traced, key, self._try_tracing(walk, numbers_are_inputs, call), MAX_CACHED_PLANS
                )
            if graph := self._traced.get(key):
                self.latest = graph
                return self._resolved(graph, walk)
        return None

    def _try_tracing(
        self, walk: _Walk, numbers_are_inputs: bool, call: tuple[Any, ...]
    ) -> TracedGraph | None:
        def body(*stand_ins: Any) -> Any:
            return _apply(*_visit(_Walk(Rules.NUMPY, numbers_are_inputs, iter(stand_ins)), *call))

        try:
            graph = Context().run(TracedGraph, self._name, body, _arguments(walk), Rules.NUMPY)
        except Exception:  # If the code itself is at fault, running it as Python will say so.
            return None
        return None if _returns_a_view(graph.function) else graph

    def of_op(
        self, name: str, build: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Resolved:
        """Return the executable for one of TensorFlow's ops, and its inputs."""
        (walk := _Walk(Rules.TENSORFLOW, False)).visit((args, kwargs), "input")

        def body(*stand_ins: Any) -> Any:
            return _apply(
                build, *_Walk(Rules.TENSORFLOW, False, iter(stand_ins)).visit((args, kwargs), "input")
            )

        if (graph := self._traced.get(key := (name, *walk.key))) is None:
            graph = TracedGraph(name, body, _arguments(walk), Rules.TENSORFLOW)
            put_newest(self._traced, key, graph, MAX_CACHED_PLANS)
        return self._resolved(graph, walk)

    def _resolved(self, graph: TracedGraph, walk: _Walk) -> Resolved:
        cache = self._engine.cache
        values = [np.asarray(value) if type(value) in ATOMS else value for _, value in walk.inputs]
        return cache.get(graph) or cache.add(graph, graph.define), values


def _returns_a_view(function: Function) -> bool:
    """NumPy would give the caller an argument, or a part of one, that it can write through."""
    views = {node.name for node in function.arguments}
    for node in function.nodes:
        if node.op in _VIEWS and node.inputs[0].node in views:
            views.add(node.name)
    return any(result.node in views for result in function.results)


def _visit(
    walk: _Walk, function: Any, args: Sequence[Any], kwargs: dict[str, Any], names: Sequence[str]
) -> tuple[Any, ...]:
    function = walk.visit(function, "function")
    walk.key.append(len(args))
    visited = [walk.visit(each, names[at] if at < len(names) else "input") for at, each in enumerate(args)]
    return function, visited, walk.visit(kwargs, "input")


def _arguments(walk: _Walk) -> list[Argument]:
    return [Argument(name, _dtype(value), type(value) in ATOMS) for name, value in walk.inputs]
