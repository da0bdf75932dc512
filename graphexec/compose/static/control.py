"""Branches and loops, traced into If, Case, While and For nodes. See `compose/control.py`."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphexec.compiler.passes.python_calls import PYTHON, calls_python
from graphexec.compose import nests
from graphexec.compose.concurrent import Exceptions, run_catch, run_map, run_race, run_timeout
from graphexec.compose.mistakes import TraceError, mistake
from graphexec.compose.recording import current, refuse_coroutines
from graphexec.compose.static.build import as_input, as_object, as_tensor, python, python_call, python_node
from graphexec.compose.static.builder import FunctionBuilder, Rules, captured_by, current_builder, effects_of
from graphexec.compose.static.forms import Form, MismatchError
from graphexec.compose.static.raw_ops import ops
from graphexec.compose.static.tensor_math import INT32, int32
from graphexec.compose.static.values import (
    Number,
    PyObject,
    Symbolic,
    Tensor,
    dtype_of,
    is_symbolic,
    is_tensor,
)
from graphexec.graph.attrs import PythonValue
from graphexec.graph.dtypes import STRING, VARIANT
from graphexec.graph.function import Function

Body: TypeAlias = Callable[..., Any]

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)


def cond(predicate: Any, then: Body, otherwise: Body, *operands: Any) -> Any:
    test = _truth(predicate)
    branches = Branches("cond", {"then": lambda: then(*operands), "otherwise": lambda: otherwise(*operands)})
    functions = dict(zip(("then_branch", "else_branch"), branches.functions, strict=True))
    return branches.add("If", [test], {"Tcond": test.dtype, **functions})


def case(index: Any, branches: Sequence[Body], *operands: Any) -> Any:
    choice = int32(index)
    traced = Branches("case", {f"branch_{at}": lambda f=f: f(*operands) for at, f in enumerate(branches)})
    return traced.add("Case", [choice], {"branches": tuple(traced.functions)})


def while_loop(condition: Body, body: Body, *state: Any, max_iterations: Any = None) -> Any:
    loop = _Loop("while", body, state, counted=False)
    test = FunctionBuilder("while_condition", current_builder())
    with test.entered():
        predicate = _traced(condition, *loop.arguments(test))
    if max_iterations is None:
        with test.entered():
            going_on = _truth(predicate)
    elif isinstance(predicate, PyObject):
        going_on = _counted_in_python(predicate, max_iterations, test)
    else:
        going_on = _counted_in_a_tensor(predicate, max_iterations, test, loop)
    test.local(going_on)
    captured = captured_by(loop.builder, test)
    return loop.add("While", [], captured, {"cond": test.function([going_on], captured)}, test)[0]


def _counted_in_python(predicate: Any, most: Any, test: FunctionBuilder) -> Any:
    """A counter in the state would run beside the body, and so cost two tasks a turn."""
    turns = python("turns", lambda most: iter(range(1, most + 1)), most)
    with test.entered():
        return python(
            "bool",
            lambda value, turns: np.bool_(bool(value and next(turns, 0))),
            predicate,
            turns,
            dtype=BOOL,
        )


def _counted_in_a_tensor(predicate: Any, most: Any, test: FunctionBuilder, loop: _Loop) -> Any:
    is_integer = isinstance(most, Tensor) and most.dtype.kind in "iu"
    limit = most.astype(INT64) if is_integer else as_tensor(most, INT64)
    loop.carry(np.int64(0), lambda turn: turn + 1)
    with test.entered():
        return _truth(predicate) & (test.argument("turn", INT64) < limit)


def for_loop(start: Any, limit: Any, delta: Any, body: Body, *state: Any) -> Any:
    start, limit, delta = map(int32, (start, limit, delta))
    # For refuses a limit behind the start, where `range` is empty.
    limit = ops.SelectV2(
        delta > 0, ops.Maximum(start, limit), ops.SelectV2(delta < 0, ops.Minimum(start, limit), limit)
    )
    loop = _Loop("for", body, state, counted=True)
    return loop.add("For", [start, limit, delta], captured_by(loop.builder), {})[0]


def scan(body: Body, state: Any, items: Any) -> tuple[Any, Any]:
    if is_tensor(items):
        rows = as_tensor(items)
        count = ops.Shape(rows)[0]
    else:
        rows = python("list", list, items)
        count = python("len", lambda rows: np.int32(len(rows)), rows, dtype=INT32)
    turn: dict[str, Any] = {}

    def step(index: Any, state: Any) -> Any:
        match body(state, ops.GatherV2(rows, index, 0) if is_tensor(rows) else rows[index]):
            case PyObject() | (_, _) as pair:
                state, output = pair
            case other:
                refuse_coroutines(other)
                raise mistake("The body of gx.scan must return a pair.", "Return `state, output`.")
        turn.update(index=index, output=output)
        return state

    loop = _Loop("scan", step, (state,), counted=True)
    form = Form(turn["output"])
    with loop.builder.entered():
        outputs = [] if turn["output"] is None else form.leaves(turn["output"])
    for output in outputs:
        _gather(loop, output, turn["index"], count)
    state, lists = loop.add("For", [int32(0), count, int32(1)], captured_by(loop.builder), {})
    stacked = (_stacked(each, dtype_of(output), count) for each, output in zip(lists, outputs, strict=True))
    return state, form.build(stacked) if outputs else None


def _gather(loop: _Loop, output: Any, index: Any, count: Any) -> None:
    if isinstance(output, PyObject):
        loop.carry(as_object([], fresh=True), lambda items: python("append", _appended, items, output))
    else:
        empty = ops.TensorListReserve(-1, count, element_dtype=output.dtype)
        loop.carry(empty, lambda items: ops.TensorListSetItem(items, index, output))


def _appended(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _stacked(items: Any, dtype: Any, count: Any) -> Any:
    if dtype == VARIANT:
        return items
    # With no turn to show an item's shape, the result is an empty vector.
    return cond(
        count > 0, lambda: ops.TensorListStack(items, -1, element_dtype=dtype), lambda: np.zeros(0, dtype)
    )


def not_(value: Any) -> Any:
    return ops.LogicalNot(_truth(value)) if is_tensor(value) else python("not", operator.not_, value)


def _traced(body: Body, *args: Any) -> Any:
    """In a sketch, a body that needs its arguments' values is drawn as one node."""
    recorder, builder = current(), current_builder()
    try:
        return recorder.in_scope(body, args, {})
    except TraceError:
        if builder.rules is not Rules.SKETCH:
            raise
        recorder.first_mistake = None
        return python_call("python", body, args, {})


