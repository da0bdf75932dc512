"""What a comparison or a search for NaNs found: as HTML, and laid over a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from graphexec.analysis import Change, Diff, NonFinite, Summary, text
from graphexec.analysis.text import printable
from graphexec.views.cards import Mark, Overlay
from graphexec.views.details import section
from graphexec.views.markup import Markup, join, side_by_side, table, tag
from graphexec.views.outline import Item, Leaf, Outline
from graphexec.views.tensors import summary_view

_COLOURS = {"added": "#2da44e", "removed": "#e5484d"}
_CHANGED = "#d97d06"
_MOST_CHANGES = 30
_MOST_OPENED = 8


def diff_view(diff: Diff) -> Markup:
    rows = [
        (tag("b", each.kind, style=f"color:{_COLOURS.get(each.kind, _CHANGED)}"), each.name, each.detail)
        for each in diff.changes[:_MOST_CHANGES]
    ]
    title = text.counted(len(diff.changes), "change") if diff else "No differences"
    more = f", of which the first {_MOST_CHANGES}" * (len(diff.changes) > _MOST_CHANGES)
    parts = [tag("p", title + more), table(rows, ("change", "where", "what")) if rows else None]
    if first := diff.first:
        parts += [tag("p", repr(first)), _summaries([("before", first.before), ("after", first.after)])]
    return join(parts)


def nonfinite_view(found: NonFinite) -> Markup:
    others = (tag("p", each.headline) for each in found.held[:_MOST_CHANGES])
    return join([tag("p", tag("b", found.headline)), _summaries(_values(found)), others])


def _values(found: NonFinite) -> list[tuple[str, Summary]]:
    inputs = [(f"input {at}", summary) for at, summary in enumerate(found.inputs[:_MOST_OPENED])]
    return [*inputs, (f"output {found.port}", found.output)]


def _summaries(values: Iterable[tuple[str, Summary]]) -> Markup:
    return side_by_side((tag("h5", title), summary_view(summary)) for title, summary in values)


def _named(outline: Outline, paths: Iterable[str]) -> list[Leaf]:
    wanted = set(paths)
    return [leaf for body in outline.bodies() for leaf in body.nodes.values() if leaf.path in wanted]


class DiffOverlay(Overlay):
    """Over the second graph. What is the same is grey, and whatever holds a change has its colour."""

    def __init__(self, outline: Outline, diff: Diff) -> None:
        self._changes: defaultdict[str, list[Change]] = defaultdict(list)
        for change in diff.changes:
            if change.kind != "removed":
                self._changes[change.name].append(change)
        self._leaves = _named(outline, self._changes)
        self._within: defaultdict[Item, list[Change]] = defaultdict(list)
        for leaf in self._leaves:
            for holder in leaf.lineage():
                self._within[holder] += self._changes[leaf.path]
        undrawn = len(diff.changes) - len(self._within[outline.root])
        self.caption = f"and {text.counted(undrawn, 'change')} that the diff lists" * (undrawn > 0)

    def mark(self, item: Item) -> Mark:
        if not (changes := self._within.get(item)):
            return Mark("same")
        is_new = isinstance(item, Leaf) and any(c.kind == "added" for c in self._changes.get(item.path, ()))
        return Mark("added", "added") if is_new else Mark("changed", text.counted(len(changes), "change"))

    def details(self, leaf: Leaf) -> Markup:
        return section("Changes", ((c.kind, printable(c.detail, 400)) for c in self._within.get(leaf, ())))

    def points_of_interest(self) -> list[Item]:
        return list(self._leaves[:_MOST_OPENED])


class NonFiniteOverlay(Overlay):
    def __init__(self, outline: Outline, found: NonFinite) -> None:
        self._found, self._leaves = found, _named(outline, [found.name])

    def mark(self, item: Item) -> Mark:
        if not any(item in (leaf, leaf.is_tucked and leaf.parent) for leaf in self._leaves):
            return Mark()
        turn = "" if self._found.turn is None else f" on turn {self._found.turn:,}"
        return Mark("faulty", ("NaN" if self._found.output.nans else "inf") + turn)

    def details(self, leaf: Leaf) -> Markup:
        values = _values(self._found) if leaf in self._leaves else []
        return join((tag("h5", title), summary_view(summary)) for title, summary in values)

    def points_of_interest(self) -> list[Item]:
        return list(self._leaves)
