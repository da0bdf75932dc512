"""Adding nodes: any op, a call of Python, and the ways between tensors and Python objects."""

from __future__ import annotations

import gc
import inspect
import operator
import reprlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from graphexec.compiler.passes.python_calls import PYTHON
from graphexec.compose import nests
from graphexec.compose.mistakes import TraceError, mistake, users_frame
from graphexec.compose.recording import current, refuse_coroutines
from graphexec.compose.static.builder import Effects, Rules, current_builder
from graphexec.compose.static.values import (
    Number,
    PyObject,
    Symbolic,
    Tensor,
    describe_dtype,
    dtype_of,
    is_symbolic,
    is_tensor,
)
from graphexec.errors import InvalidArgumentError
from graphexec.graph import tensors
from graphexec.graph.attrs import PythonValue
from graphexec.graph.dtypes import VARIANT, DType
from graphexec.runtime.runnable import Runnable

_NARROW: dict[Any, DType] = {
    np.dtype(np.float64): np.dtype(np.float32),
    np.dtype(np.int64): np.dtype(np.int32),
}


def located(name: str) -> str:
    """Name a node that has no name of the user's after the user's line, so that errors lead there."""
    return f"{name}_line{users_frame().f_lineno}"


def as_tensor(value: Any, dtype: DType | None = None) -> Any:
    if type(value) is Number:
        return _from_number(value, _NARROW.get(value.dtype, value.dtype) if dtype is None else dtype)
    if isinstance(value, Tensor):
        if dtype is not None and value.dtype != dtype:
            wanted = describe_dtype(dtype)
            raise mistake(
                f"Expected {wanted}, but got {describe_dtype(value.dtype)}: tensors are never promoted.",
                f"Cast it with .astype({wanted!r}).",
            )
        return value
    if dtype == VARIANT:
        return as_object(value)
    if not nests.holds(value, is_symbolic):
        array = constant_array(value, dtype)
        return current_builder().add(
            "Const", "Const", (), {"value": array, "dtype": array.dtype}, [array.dtype]
        )[0]
    if dtype is None:
        raise mistake(
            "The dtype of a Python object is not known until the graph runs.",
            "State it with gx.tensor(value, np.float32).",
        )
    return python("tensor", partial(tensors.convert, dtype=dtype), value, dtype=dtype)


def _from_number(number: Number, dtype: DType) -> Any:
    builder = current_builder()
    # NumPy refuses a number that a small integer cannot hold, where a cast would wrap it.
    may_wrap = (
        builder.rules is Rules.NUMPY and dtype.kind in "iu" and (dtype.itemsize < 4 or dtype.kind == "u")
    )
    if may_wrap or not (
        np.can_cast(number.dtype, dtype, "same_kind") or number.dtype.kind + dtype.kind == "iu"
    ):
        raise mistake(f"A Python number cannot be {describe_dtype(dtype)} here.", "Cast it with .astype.")
    if dtype == number.dtype:
        return Tensor(number._builder, number._output, dtype)
    return builder.add(located("Cast"), "Cast", [number], {"SrcT": number.dtype, "DstT": dtype}, [dtype])[0]


def constant_array(value: Any, dtype: DType | None = None) -> Any:
    refuse_coroutines(value)
    try:
        if dtype is None and not is_tensor(value):
            dtype = _NARROW.get(np.asarray(value).dtype)
        return tensors.read_only(tensors.convert(value, dtype).copy())
    except (InvalidArgumentError, ValueError) as error:
        raise mistake(
            f"{reprlib.repr(value)} cannot be this tensor: {error}.",
            "A Python number takes the dtype of the tensor beside it, which .astype can change.",
        ) from None


def as_object(value: Any, fresh: bool = False) -> Any:
    """Return one traced Python object. With `fresh`, a run may change it without the next run seeing that."""
    if isinstance(value, PyObject):
        return value
    refuse_coroutines(value)
    leaves, build = split(value, fresh)
    if leaves or fresh:
        return _glue("build", lambda *given: build(iter(given)), leaves, VARIANT)
    _refuse_python()
    return python_constant("constant", _baked(value))


def split(value: Any, fresh: bool) -> tuple[list[Any], nests.Build]:
    for each in filter(gc.is_tracked, nests.walk(value)):
        _refuse_hidden(each)
    return nests.split(value, lambda each: isinstance(each, Tensor | PyObject), fresh, _baked)


def split_results(value: Any) -> tuple[list[Any], nests.Build]:
    """Split what a function returns. Each caller gets arrays of its own."""
    arrays, build = nests.split(
        value, lambda each: type(each) is np.ndarray and is_tensor(each) and each.ndim > 0
    )
    leaves, build = split(build(map(as_tensor, arrays)), fresh=True)
    refuse_numbers(leaves)
    return leaves, build


def refuse_numbers(leaves: Sequence[Any]) -> None:
    """A Python number would come out of a branch, a loop or the graph as one of NumPy's."""
    if current_builder().rules is Rules.NUMPY and Number in map(type, leaves):
        raise mistake("A Python number cannot leave a graph.")


def _refuse_python() -> None:
    if current_builder().rules is Rules.NUMPY:
        raise mistake("This is not tensor arithmetic.")


