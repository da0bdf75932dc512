"""A model with the user's ops and kernels, packed once for any number of workers.

A composed function is sent by cloudpickle, and traced again on the worker. The sessions and variables that it
closes over are sent with the values that they have when it is packed.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray

from graphexec.cluster.joining import granted_cpus
from graphexec.cluster.requests import Request, can_be_pickled, cloudpickle
from graphexec.compose.function import Composed
from graphexec.compose.variable import Variable
from graphexec.errors import AlreadyExistsError, InvalidArgumentError
from graphexec.formats.saver import has_state
from graphexec.framework.registry import KernelDef, kernels_for, register_kernel, registered_ops
from graphexec.graph.graph import Graph
from graphexec.graph.op_syntax import format_row, split_row
from graphexec.graph.op_table import find_op, register_op
from graphexec.graph.weights import Weights
from graphexec.runtime.engine import Engine
from graphexec.runtime.planning.planner import LocalBackend
from graphexec.runtime.runnable import BoundStep, Runnable
from graphexec.runtime.saved_function import SavedFunction
from graphexec.runtime.session import Session
from graphexec.runtime.signature import Signature

opened: list[Session] = []  # what packed models have opened in this worker


class PackedModel:
    """`reference` names the bytes in Ray's object store. `kernels` are the user's kernels among them."""

    def __init__(self, model: Graph | Composed[Any, Any], options: dict[str, Any]) -> None:
        if isinstance(model, Graph):
            ops = {*(node.op for node in model), *model.library.ops()}
            self.kernels = set(_users_kernels(ops))
            payload: Any = _Made(_open_session, model, options)
        else:  # Which ops it needs is known only once it is traced.
            self.kernels = set(filter(can_be_pickled, _users_kernels(registered_ops())))
            ops = {kernel.op for kernel in self.kernels}
            payload = model
        declarations = [_Made(_declare, format_row(op)) for op in map(find_op, ops) if op]
        registrations = [_Made(_register, kernel) for kernel in self.kernels]
        try:
            _Pickler(buffer := io.BytesIO()).dump([declarations, registrations, payload])
        except (pickle.PicklingError, TypeError) as error:
            raise InvalidArgumentError(
                f"the model, or a kernel or an op that it uses, cannot be sent to a worker: {error}. "
                "Create connections and locks inside the op, or in a module that the worker imports."
            ) from error
        self.reference = ray.put(buffer.getvalue())


def unpack(content: bytes) -> Any:
    """On a worker: register the ops and kernels, and return the open Session or the composed function."""
    return pickle.loads(content)[-1]


def _users_kernels(ops: Iterable[str]) -> Iterator[KernelDef]:
    return (kernel for op in ops for kernel in kernels_for(op) if kernel.is_users)


class _Made:
    """Unpickles as `function(*args)`."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._recipe = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """Pickles an object that holds plans, locks or threads as the call that rebuilds it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._sessions: dict[object, _Made] = {}  # one for all the bound steps of each

    def reducer_override(self, value: Any) -> Any:
        match value:
            case Composed():  # Its function goes as state, since that may refer back to it.
                if value._journal is not None:
                    message = f"{value.name} has a journal, which a replica would not keep"
                    raise InvalidArgumentError(f"{message}. Keep it here, and have it call the pool")
                state = value.python, value.options, value.timeout
                return object.__new__, (Composed,), state, None, None, _compose
            case Variable():
                return _variable, (value.read(), value.dtype, value.name)
            case Engine():  # It arrives as its session.
                return _open_session, (value.graph, vars(value.options), _snapshot(value))
            case Session():
                return _itself, (value.engine,)
            case Signature() | SavedFunction():
                entries = "signatures" if isinstance(value, Signature) else "functions"
                return _entry, (value.engine, entries, value.name, value.timeout)
            case BoundStep():
                executable = value.executable
                if not isinstance(executable.backend, LocalBackend) or has_state(executable.graph):
                    raise pickle.PicklingError(
                        "it calls a bound step of a pool, or of a session with variables"
                    )
                key = executable.session
                session = self._sessions.setdefault(
                    key, _Made(_open_session, executable.graph, vars(key.options))
                )
                return _bind, (session, Request.of(executable.entry), executable.pack, value.timeout)
            case Runnable():
                raise pickle.PicklingError(f"it calls {value!r}")
        return super().reducer_override(value)


def _snapshot(engine: Engine) -> Weights | None:
    if not isinstance(engine.backend, LocalBackend):
        raise pickle.PicklingError("it calls a pool")
    return engine.snapshot() if has_state(engine.graph) else None


def _itself(session: Session) -> Session:
    return session


def _with_threads(options: Any) -> Any:
    return {**options, "threads": min(options.get("threads") or granted_cpus(), granted_cpus())}


def _open_session(graph: Graph, options: dict[str, Any], state: Weights | None = None) -> Session:
    opened.append(session := Session(graph, **_with_threads(options)))
    if state is not None:
        session.engine.restore(state)
    return session


def _compose(function: Composed[Any, Any], state: tuple[Any, ...]) -> None:
    python, options, timeout = state
    Composed.__init__(function, python, _with_threads(options))
    function.timeout = timeout
    opened.append(function.session)


def _variable(value: Any, dtype: Any, name: str) -> Variable:
    return Variable(value, dtype, name=name)


def _entry(session: Session, entries: str, name: str, timeout: float | None) -> Any:
    return getattr(session, entries)[name].with_options(timeout=timeout)


def _bind(session: Session, request: Request, pack: Any, timeout: float | None) -> BoundStep:
    return BoundStep(session.engine.uncached(session.graph, *request, pack)).with_options(timeout=timeout)


def _declare(row: str) -> None:
    name, (inputs, outputs, attrs, flags) = split_row(row)
    with suppress(AlreadyExistsError):  # It is one of TensorFlow's.
        register_op(name, inputs=inputs, outputs=outputs, attrs=attrs, stateful="stateful" in flags)


def _register(kernel: KernelDef) -> None:
    how = dict(vars(replace(kernel)))  # A fresh copy holds the fields, and nothing cached.
    op, implementation = how.pop("op"), how.pop("implementation")
    register_kernel(op, **how)(implementation)
