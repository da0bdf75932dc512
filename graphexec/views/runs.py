"""One run, laid over its graph: times on layers, shapes on edges, turns on loops, and NaNs in red."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from typing import Generic, TypeVar

from graphexec.analysis import Cost, NodeReport, Observation, Profile, Summary, text
from graphexec.analysis.flat import OUTPUT
from graphexec.framework.registry import traits_of
from graphexec.framework.traits import Trait
from graphexec.graph.op_groups import CALLS
from graphexec.views import words
from graphexec.views.cards import Mark, Overlay
from graphexec.views.details import link, section
from graphexec.views.items import Item, Leaf
from graphexec.views.markup import Markup, join, tag
from graphexec.views.outline import Body, Outline, path_of
from graphexec.views.tensors import summary_view

R = TypeVar("R", Cost, NodeReport)

_MOST_OUTPUTS = 8


class _TimeOverlay(Overlay, Generic[R]):
    """Each item's time, and its share of the whole. `reports` has the nodes that ran."""

    def __init__(self, outline: Outline, reports: Collection[R]) -> None:
        calls = {report.name for report in reports if report.op in CALLS}
        by_path = {path_of(report.name, calls): report for report in reports}
        self.reports: dict[Leaf, R] = {
            leaf: by_path[leaf.path] for leaf in outline.nodes() if leaf.path in by_path
        }
        self._seconds: dict[Item, float] = Counter()  # type: ignore[assignment]
        for leaf, report in self.reports.items():
            for holder in leaf.lineage():
                self._seconds[holder] += report.seconds
                if isinstance(holder, Body) and self._encloses(holder.caller):
                    break
        self._total = self._seconds[outline.root] or 1

    def _encloses(self, caller: Leaf | None) -> bool:
        """A loop's time includes its body's. An inlined call is reported as another op, without it."""
        return caller in self.reports and self.reports[caller].op == caller.node.op

    def mark(self, item: Item) -> Mark:
        if isinstance(item, Leaf) and (item.is_an_end or item.is_a_return or item.held):
            return Mark()
        if item not in self._seconds:
            return Mark("" if all(leaf.is_an_end for leaf in item.leaves) else "idle")
        share = self._seconds[item] / self._total
        notes = [text.duration(self._seconds[item])] * (share > 0) + [f"{share:.0%}"] * (share >= 0.005)
        return Mark("", " · ".join(notes), share)

    def details(self, item: Item) -> Markup:
        return section("This run", self._facts(item))

    def _facts(self, item: Item) -> list[tuple[str, str]]:
        rows = [("runs", f"{self.reports[item].runs:,}")] if item in self.reports else []
        if seconds := self._seconds.get(item):
            rows.append(("time", f"{text.duration(seconds)}, {seconds / self._total:.1%} of the whole"))
        return rows


class ProfileOverlay(_TimeOverlay[Cost]):
    def __init__(self, outline: Outline, profile: Profile) -> None:
        super().__init__(outline, profile.nodes)


class RunOverlay(_TimeOverlay[NodeReport]):
    """Of the nodes that failed or gave a NaN, the first is red, and those that only came after are paler."""

    def __init__(self, outline: Outline, run: Observation) -> None:
        super().__init__(outline, run.nodes.values())
        self._is_partial = not run.seconds  # A stream tells only of the nodes that it watches.
        faults = {leaf: _fault(report) for leaf, report in self.reports.items() if _fault(report)}
        self._faults: dict[Item, str] = {}
        ordered = sorted(faults, key=lambda leaf: (faults[leaf] == "inf", self._when(leaf)))
        for leaf in reversed(ordered):
            self._faults |= dict.fromkeys(leaf.lineage(), faults[leaf])
        self._first = ordered[:1]
        self._holding_first = {holder for leaf in self._first for holder in leaf.lineage()}

    def _when(self, leaf: Leaf) -> float:
        return self.reports[leaf].fault_order or math.inf

    def mark(self, item: Item) -> Mark:
        if isinstance(item, Body):
            return self._body_mark(item)
        state, time, share = super().mark(item)
        notes = _notes(self.reports[item]) if isinstance(item, Leaf) and item in self.reports else []
        if fault := self._faults.get(item):
            state = "faulty" if item in self._holding_first else "tainted"
            notes.insert(0, "first " * (state == "faulty") + fault)
        state = "" if state == "idle" and self._is_partial else state
        return Mark(state, words.joined(*notes, time), share)

    def points_of_interest(self) -> list[Item]:
        """An infinity may be a mask, and no fault."""
        return [leaf for leaf in self._first if _fault(self.reports[leaf]) != "inf"]

    def edge_label(self, source: Leaf, port: int) -> str:
        if (summary := self._output(source, port)) is None:
            return super().edge_label(source, port)
        return words.sizes(summary.shape) + " …" * bool(summary.shape and summary.shape_varies)

    def details(self, item: Item) -> Markup:
        rows: list[tuple[str, str]] = self._facts(item)
        if item in self._faults and item not in self._first:
            rows.append((f"first {_fault(self.reports[self._first[0]])}", link(self._first[0])))
        leaf = item if isinstance(item, Leaf) else max(item.leaves, key=lambda leaf: leaf.id, default=None)
        if leaf is None or (report := self.reports.get(leaf)) is None:
            summary = leaf and self._output(leaf, 0)
            return join([section("This run", rows), summary and [tag("h5", "Value"), summary_view(summary)]])
        if leaf is item and (report.error or report.branches or report.turns is not None):
            rows.append(("outcome", report.outcome))
        outputs = (
            (
                tag("h5", f"Output {port}" if leaf is item else f"Output of {leaf.label}"),
                summary_view(each, report.runs),
            )
            for port, each in enumerate(report.outputs[:_MOST_OUTPUTS])
            if each and not leaf.held
        )
        return join([section("This run", rows), outputs])

    def _output(self, leaf: Leaf, port: int) -> Summary | None:
        if report := self.reports.get(leaf):
            return report.outputs[port] if port < len(report.outputs) else None
        is_passed = leaf.node.op == OUTPUT or leaf.node.name in leaf.body.fixed
        return self._output(*leaf.origin) if is_passed and leaf.origin else None

    def _body_mark(self, body: Body) -> Mark:
        report = self.reports.get(body.caller) if body.caller else None
        if report and body.label in report.branches:
            taken = report.branches[body.label]
            return Mark("", f"taken {text.counted(taken, 'time')}") if taken else Mark("idle", "not taken")
        return Mark("idle" * bool(report and report.turns == 0 and body.label == "body"))


def _notes(report: NodeReport) -> list[str]:
    if report.turns is not None:
        return [text.counted(report.turns, "item" if report.op == "PyMap" else "turn")]
    return [report.outcome] if report.branches and Trait.SWITCHES in traits_of(report.op) else []


def _fault(report: NodeReport) -> str:
    if report.error is not None:
        return type(report.error).__name__
    outputs = [summary for summary in report.outputs if summary]
    return "NaN" if any(each.nans for each in outputs) else "inf" * any(each.infs for each in outputs)
