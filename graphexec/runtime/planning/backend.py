"""Where a session's steps are planned and run: in this process, or somewhere else."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

from graphexec.framework.current import Effect
from graphexec.graph.dtypes import DType
from graphexec.graph.function import Function
from graphexec.graph.graph import Graph
from graphexec.runtime.execution.interceptor import Instrumentation
from graphexec.runtime.execution.session_state import SessionState
from graphexec.runtime.report import Report
from graphexec.runtime.tiering.region import Region


class Plan(ABC):
    """A function that is ready to run inside a step. The defaults assume the worst."""

    output_types: tuple[DType, ...]
    awaits = True
    effect = Effect.WRITES
    trusted = False  # It runs none of the user's code, which may block.
    may_loop = True  # Its running time may depend on the values of its inputs.
    region: Region | None = None  # all of it, if it awaits nothing

    @abstractmethod
    def __call__(self, *inputs: Any) -> Awaitable[Sequence[Any]]: ...

    @abstractmethod
    def explain(self) -> Report: ...


class Backend(Protocol):
    """Feeds, results, time-outs, batching and closing are the session's, and the same on every backend."""

    def plan(
        self, entry: Function, graph: Graph, session: SessionState, instrumentation: Instrumentation | None
    ) -> Plan:
        """Plan the function from a step's feeds to its fetches. `graph` has the library that it calls."""
