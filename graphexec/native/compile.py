"""The native tier's entry point: trace a function on example inputs, and compile it for inputs like them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from graphexec.arrays.cell import Cell
from graphexec.arrays.primitives import Composite, UntraceableError
from graphexec.errors import InternalError, InvalidArgumentError, OpError
from graphexec.framework.resources import Resource
from graphexec.native.ir import inspection, values
from graphexec.native.ir.sizes import NeedsNumberError, most
from graphexec.native.ir.types import ArrayType
from graphexec.native.llvm.entry import Counters, module_text
from graphexec.native.llvm.jit import Jit, as_builtin
from graphexec.native.llvm.module import CodeOptions, Module, Status
from graphexec.native.lower.attention import fuse_attention
from graphexec.native.lower.lowering import lower
from graphexec.native.lower.narrowing import narrow
from graphexec.native.lower.rows import fuse_rows
from graphexec.native.target import Target
from graphexec.native.trace.examples import MAX_STATIC_SIZE
from graphexec.native.trace.recorder import ShapePolicy, Trace, is_lasting_handle
from graphexec.native.trace.tracer import Opaque, Tracer, is_array
from graphexec.system.polling import poll

_MOST_RETRACES, _MOST_ROOM = 32, 1 << 13
_FEW_STRINGS = 4096

Level: TypeAlias = Literal["arrays", "loops", "llvm"]

# Makes one of the function's results from its inputs and the machine code's outputs.
Builder = Callable[[Sequence[Any], Sequence[Any]], Any]


class TracedFunction(NamedTuple):
    trace: Trace
    builders: list[Builder]


@dataclass(frozen=True)
class Compiled:
    """`run` returns the results, or None if the inputs are not of its shapes or a guard failed."""

    run: Callable[..., Sequence[Any] | None]
    inputs: str  # the types and the ranges of sizes that it takes
    is_short: bool  # It takes microseconds, checks every input, and makes every result afresh.
    reads_data: bool = False  # Its sizes depend on data, so a guard may fail for inputs of the right shapes.
    guards: Sequence[str] = ()
    counters: Counters = field(default_factory=Counters)
    dumps: Mapping[Level, bytes] = field(default_factory=dict)  # compressed

    def dump(self, level: Level) -> str:
        return zlib.decompress(self.dumps[level]).decode()

    def last_refusal(self) -> str | None:
        """Return and clear the reason why it last refused inputs whose shapes it accepts."""
        status, self.counters.failure = self.counters.failure, Status.DONE
        if status >= Status.FIRST_GUARD:
            return f"a guard failed: {self.guards[status - Status.FIRST_GUARD]}"
        return "memory ran out" if status else None


def compile_trace(traced: TracedFunction, jit: Jit, options: CodeOptions) -> Compiled:
    trace, builders = traced
    module, counters, dumps = write_ir(trace, jit, options)
    handles = list(filter(is_lasting_handle, trace.examples))
    entry = as_builtin(
        jit.load(dumps["llvm"], module.linkage, trace.target),
        "entry",
        (module.memory.arrays, handles, counters, jit),
    )
    compressed = {level: zlib.compress(text.encode(), 1) for level, text in dumps.items()}
    code = Compiled(entry, _described(trace), False, trace.reads_data, module.guards, counters, compressed)
    if not trace.cells and all(isinstance(builder, _Output) for builder in builders):
        strings = [trace.shapes[at] for at, x in trace.arrays.items() if x.dtype == object]
        is_short = module.is_short and sum(most(math.prod(shape)) for shape in strings) <= _FEW_STRINGS
        return replace(code, is_short=is_short and len(trace.arrays) + len(handles) == len(trace.examples))
    cells = list(trace.cells)

    def run(*inputs: Any) -> Sequence[Any] | None:
        outputs = entry(*inputs, *[cell.value for cell in cells])
        return None if outputs is None else [build(inputs, outputs) for build in builders]

    return replace(code, run=run)


def write_ir(trace: Trace, jit: Jit, options: CodeOptions) -> tuple[Module, Counters, dict[Level, str]]:
    """Lower a trace to the loop IR and then to LLVM IR, verifying each level. LLVM verifies its own."""
    trace.symbols.check = None
    values.verify(trace.root)
    narrow(trace.root, trace.given)
    loops = lower(trace.root)
    fuse_rows(loops)
    fuse_attention(loops)
    inspection.verify(loops)
    module, counters = Module(loops, trace.target, options, jit.share, trace.given), Counters()
    llvm = module_text(module, trace, counters, jit.spare_arenas)
    return (
        module,
        counters,
        {"arrays": values.dump(trace.root), "loops": inspection.dump(loops), "llvm": llvm},
    )


def _described(trace: Trace) -> str:
    inputs = [
        str(ArrayType(x.dtype, shape)) if hasattr(x, "dtype") else type(x).__name__
        for x, shape in zip(trace.examples, trace.shapes, strict=True)
    ]
    return ", ".join(
        [
            *inputs,
            *(f"{each.least} <= {each} <= {each.most}" for each in trace.symbols.all if each in trace.given),
        ]
    )


def trace(
    function: Callable[..., Sequence[Any]],
    examples: Sequence[Any],
    target: Target,
    policy: ShapePolicy,
    **hooks: Any,
) -> TracedFunction:
    """Call a function on tracers. On failure, retrace with larger size bounds or with more sizes constant.

    `hooks` are those of `Trace`.
    """
    guessed: set[int] = set()
    while True:
        trace = Trace(target, replace(policy, guessed=guessed), **hooks)
        may_widen = policy.slack <= _MOST_ROOM
        try:
            with trace.recording():
                inputs = list(map(trace.input, examples))
                traced = TracedFunction(trace, [export(trace, result) for result in function(*inputs)])
        except Exception as error:
            poll()
            if trace.made_room and may_widen and isinstance(error, InvalidArgumentError | IndexError):
                policy = replace(policy, slack=4 * policy.slack)  # The examples may have outgrown it.
            elif calls := _worth_guessing(trace, error):
                guessed |= calls if len(guessed) < _MOST_RETRACES else set(trace.measured.values())
            elif (decline := as_decline(trace, error)) is not error:
                raise decline from error
            else:
                raise
            continue
        if not trace.largest_overflow:
            return traced
        if not may_widen:
            raise UntraceableError("a size in a loop grows too large")
        policy = replace(policy, slack=max(4 * policy.slack, 1 << trace.largest_overflow.bit_length()))


def as_decline(trace: Trace, error: Exception) -> Exception:
    """Return an UntraceableError for an error that is expected in tracing, and any other error unchanged."""
    is_type_error = isinstance(error, TypeError) or isinstance(error.__cause__, TypeError)
    if is_type_error and trace.symbols.all:  # That is how Python and NumPy refuse a Size.
        return NeedsNumberError(trace.symbols.all)
    if (
        trace.failed_in_block
        and isinstance(error, OpError)
        and not (is_type_error or isinstance(error, InternalError))
    ):
        return UntraceableError(f"a branch or a loop would fail for these shapes: {error}")
    return error


def _worth_guessing(trace: Trace, error: Exception) -> set[int]:
    """Return the `static` calls to specialize on. Python may raise any kind of error for a symbolic size."""
    suspects = error.symbols if isinstance(error, NeedsNumberError) else trace.measured
    return {call for symbol, call in trace.measured.items() if symbol in suspects}


@dataclass(frozen=True)
class _Output:
    position: int

    def __call__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        return outputs[self.position]


def export(trace: Trace, result: Any) -> Builder:
    """Make a result an output of the machine code, and return the function that rebuilds it in Python."""
    if isinstance(result, Opaque):
        return lambda inputs, _: inputs[result.position]
    if isinstance(result, Tracer) or (is_array(result) and 0 < result.size <= MAX_STATIC_SIZE):
        trace.root.results.append(trace.traced(result).value)
        return _Output(len(trace.root.results) - 1)
    if isinstance(result, Composite) and trace.symbols.all:
        raise NeedsNumberError(trace.symbols.all)  # It may keep sizes beside its tensors.
    if isinstance(result, Composite) and not result.is_static():
        parts = [export(trace, tensor) for tensor in result.flatten([])]
        return lambda *given: result.unflatten([part(*given) for part in parts])
    if isinstance(result, np.ndarray) and (result.dtype != object or is_array(result)):
        result = np.broadcast_to(result, result.shape)  # Read-only, since every call returns it.
    elif not (isinstance(result, np.generic | Composite | Resource | Cell) or is_lasting_handle(result)):
        raise UntraceableError(f"its result, a {type(result).__name__}, may hold tracers")
    return lambda *_: result