def _truth(predicate: Any) -> Any:
    refuse_coroutines(predicate)
    if is_tensor(predicate):
        # If and While take any tensor that is not empty to be true. NumPy wants one element, and so do we.
        scalar = ops.Reshape(predicate, np.zeros(0, INT32))
        return ops.ToBool(scalar) if scalar.dtype == STRING else scalar.astype(BOOL)
    if nests.holds(predicate, is_symbolic):
        return python("bool", lambda value: np.bool_(bool(value)), predicate, dtype=BOOL)
    return as_tensor(np.bool_(bool(predicate)))


class Branches:
    """Functions of which one gives the result, traced and brought to one form."""

    def __init__(self, name: str, bodies: dict[str, Body]) -> None:
        self.name = name
        self.builders = [FunctionBuilder(f"{name}_{label}", current_builder()) for label in bodies]
        returned = []
        for builder, body in zip(self.builders, bodies.values(), strict=True):
            with builder.entered():
                result = _traced(body)
                returned.append(None if type(result) is Symbolic else result)
        forms = list(map(Form, returned))
        self.gives_nothing = all(result is None for result in returned)
        self.form = Form((), open_it=True) if self.gives_nothing else max(forms, key=lambda form: form.detail)
        try:
            leaves = list(map(self._leaves, self.builders, returned))
        except MismatchError:
            listing = "; ".join(f"{label} returns {form}" for label, form in zip(bodies, forms, strict=True))
            raise mistake(
                f"The branches of gx.{name} disagree: {listing}.",
                "Return the same containers and dtypes from each; .astype and gx.tensor convert.",
            ) from None
        self.captured = captured_by(*self.builders)
        self.functions: list[Function] = [
            builder.function(results, self.captured)
            for builder, results in zip(self.builders, leaves, strict=True)
        ]

    def _leaves(self, builder: FunctionBuilder, result: Any) -> list[Any]:
        with builder.entered():
            return [] if self.gives_nothing else builder.held(self.form.leaves(result))

    def add(self, op: str, first_inputs: list[Any], attrs: dict[str, Any]) -> Any:
        """Add the node that chooses, and return its result."""
        builder, types = current_builder(), tuple(self.form.dtypes)
        attrs = {"Tin": tuple(map(dtype_of, self.captured)), "Tout": types, **attrs}
        outputs = builder.add(
            self.name, op, first_inputs + self.captured, attrs, types, effects_of(*self.builders)
        )
        return builder.last_node() if self.gives_nothing else self.form.build(iter(outputs))


