"""What a comparison or a search for NaNs found: as HTML, and laid over a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from graphexec.analysis import Change, Diff, NonFinite, Summary, text
from graphexec.analysis.changes import Version
from graphexec.analysis.text import printable
from graphexec.views.cards import Mark, Overlay
from graphexec.views.details import section
from graphexec.views.items import Item, Leaf, NameScope
from graphexec.views.markup import Markup, join, side_by_side, table, tag
from graphexec.views.outline import Outline, path_of
from graphexec.views.tensors import summary_view

_COLOURS = {"added": "#2da44e", "removed": "#e5484d"}
_NOUNS = {
    "weight": "changed weight",
    "attr": "changed attr",
    "inputs": "changed input",
    "renamed": "new name",
}
_CHANGED = "#d97d06"
_MOST_CHANGES = 30
_MOST_VALUES = 8
_MOST_OPENED = 4


def diff_view(diff: Diff) -> Markup:
    changes = diff.rows()
    rows = [
        (tag("b", kind, style=f"color:{_COLOURS.get(kind, _CHANGED)}"), name, detail)
        for kind, name, detail in changes[:_MOST_CHANGES]
    ]
    title = text.counted(len(changes), "change") if diff else "No differences"
    more = f", of which the first {_MOST_CHANGES}" * (len(changes) > _MOST_CHANGES)
    parts = [tag("p", title + more), table(rows, ("change", "where", "what")) if rows else None]
    if first := diff.first:
        parts += [tag("p", repr(first)), _summaries([("before", first.before), ("after", first.after)])]
    return join(parts)


def nonfinite_view(found: NonFinite) -> Markup:
    others = (tag("p", each.headline) for each in found.held[:_MOST_CHANGES])
    return join([tag("p", tag("b", found.headline)), _summaries(_values(found)), others])


def _values(found: NonFinite) -> list[tuple[str, Summary]]:
    inputs = [(f"input {at}", summary) for at, summary in enumerate(found.inputs[:_MOST_VALUES])]
    return [*inputs, (f"output {found.port}", found.output)]


def _summaries(values: Iterable[tuple[str, Summary]]) -> Markup:
    return side_by_side((tag("h5", title), summary_view(summary)) for title, summary in values)


class DiffOverlay(Overlay):
    """Over either model. What is the same is grey, and whatever holds a change has its colour."""

    def __init__(self, outline: Outline, diff: Diff, version: Version) -> None:
        self._diff, self._version = diff, version
        self._within: defaultdict[Item, dict[Change, None]] = defaultdict(dict)
        self._layers: dict[Item, None] = {}
        for leaf in outline.nodes():
            for change in self._changes_of(leaf):
                holders = list(_from_renamed(leaf, change) if change.kind == "renamed" else leaf.lineage())
                for holder in holders:
                    self._within[holder][change] = None
                if change.kind != "renamed" and not leaf.is_tucked:
                    self._layers[_layer_of(leaf)] = None
        for body in outline.bodies():
            for change in version.changes.get((body.function.name, ""), ()):
                for holder in body.lineage():
                    self._within[holder][change] = None
        undrawn = len(set(diff.changes) - set(self._within[outline.root]))
        self.caption = f"and {text.counted(undrawn, 'change')} that the diff lists" * (undrawn > 0)

    def _changes_of(self, leaf: Leaf) -> list[Change]:
        """A node has the changes of the weights that it reads, wherever those are kept."""
        tucked = [source.root for source in leaf.body.inputs(leaf) if source.is_tucked]
        return [change for each in (leaf, *tucked) for change in self._own(each)]

    def _own(self, leaf: Leaf) -> list[Change]:
        return self._version.changes.get(leaf.place, [])

    def mark(self, item: Item) -> Mark:
        for kind in ("added", "removed"):
            if item.leaves and all(any(c.kind == kind for c in self._own(leaf)) for leaf in item.leaves):
                return Mark(kind, kind)
        if not (changes := self._within.get(item)):
            return Mark("same")
        kinds = {change.kind for change in changes}
        noun = _NOUNS.get(kinds.pop(), "change") if len(kinds) == 1 else "change"
        return Mark("changed", text.counted(len(changes), noun))

    def details(self, item: Item) -> Markup:
        rows = (
            (change.kind, [tag("b", _tail(change.name)), " ", printable(change.detail, 400)])
            for change in self._within.get(item, ())
        )
        first = self._diff.first
        if not (first and isinstance(item, Leaf) and item.path == first.name):
            return section("Changes", rows)
        values = _summaries([("before", first.before), ("after", first.after)])
        return join([section("Changes", rows), tag("p", "The first value to differ:"), values])

    def points_of_interest(self) -> list[Item]:
        """Where much has changed, as after training, the model stays folded."""
        return list(self._layers) if len(self._layers) <= _MOST_OPENED else []


def _tail(name: str) -> str:
    return "/".join(text.label(name).split("/")[-2:])


def _from_renamed(leaf: Leaf, change: Change) -> list[Item]:
    """Return the scope or node that was renamed, and what holds it."""
    lineage, name = list(leaf.lineage()), change.name.rpartition("/")[2]
    return lineage[next((at for at, item in enumerate(lineage) if name in item.label.split("/")), 0) :]


def _layer_of(leaf: Leaf) -> Item:
    """Return the outermost scope around a node that is only a layer, or else the node."""
    scopes = [item for item in leaf.lineage() if type(item) is NameScope and not item.holds_layers]
    return scopes[-1] if scopes and leaf.outline.root.weights else leaf


class NonFiniteOverlay(Overlay):
    def __init__(self, outline: Outline, found: NonFinite) -> None:
        callers = accumulate(f"{frame.node}/{frame.function}/" for frame in found.path)
        path = path_of(found.name, {each.removesuffix("/f/") for each in callers})
        self._found, self.leaves = found, [leaf for leaf in outline.nodes() if leaf.path == path]

    def mark(self, item: Item) -> Mark:
        is_folded_around = isinstance(item, NameScope) and any(item in leaf.lineage() for leaf in self.leaves)
        if not (is_folded_around or any(item is leaf.drawn_as for leaf in self.leaves)):
            return Mark()
        turn = "" if self._found.turn is None else f" on turn {self._found.turn:,}"
        return Mark("faulty", ("NaN" if self._found.output.nans else "inf") + turn)

    def details(self, item: Item) -> Markup:
        values = _values(self._found) if any(item in (leaf, leaf.drawn_as) for leaf in self.leaves) else []
        return join((tag("h5", title), summary_view(summary)) for title, summary in values)

    def points_of_interest(self) -> list[Item]:
        return list(self.leaves)
