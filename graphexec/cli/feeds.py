"""From `--feed NAME=VALUE` to the feeds of a step."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from graphexec.compiler.cut import expose
from graphexec.errors import DataLossError, InvalidArgumentError, PathNotFoundError
from graphexec.graph import dtypes
from graphexec.graph.graph import Graph, TensorSpec
from graphexec.graph.node import Output


def parse_feeds(graph: Graph, assignments: Iterable[str]) -> dict[str, Any]:
    feeds = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InvalidArgumentError(f"a feed looks like x=VALUE or x=FILE.npy, not {assignment!r}")
        if name in feeds:
            raise InvalidArgumentError(f"{name!r} is fed twice")
        node, port = Output.parse(name)
        opened = expose(graph, [node])
        feeds[name] = parse_value(text, opened.spec(opened[node], port))
    return feeds


def parse_value(text: str, spec: TensorSpec) -> Any:
    """Read a .npy file, or a JSON or Python literal. A string needs no quotes."""
    if text.endswith(".npy"):
        return _read_array(text)
    is_string = spec.dtype == dtypes.STRING
    if is_string and not text.startswith(("[", '"', "'")):
        return text.encode(errors="surrogateescape")
    for parse in (json.loads, ast.literal_eval, float):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text)
    raise InvalidArgumentError(
        f"cannot read {text!r} as {spec} for {spec.name!r}: give a value such as [1, 2], or a .npy file"
    )


def _read_array(path: str) -> Any:
    try:
        return np.load(path, allow_pickle=False)
    except FileNotFoundError:
        raise PathNotFoundError(f"there is no file at {path!r}") from None
    except (OSError, ValueError, EOFError):
        raise DataLossError(f"{path!r} is not a readable .npy file of numbers or strings") from None
