"""Ops that check or show values."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError, PermissionDeniedError
from graphexec.framework.current import Effect
from graphexec.framework.op_kernel import NodeContext
from graphexec.framework.primitives import Tensor, require, widened
from graphexec.framework.registry import kernel
from graphexec.framework.resources import Resource
from graphexec.graph import dtypes, shapes
from graphexec.graph.attrs import as_bytes
from graphexec.graph.shapes import PartialShape
from graphexec.kernels.rules import check_rank
from graphexec.kernels.summaries import by_edges, by_prefix

_STREAMS = {"stdout": "stdout"} | dict.fromkeys(
    ("stderr", "log(info)", "log(warning)", "log(error)"), "stderr"
)


@kernel("Assert")
def assert_true(condition: Tensor, data: Sequence[Any], *, summarize: int) -> None:
    check_rank(condition, 0, "the condition")
    require(condition, lambda: "assertion failed: " + " ".join(f"[{by_prefix(x, summarize)}]" for x in data))


@kernel("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Tensor, *, message: str) -> Tensor:
    def problem() -> str:
        kinds = {"-Inf": x == -np.inf, "+Inf": x == np.inf, "NaN": x != x}
        found = [name for name, where in kinds.items() if where.any()]
        return f"{message}: the tensor has {' and '.join(found)} values"

    require(np.abs(widened(x)) < np.inf, problem)
    return x


@kernel("EnsureShape")
def ensure_shape(x: Any, *, shape: PartialShape) -> Any:
    if not shapes.compatible(getattr(x, "shape", ()), shape):
        raise InvalidArgumentError(
            f"expected the shape {shapes.describe(shape)}, but got {dtypes.describe(x)}"
        )
    return x


class _Calls(Resource):
    """How often a node has run in this session."""

    def __init__(self) -> None:
        self._count, self._lock = 0, threading.Lock()

    def add_one(self) -> int:
        with self._lock:
            self._count += 1
            return self._count


@kernel("Print", effect=Effect.WRITES)
def print_tensors(
    x: Any, data: Sequence[Any], *, message: str, first_n: int, summarize: int, ctx: NodeContext
) -> Any:
    name = f"{ctx.function}/{ctx.node.name}"
    if first_n < 0 or ctx.resources.lookup_or_create(_Calls, name, _Calls).add_one() <= first_n:
        _write(
            "stderr", as_bytes(message + "".join(f"[{by_prefix(each, summarize)}]" for each in data) + "\n")
        )
    return x


@kernel("PrintV2", effect=Effect.WRITES)
def print_text(text: Tensor, *, output_stream: str, end: str) -> None:
    if output_stream.startswith("file://"):
        raise PermissionDeniedError(f"a graph may print to stdout and stderr, but not to {output_stream!r}")
    if output_stream not in _STREAMS:
        raise InvalidArgumentError(f"the stream {output_stream!r} is none of {', '.join(_STREAMS)}")
    check_rank(text, 0, "the text")
    _write(_STREAMS[output_stream], text.item() + as_bytes(end))


def _write(stream: str, text: bytes) -> None:
    print(text.decode(errors="backslashreplace"), end="", file=getattr(sys, stream), flush=True)


@kernel("StringFormat", traceable=False)
def string_format(inputs: Sequence[Any], *, template: str, placeholder: str, summarize: int) -> Tensor:
    first, *rest = template.split(placeholder) if placeholder else list(template) or [""]
    if len(rest) != len(inputs):
        raise InvalidArgumentError(f"the template has {len(rest)} placeholders for {len(inputs)} inputs")
    filled = (by_edges(x, summarize) + after for x, after in zip(inputs, rest, strict=True))
    return np.array(as_bytes(first + "".join(filled)), object)