def _baked(value: Any) -> Any:
    """Return a constant for a graph to keep. Every call shares it, so a static function's must not change."""
    if type(value) is np.ndarray:
        return tensors.read_only(value.copy())
    if current_builder().rules in (Rules.STATIC, Rules.NUMPY) and not nests.holds(value, _is_mutable):
        return value
    if type(value) is tuple:
        return tuple(map(_baked, value))
    if current_builder().rules in (Rules.STATIC, Rules.NUMPY):
        raise mistake(
            f"A {type(value).__name__} can change, but a static function would give every call the same one.",
            "Pass it as an argument, make it inside a @gx.op, use a tuple, or drop static=True.",
        )
    return value


def _is_mutable(value: Any) -> bool:
    """What is hashed by its value cannot change. Nor, for our purposes, can code."""
    hashing: Any = type(value).__hash__
    is_code = callable(value) and (
        inspect.isroutine(value) or isinstance(value, type | partial | Runnable | np.ufunc)
    )
    is_atom = (
        value is None or value is ... or isinstance(value, Enum | ModuleType | slice) or type(value) is object
    )
    return not (is_code or is_atom) and (hashing is None or hashing is object.__hash__)


def _refuse_hidden(value: Any) -> None:
    """An object that cannot be taken apart would reach the user with a stand-in still inside it."""
    if isinstance(value, Symbolic | FunctionType | ModuleType | type) or nests.children(value) is not None:
        return
    if nests.holds(gc.get_referents(value), is_symbolic):
        raise mistake(
            f"A {type(value).__name__} holds a traced value, which the graph cannot fill in.",
            "Use a list, a tuple, a dict or a dataclass, or make it inside a @gx.op.",
        )


def python_constant(name: str, value: Any, dtype: DType = VARIANT) -> Any:
    attrs = {"dtype": dtype, PYTHON: PythonValue(value)}
    return current_builder().add(name, "PyConst", (), attrs, [dtype])[0]


def python(name: str, function: Callable[..., Any], *args: Any, dtype: DType = VARIANT) -> Any:
    """Add a node that calls a brief function in place, if anything reads its result."""
    return _glue(name, function, list(map(as_input, args)), dtype)


def _glue(name: str, function: Callable[..., Any], inputs: Sequence[Symbolic], dtype: DType) -> Any:
    async def glue(*inputs: Any) -> Any:
        return function(*inputs)

    return python_node(located(name), guarded(glue, inputs), inputs, [dtype], _in_order(inputs, False))[0]


def as_input(value: Any) -> Any:
    return value if isinstance(value, Tensor) else as_object(value)


def python_call(
    name: str,
    function: Callable[..., Awaitable[Any]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    is_method: bool = False,
    **attrs: Any,
) -> Any:
    """Add a node that awaits `function(*args, **kwargs)`, whether or not anything reads its result."""
    inputs = list(map(as_input, [*args, *kwargs.values()]))
    count, keywords = len(args), tuple(kwargs)

    def by_keyword(*given: Any) -> Awaitable[Any]:
        return function(*given[:count], **dict(zip(keywords, given[count:], strict=True)))

    kernel = guarded(by_keyword if keywords else function, inputs)
    return python_node(name, kernel, inputs, [VARIANT], _in_order(inputs, True, is_method), **attrs)[0]


def _in_order(inputs: Sequence[Symbolic], must_run: bool, is_method: bool = False) -> Effects:
    """A method call writes to its object, and so keeps its place among all the uses of that."""
    uses: dict[Any, bool] = {each._root: False for each in inputs if isinstance(each, PyObject)}
    return Effects(must_run, {**uses, inputs[0]._root: True} if is_method else uses)


def guarded(function: Callable[..., Any], inputs: Sequence[Symbolic]) -> Callable[..., Any]:
    """Have tensors reach a function as NumPy scalars or read-only arrays, since others hold them too."""
    if not any(map(is_tensor, inputs)):
        return function
    forms = [_as_number if type(x) is Number else _as_array if is_tensor(x) else _as_it_is for x in inputs]
    return lambda *given: function(*map(operator.call, forms, given))


def _as_number(value: Any) -> Any:
    return value.item()


def _as_array(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else tensors.read_only(value)


def _as_it_is(value: Any) -> Any:
    return value


def python_node(
    name: str,
    kernel: Callable[..., Awaitable[Any]],
    inputs: Sequence[Symbolic],
    output_types: Sequence[DType],
    effects: Effects = Effects(),  # noqa: B008  (it is immutable)
    op: str = "PyCall",
    **attrs: Any,
) -> list[Any]:
    _refuse_python()
    current().call_site()
    attrs |= {"Tin": tuple(map(dtype_of, inputs)), "Tout": tuple(output_types), PYTHON: PythonValue(kernel)}
    return current_builder().add(name, op, inputs, attrs, output_types, effects)


@contextmanager
def at_the_users_line(what: str) -> Iterator[None]:
    """Give the place of the mistake to an error from a layer that knows nothing of tracing."""
    try:
        yield
    except TraceError:
        raise
    except InvalidArgumentError as error:
        raise mistake(f"{what}: {error}") from None
