"""A call of a composed function, as an entry function that a replica can run."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from graphexec.compiler.passes.python_calls import PYTHON
from graphexec.compose.function import Composed
from graphexec.compose.static.trace import CALLS
from graphexec.graph.attrs import PythonValue
from graphexec.graph.dtypes import VARIANT
from graphexec.graph.function import Function, argument
from graphexec.graph.graph import Graph
from graphexec.graph.node import Node, Output
from graphexec.graph.specs import TensorSpec
from graphexec.runtime.planning.executable import Definition


def define_call(composed: Composed[Any, Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Definition:
    """Define a call as one node, from (args, kwargs) to the result.

    The node holds the function's graph, from which the pool can tell its effects.
    """
    attrs: dict[str, Any] = {"Tin": (VARIANT,), "Tout": (VARIANT,), PYTHON: PythonValue(composed)}
    with suppress(*() if composed.is_static else [Exception]):  # With no graph, it may have any effect.
        attrs[CALLS] = PythonValue((composed.traced(args, kwargs).function, Graph().library))
    call = Node(composed.name, "PyCall", (Output("(arguments)"),), attrs)
    entry = Function("", (argument("(arguments)", VARIANT),), (call,), (Output(call.name),))
    return Definition(entry, [TensorSpec("(arguments)", VARIANT)], itemgetter(0))
