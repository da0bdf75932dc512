"""A run's records as an Observation, which can be drawn on its function's picture."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from graphexec.analysis import NodeReport, Observation, Summary
from graphexec.analysis.parts import functions_by_attr
from graphexec.graph.function import Function
from graphexec.graph.library import Library

_FRAME = re.compile(r"(.*?)/([^/]+)#(\d+)/")
_MAX_PREVIEW = 200


@dataclass
class _Node:
    runs: int = 0
    seconds: float = 0.0
    last: Summary | None = None
    error: Exception | None = None
    calls: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # their addresses


class Observer:
    """It shows values as they are stored, so it needs none of their classes."""

    def __init__(self) -> None:
        self._nodes: defaultdict[str, _Node] = defaultdict(_Node)

    def add(self, address: str, stored: str, seconds: float = 0.0, error: Exception | None = None) -> None:
        for frame in _FRAME.finditer(address):
            caller = self._nodes[_name(address[: frame.end(1)])]
            caller.calls[frame[2]].add(address[: frame.end()])
            caller.seconds += seconds
        node = self._nodes[_name(address)]
        node.runs, node.seconds, node.error = node.runs + 1, node.seconds + seconds, error or node.error
        node.last = Summary("recorded", None, len(stored), stored[:_MAX_PREVIEW])

    def observation(self, function: Function) -> Observation:
        ops = dict(_ops(function))
        reports = {name: _report(name, ops.get(name, "PyCall"), node) for name, node in self._nodes.items()}
        return Observation(reports, None, 0.0)


def _ops(function: Function, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the name and the op of each node in a picture."""
    for node in function.nodes:
        yield prefix + node.name, node.op
        for label, inner in functions_by_attr(node, Library()).items():
            yield from _ops(inner, f"{prefix}{node.name}/{label}/")


def _name(address: str) -> str:
    return re.sub(r"#\d+", "", address)


def _report(name: str, op: str, node: _Node) -> NodeReport:
    calls = Counter({label: len(each) for label, each in node.calls.items()})
    loops = op in ("PyMap", "While", "For")
    outputs, turns = (None if calls else node.last,), calls["body"] if loops else None
    return NodeReport(
        name, op, "", node.runs or 1, node.seconds, 0, outputs, {} if loops else calls, turns, node.error
    )