class _Loop:
    """A loop's body, traced. Its node carries the state, then what `carry` adds, then what was captured."""

    def __init__(self, name: str, body: Body, state: Sequence[Any], counted: bool) -> None:
        self.name, self.count = name, len(state)
        returned = self._trace(body, state, counted)
        # A number that the body turns into a tensor, as in `total + x`, was one from the start.
        if (promoted := _promoted(state, returned)) is not None:
            state, returned = promoted, self._trace(body, promoted, counted)
        self.inputs = self.form.leaves(tuple(state))
        try:
            with self.builder.entered():
                self.results = self.builder.held(self.form.leaves(returned))
        except MismatchError:
            before, after = (Form(each[0] if self.count == 1 else each) for each in (tuple(state), returned))
            raise mistake(
                f"The loop's state changes type: it starts as {before}, but the body returns {after}.",
                "Start with the containers and dtypes that the body returns, or cast with .astype.",
            ) from None

    def _trace(self, body: Body, state: Sequence[Any], counted: bool) -> Any:
        self.form = Form(tuple(state), open_it=True)
        self.builder = FunctionBuilder(f"{self.name}_body", current_builder())
        with self.builder.entered():
            index = [Number.of(self.builder.argument("index", INT32))] if counted else []
            returned = _traced(body, *index, *self.arguments(self.builder))
        refuse_coroutines(returned)
        return (returned,) if self.count == 1 else returned if self.count else ()

    def arguments(self, builder: FunctionBuilder) -> Any:
        return self.form.build(builder.argument("state", dtype) for dtype in self.form.dtypes)

    def carry(self, initial: Any, update: Body) -> None:
        self.inputs.append(initial if is_symbolic(initial) else as_tensor(initial))
        with self.builder.entered():
            self.results += self.builder.held([update(self.builder.argument("carried", dtype_of(initial)))])

    def add(
        self, op: str, bounds: list[Any], captured: list[Any], attrs: dict[str, Any], *others: FunctionBuilder
    ) -> tuple[Any, list[Any]]:
        """Add the node. Return the last state, and the last of each carried value."""
        builder, types = current_builder(), tuple(map(dtype_of, self.inputs + captured))
        attrs = {"T": types, "body": self.builder.function(self.results + captured, captured), **attrs}
        inputs = bounds + self.inputs + captured
        outputs = iter(builder.add(self.name, op, inputs, attrs, types, effects_of(self.builder, *others)))
        state = self.form.build(outputs)
        carried = list(outputs)[: len(self.inputs) - len(self.form.dtypes)]
        return state[0] if self.count == 1 else state or builder.last_node(), carried


def _promoted(state: Sequence[Any], returned: Any) -> list[Any] | None:
    if not isinstance(returned, list | tuple) or len(returned) != len(state):
        return None

    def promotes(before: Any, after: Any) -> bool:
        if is_tensor(before) or not is_tensor(after) or not isinstance(before, numbers.Number | PyObject):
            return False
        return not isinstance(before, float) or dtype_of(after).kind not in "biu"

    pairs = list(zip(state, returned, strict=True))
    if not any(promotes(*pair) for pair in pairs):
        return None
    return [
        as_tensor(before, dtype_of(after)) if promotes(before, after) else before for before, after in pairs
    ]


