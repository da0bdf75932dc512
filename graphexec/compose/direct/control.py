"""Branches and loops whose bodies run as Python each time. If, Case, While and For do the running."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Awaitable, Callable, Iterator, MappingView, Sequence
from functools import partial
from types import CodeType
from typing import Any, TypeAlias, cast

import numpy as np

from graphexec.compose import bytecode, nests
from graphexec.compose import control as public
from graphexec.compose.concurrent import Exceptions, run_catch, run_map, run_race, run_timeout
from graphexec.compose.direct.ordering import Uses
from graphexec.compose.direct.outer_variables import OuterVariables
from graphexec.compose.direct.pending import Pending
from graphexec.compose.direct.purity import only_reads
from graphexec.compose.direct.reach import looked_at
from graphexec.compose.direct.snapshot import Snapshot
from graphexec.compose.direct.tensor_graphs import unless_it_fails
from graphexec.compose.mistakes import TraceError, users_frame
from graphexec.compose.recording import open_recorder
from graphexec.compose.stand_ins import exactly
from graphexec.compose.static.values import is_tensor
from graphexec.compose.telemetry import OPS_ONLY
from graphexec.framework.current import Effect
from graphexec.kernels.control.functional import run_case, run_for, run_if, run_while

Function: TypeAlias = Callable[..., Any]
Callee: TypeAlias = Any

_NOT_TRACED: Any = object()


def _add(
    name: str, op: str, kernel: Function, steering: Sequence[Any], operands: Sequence[Any], **bodies: Any
) -> Any:
    """Record control flow. If its bodies may change what they are given or close over, it is a write."""
    body = open_recorder()
    functions = [each for value in bodies.values() for each in (value if type(value) is tuple else [value])]
    if all(map(only_reads, functions)):
        targets = [value for each in functions for value in looked_at(each, operands)], Uses.read_in_body
    else:
        targets = [*operands, *functions], Uses.write
    call = body.add(
        name, kernel, (*steering, *operands, *bodies.values()), Uses.give, targets, tuple(bodies), op
    )
    body.watch_outer_state(call, OuterVariables([*functions, *operands], into_ops=True))
    return body.result_of(call)


def _truth(value: Any, code: CodeType | None) -> np.bool_:
    """`~flag` is -1 or -2, which is true either way."""
    if type(value) is int and value in (-1, -2) and code and "UNARY_INVERT" in bytecode.opnames(code):
        raise TraceError(f"The condition is {value}, as `~` makes of a bool, and that is true. Use gx.not_.")
    return np.bool_(bool(value))


def not_(value: Any) -> Any:
    return open_recorder().read("not", operator.not_, value) if type(value) is Pending else not value


def cond(predicate: Any, then: Function, otherwise: Function, *operands: Any) -> Any:
    code = users_frame().f_code

    def run(predicate: Any, *operands: Any, **branches: Callee) -> Awaitable[Any]:
        return run_if(_truth(predicate, code), operands, **branches)

    return _add("cond", "If", run, [predicate], operands, then_branch=then, else_branch=otherwise)


def case(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    def run(index: Any, *operands: Any, branches: Sequence[Callee]) -> Awaitable[Any]:
        return run_case(
            np.int64(min(max(operator.index(index), -1), len(branches))), operands, branches=branches
        )

    return _add("case", "Case", run, [index], operands, branches=tuple(branches))


def while_loop(condition: Function, body: Function, *state: Any, max_iterations: Any = None) -> Any:
    return _add("while", "While", _while, [max_iterations], state, cond=condition, body=body)


async def _while(most: Any, *state: Any, cond: Callee, body: Callee) -> Any:
    arguments = cond.python, body.python, *state
    result = await _as_graph(body, public.while_loop, arguments, max_iterations=most)
    if result is not _NOT_TRACED:
        return result
    turns, code = itertools.count(), getattr(cond.python, "__code__", None)

    async def goes_on(*state: Any) -> list[Any]:
        return [_truth(await cond(*state), code) & (most is None or next(turns) < most)]

    return _returned(await run_while(state, cond=cast(Callee, goes_on), body=_turn(body, len(state))))


def for_loop(start: Any, limit: Any, delta: Any, body: Function, *state: Any) -> Any:
    return _add("for", "For", _for, [start, limit, delta], state, body=body)


async def _for(start: Any, limit: Any, delta: Any, *state: Any, body: Callee) -> Any:
    indices = range(start, limit, delta)
    result = await _as_graph(body, public.for_loop, (start, limit, delta, body.python, *state))
    if result is not _NOT_TRACED:
        return result
    return _returned(await _for_each(indices, _turn(body, len(state)), state))


def _for_each(items: Sequence[Any], turn: Function, state: Sequence[Any]) -> Awaitable[Sequence[Any]]:
    bounds = np.int64(0), np.int64(len(items)), np.int64(1)
    return run_for(*bounds, state, body=cast(Callee, lambda at, *state: turn(items[at], *state)))


def _turn(body: Callee, count: int) -> Any:
    async def turn(*args: Any) -> Sequence[Any]:
        result = await body(*args)
        return [result] if count == 1 else exactly(count, result) if count else ()

    return turn


def _returned(state: Sequence[Any]) -> Any:
    return state[0] if len(state) == 1 else tuple(state) or None


def scan(body: Function, state: Any, items: Any) -> tuple[Any, Any]:
    last, outputs = _add("scan", "For", _scan, [], [state, _at_hand(items)], body=body)
    return last, outputs


async def _scan(state: Any, items: Any, *, body: Callee) -> Any:
    if (result := await _as_graph(body, public.scan, (body.python, state, items))) is not _NOT_TRACED:
        return result
    outputs = []

    async def turn(item: Any, state: Any) -> list[Any]:
        state, output = await body(state, item)
        outputs.append(output)
        return [state]

    [state] = await _for_each(list(items), turn, [state])
    return state, outputs if body.gave_op_result else _stacked(outputs)


def _at_hand(items: Any) -> Any:
    """Python would use an iterator up before the next line."""
    is_live = type(items) is not Pending and isinstance(items, Iterator | MappingView)
    return list(items) if is_live else items


def map_(function: Function, items: Any, concurrency: Any) -> Any:
    return _add("map", "PyMap", _map, [concurrency], [_at_hand(items)], body=function)


async def _map(concurrency: Any, items: Any, *, body: Callee) -> Any:
    is_array = isinstance(items, np.ndarray)
    if is_array and (result := await _as_graph(body, public.map, (body.python, items))) is not _NOT_TRACED:
        return result

    async def each(item: Any) -> list[Any]:
        return [await body(item)]

    results = await run_map(items, concurrency, body=cast(Callee, each))
    if not only_reads(body.python):  # The items may have left stand-ins in what they share.
        Snapshot(shared := [body.python, items], {}).restore(shared)
    return _stacked(results) if is_array and not body.gave_op_result else results


def _stacked(results: list[Any]) -> Any:
    """Stack NumPy values of one type and shape, also where each result is a tuple or a dict of them."""
    if not results:
        return results
    leaves, build = nests.split(results[0], is_tensor)
    rows = [nests.split(each, is_tensor)[0] for each in results]
    types = {tuple((x.dtype, x.shape) for x in row) for row in rows}
    has_others = nests.holds(results[0], lambda each: not is_tensor(each) and nests.children(each) is None)
    if has_others or not leaves or len(types) > 1:
        return results
    return build(map(np.stack, zip(*rows, strict=True)))


def catch(body: Function, handler: Function, operands: Sequence[Any], on: Exceptions) -> Any:
    return _add("catch", "PyCatch", partial(run_catch, on), [], operands, body=body, handler=handler)


def race(branches: Sequence[Function], stagger: Any) -> Any:
    return _add("race", "PyRace", run_race, [stagger], [], branches=tuple(branches))


def timeout(seconds: Any, body: Function, operands: Sequence[Any]) -> Any:
    return _add("timeout", "PyTimeout", run_timeout, [seconds], operands, body=body)


async def _as_graph(body: Callee, flow: Function, args: Sequence[Any], **kwargs: Any) -> Any:
    """Run a loop of tensor ops alone as one graph, unless an interceptor must see each turn."""
    shared = body.shared
    if shared.instrumentation in (None, OPS_ONLY) and (
        found := await shared.graphs.find_aside(flow, args, kwargs)
    ):
        executable, values = found
        if shared.sharing and (await executable.planned()).effect is not Effect.PURE:
            return _NOT_TRACED
        with unless_it_fails(executable):
            results = await executable.results(values)
            return executable.pack(results)
    return _NOT_TRACED
