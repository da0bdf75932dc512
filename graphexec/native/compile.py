"""The way into the native tier: a function and example inputs in, machine code for their shapes out."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphexec.framework.cell import Cell
from graphexec.framework.primitives import Composite, UntraceableError, is_static, require
from graphexec.framework.resources import Resource
from graphexec.native import jit
from graphexec.native.emit import Module
from graphexec.native.entry import module_text
from graphexec.native.lower import lower
from graphexec.native.rows import fuse_rows
from graphexec.native.target import Target, cores
from graphexec.native.trace import MAX_STATIC_SIZE, NeedsValuesError, Trace, is_numeric, may_be_known
from graphexec.native.tracer import Opaque

_BRIEF_STRINGS = 4096

# Makes one of the function's results from its inputs and the machine code's outputs.
Builder = Callable[[Sequence[Any], Sequence[Any]], Any]


class Traced(NamedTuple):
    trace: Trace
    builders: list[Builder]
    known: frozenset[int]  # the inputs whose values, not only shapes, it was made for


@dataclass(frozen=True)
class Compiled:
    """`run` returns the results, or None if the inputs are not of its shapes or a guard failed."""

    run: Callable[..., Sequence[Any] | None]
    compressed_ir: bytes
    is_brief: bool  # It takes microseconds, checks every input, and makes every result afresh.

    @property
    def ir(self) -> str:
        return zlib.decompress(self.compressed_ir).decode()


def write_ir(trace: Trace, threads: int) -> tuple[str, Module]:
    statements = lower(trace.root)
    fuse_rows(statements)
    module = Module(statements, trace.target, threads)
    return module_text(module, trace), module


def compile_trace(traced: Traced, threads: int | None = None) -> Compiled:
    trace, builders, _ = traced
    ir, module = write_ir(trace, min(threads or cores(), cores()))
    entry = jit.as_builtin(jit.load(jit.compile_object(ir, trace.target)), "entry", module.memory.arrays)
    compressed = zlib.compress(ir.encode(), 1)
    if not trace.cells and all(isinstance(builder, _Output) for builder in builders):
        checks_all = len(trace.arrays()) == len(trace.examples)
        few_strings = sum(trace.examples[at].size for at in trace.hashed) <= _BRIEF_STRINGS
        return Compiled(entry, compressed, module.is_brief and checks_all and few_strings)
    cells = list(trace.cells)

    def run(*inputs: Any) -> Sequence[Any] | None:
        outputs = entry(*inputs, *[cell.value for cell in cells])
        return None if outputs is None else [build(inputs, outputs) for build in builders]

    return Compiled(run, compressed, is_brief=False)


def trace(
    function: Callable[..., Sequence[Any]],
    examples: Sequence[Any],
    known: frozenset[int],
    target: Target,
    on_change: Callable[[], None] | None,
) -> Traced:
    """Call a function on tracers, or for the `known` inputs, and others that it needs, on their values."""
    while True:
        trace = Trace(target, on_change)
        try:
            with trace.recording():
                inputs = [_input(trace, example, at in known) for at, example in enumerate(examples)]
                return Traced(trace, [export(trace, result) for result in function(*inputs)], known)
        except NeedsValuesError as error:
            if error.positions <= known or max(error.positions) >= len(examples):
                raise
            known |= error.positions


def _input(trace: Trace, example: Any, is_known: bool) -> Any:
    given = trace.input(example)
    if not (is_known and may_be_known(example)):
        return given
    require(given == example, lambda: "the code is for other values")
    return example.copy()


@dataclass(frozen=True)
class _Output:
    position: int

    def __call__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        return outputs[self.position]


def export(trace: Trace, result: Any) -> Builder:
    """Make a result leave the machine code, and return what puts it together outside."""
    if isinstance(result, Opaque):
        return lambda inputs, _: inputs[result.position]
    if is_numeric(result) and (not is_static(result) or 0 < result.size <= MAX_STATIC_SIZE):
        trace.root.results.append(trace.traced(result).value)
        return _Output(len(trace.root.results) - 1)
    if isinstance(result, Composite) and not result.is_static():
        parts = [export(trace, tensor) for tensor in result.flatten([])]
        return lambda *given: result.unflatten([part(*given) for part in parts])
    if isinstance(result, np.ndarray) and (
        result.dtype != object or all(type(item) is bytes for item in result.flat)
    ):
        result = np.broadcast_to(result, result.shape)  # Read-only, since every call returns it.
    elif not isinstance(result, np.generic | Composite | Resource | Cell):
        raise UntraceableError(f"its result, a {type(result).__name__}, may hold tracers")
    return lambda *_: result
