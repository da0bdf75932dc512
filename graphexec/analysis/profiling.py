"""`profile`: where the time of one run went."""

from __future__ import annotations

import heapq
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeAlias

from graphexec.analysis import text
from graphexec.analysis.provenance import Provenance
from graphexec.analysis.summaries import nbytes
from graphexec.analysis.taps import Listener, Ran, Subject, Tap
from graphexec.framework.operation import Operation
from graphexec.graph.files import write_atomically
from graphexec.runtime.execution.interceptor import Frame
from graphexec.runtime.execution.tasks import run_blocking
from graphexec.runtime.runnable import Runnable
from graphexec.runtime.session import Session

MAX_SPANS = 50_000
FIGURES = ("runs", "time", "share", "output")

# A Span that has no lane yet: its start, end, name, operation and path.
_Run: TypeAlias = tuple[float, float, str, Operation, tuple[Frame, ...]]


@dataclass(frozen=True, slots=True)
class Cost:
    """The runs of one node, named as in a NodeReport, or of all the nodes of one op."""

    name: str
    op: str
    runs: int
    seconds: float
    nbytes: int  # of the tensors that came out
    encloses: bool = False  # It is a branch, a loop or a call, and its time includes its nodes'.


@dataclass(frozen=True, slots=True)
class Span:
    """One run of one node, in seconds from the start of the step. No two spans of a lane overlap."""

    name: str
    op: str
    path: tuple[Frame, ...]
    start: float
    end: float
    lane: int
    awaits: bool
    encloses: bool


@dataclass(frozen=True)
class Profile:
    """`nodes` and `ops` are sorted slowest first, and `ops` leaves out the nodes that enclose others.

    `spans` is the timeline, by start. Past MAX_SPANS, runs count in the totals and in `dropped` alone.
    """

    nodes: tuple[Cost, ...]
    ops: tuple[Cost, ...]
    spans: tuple[Span, ...]
    dropped: int
    seconds: float  # of the whole run
    result: Any  # what the step returned
    provenance: Provenance | None = field(default=None, repr=False, compare=False, kw_only=True)

    def __repr__(self) -> str:
        return self.describe()

    @property
    def headline(self) -> str:
        return (
            f"The run took {text.duration(self.seconds)}, and its nodes {text.duration(self._total)} in all"
        )

    @cached_property
    def _total(self) -> float:
        return sum(cost.seconds for cost in self.ops)

    def figures(self, cost: Cost) -> tuple[str, ...]:
        """Return a cost as text, under the heads of FIGURES."""
        share = f"{cost.seconds / (self._total or 1):.0%}"
        return f"{cost.runs:,}", text.duration(cost.seconds), share, text.size(cost.nbytes)

    def describe(self, top: int = 10) -> str:
        """Return tables of the slowest ops and nodes."""
        ops = [("op", *FIGURES), *((cost.op, *self.figures(cost)) for cost in self.ops)]
        nodes: list[tuple[str, ...]] = [("node", "op", *FIGURES)]
        nodes += [
            (text.short(cost.name), cost.op, *self.figures(cost)) for cost in self.nodes if not cost.encloses
        ]
        return "\n".join([self.headline, *text.table(ops, top + 1), "", *text.table(nodes, top + 1)])

    def chrome_trace(self) -> dict[str, Any]:
        """Return the timeline in Chrome's trace format, which Perfetto opens."""
        events = [
            {
                "name": span.name,
                "cat": span.op,
                "ph": "X",
                "ts": span.start * 1e6,
                "dur": (span.end - span.start) * 1e6,
                "pid": 1,
                "tid": span.lane + 1,
                "args": {"op": span.op, "turns": [frame.turn for frame in span.path], "awaits": span.awaits},
            }
            for span in self.spans
        ]
        return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"dropped": self.dropped}}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `chrome_trace` as JSON."""
        write_atomically(os.path.realpath(path), [json.dumps(self.chrome_trace()).encode()])


def profile(target: Session | Runnable, /, *args: Any, **kwargs: Any) -> Profile:
    """Run once, effects and all, and time each node. It takes what `observe` takes.

    The times are those of each node's own kernel: nothing is folded, fused or compiled.
    """
    return run_blocking(aprofile(target, *args, **kwargs))


async def aprofile(target: Session | Runnable, /, *args: Any, **kwargs: Any) -> Profile:
    """As `profile`, on the caller's event loop."""
    timer = _Timer()
    tap = Tap(Subject.of(target, args, kwargs), timer)
    result = await tap.run()
    ops: dict[str, _Total] = {}
    for total in timer.totals.values():
        if not total.encloses:
            ops.setdefault(total.op, _Total(total.op, False)).add(total.runs, total.seconds, total.nbytes)
    run = _in_lanes(timer.runs), timer.dropped, tap.seconds, result
    return Profile(_slowest_first(timer.totals), _slowest_first(ops), *run, provenance=tap.subject.provenance)


@dataclass(slots=True)
class _Total:
    """A Cost that is still growing."""

    op: str
    encloses: bool
    runs: int = 0
    seconds: float = 0.0
    nbytes: int = 0

    def add(self, runs: int, seconds: float, nbytes: int) -> None:
        self.runs += runs
        self.seconds += seconds
        self.nbytes += nbytes


class _Timer(Listener):
    def __init__(self) -> None:
        self.totals: dict[str, _Total] = {}
        self.runs: list[_Run] = []
        self.dropped = 0

    def ran(self, ran: Ran) -> None:
        operation, name = ran.operation, ran.name
        if (op := operation.node.op) == "Const":
            return
        if (total := self.totals.get(name)) is None:
            total = self.totals[name] = _Total(op, bool(operation.callees))
        total.add(1, ran.seconds, sum(map(nbytes, ran.outputs)))
        # The loop that filled the timeline ends last, and still belongs on it.
        if len(self.runs) < MAX_SPANS or not ran.address.path:
            self.runs.append((ran.start, ran.end, name, operation, ran.address.path))
        else:
            self.dropped += 1

    def failed(self, ran: Ran, error: BaseException) -> None:
        self.ran(ran)


def _slowest_first(totals: Mapping[str, _Total]) -> tuple[Cost, ...]:
    costs = [Cost(name, it.op, it.runs, it.seconds, it.nbytes, it.encloses) for name, it in totals.items()]
    return tuple(sorted(costs, key=attrgetter("seconds"), reverse=True))


def _in_lanes(runs: Iterable[_Run]) -> tuple[Span, ...]:
    """Put each run in the first lane that is free when it starts."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    spans = []
    for start, end, name, operation, path in sorted(runs, key=lambda run: (run[0], -run[1])):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end, lane))
        op, encloses = operation.node.op, bool(operation.callees)
        spans.append(Span(name, op, path, start, end, lane, operation.awaits, encloses))
    return tuple(spans)