def map_(function: Body, items: Any, concurrency: Any) -> Any:
    builder = FunctionBuilder("map_body", current_builder())
    with builder.entered():
        result = _traced(function, builder.argument("item", dtype_of(items)))
        result = None if type(result) is Symbolic else result
    form = Form(result)
    if not is_tensor(items) or VARIANT in form.dtypes:
        return _each(builder, result, items, concurrency)
    with builder.entered():
        leaves = builder.held(form.leaves(result))
    if builder.rules is not Rules.NUMPY and calls_python(builder.function(leaves, captured_by(builder))):
        rows = _each(builder, tuple(leaves), items, concurrency)
        columns = [
            python("stack", partial(_column, at, each), rows, dtype=each)
            for at, each in enumerate(form.dtypes)
        ]
    else:
        columns = _in_order(builder, leaves, items)
    return form.build(iter(columns))


def _each(builder: FunctionBuilder, result: Any, items: Any, concurrency: Any) -> Any:
    with builder.entered():
        results = builder.held([as_object(result, fresh=True)])
    captured = captured_by(builder)
    items = python("rows", _rows, as_tensor(items)) if is_tensor(items) else as_object(items)
    inputs = [items, as_input(concurrency), *captured]
    body = builder.function(results, captured)
    return python_node("map", run_map, inputs, [VARIANT], effects_of(builder), "PyMap", body=body)[0]


def _rows(array: Any) -> list[Any]:
    return [array[index, ...] for index in range(len(array))]


def _column(at: int, dtype: Any, rows: Sequence[Sequence[Any]]) -> Any:
    return np.stack([np.asarray(row[at], dtype) for row in rows]) if rows else np.zeros(0, dtype)


def _in_order(builder: FunctionBuilder, leaves: list[Any], items: Any) -> Any:
    """Where nothing waits, there is nothing to overlap, and a loop can be compiled and saved."""
    captured, effects = captured_by(builder), effects_of(builder)
    body, types = builder.function(leaves, captured), tuple(dtype_of(leaf) for leaf in leaves)

    def call(state: Any, row: Any) -> Any:
        current_builder().caller_waits_for += effects.after
        attrs = {"f": body, "Tin": tuple(dtype_of(each) for each in (row, *captured)), "Tout": types}
        return state, current_builder().add(
            "map", "StatefulPartitionedCall", [row, *captured], attrs, types, effects._replace(after=())
        )

    return scan(call, np.int32(0), items)[1]


def catch(body: Body, handler: Body, operands: Sequence[Any], on: Exceptions) -> Any:
    branches = Branches(
        "catch",
        {
            "body": lambda: body(*operands),
            "handler": lambda: handler(current_builder().argument("error", VARIANT), *operands),
        },
    )
    functions = dict(zip(("body", "handler"), branches.functions, strict=True))
    return branches.add("PyCatch", [], {PYTHON: _kernel(partial(run_catch, on)), **functions})


def race(branches: Sequence[Body], stagger: Any) -> Any:
    traced = Branches("race", {f"branch_{at}": each for at, each in enumerate(branches)})
    attrs = {PYTHON: _kernel(run_race), "branches": tuple(traced.functions)}
    return traced.add("PyRace", [as_object(stagger)], attrs)


def timeout(seconds: Any, body: Body, operands: Sequence[Any]) -> Any:
    traced = Branches("timeout", {"body": lambda: body(*operands)})
    attrs = {PYTHON: _kernel(run_timeout), "body": traced.functions[0]}
    return traced.add("PyTimeout", [as_object(seconds)], attrs)


def _kernel(run: Body) -> PythonValue:
    return PythonValue(partial(_unpacked, run))


async def _unpacked(run: Body, *inputs: Any, **functions: Any) -> Any:
    results = await run(*inputs, **functions)
    return results[0] if len(results) == 1 else results
