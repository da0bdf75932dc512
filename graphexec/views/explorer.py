"""What the explorer's front end asks: answered by the kernel for a widget, or in advance for a page."""

from __future__ import annotations

import heapq
import json
from collections import deque
from functools import cache
from typing import Any, TypeAlias

from graphexec.analysis.text import printable
from graphexec.views.cards import Overlay
from graphexec.views.details import item_details
from graphexec.views.extra import require
from graphexec.views.folding import readable, to_depth
from graphexec.views.markup import Markup, tag
from graphexec.views.outline import Item, Leaf, Outline
from graphexec.views.picture import asset, picture

Scene: TypeAlias = dict[str, Any]

_MOST_HITS = 50
_MOST_SCENES = 2000  # in a page


class Explorer:
    """An outline, and which parts of it are open."""

    def __init__(self, outline: Outline, overlay: Overlay, depth: int | None = None) -> None:
        self.outline, self.overlay = outline, overlay
        self.unfolded = readable(outline.root, overlay) if depth is None else to_depth(outline.root, depth)
        self.interests = overlay.points_of_interest()
        for item in self.interests:
            self._open_the_way_to(item)

    def svg(self) -> str:
        return picture(self.outline.root, self.unfolded, self.overlay)

    def scene(self, shown: Item | None = None) -> Scene:
        return {"svg": self.svg(), "title": "", "shown": shown and _drawn_as(shown).id}

    def toggle(self, number: int) -> Scene | None:
        item = self.outline.items[number]
        if not item.children:
            return None
        self.unfolded ^= {item.id}
        if isinstance(item, Leaf):
            self.unfolded.update(body.id for body in item.children)
        return self.scene()

    def reveal(self, number: int) -> Scene:
        self._open_the_way_to(item := self.outline.items[number])
        return self.scene(item)

    def details(self, number: int) -> str:
        return item_details(self.outline.items[number], self.overlay)

    def search(self, text: str) -> list[tuple[int, str, str]]:
        """Find the nodes whose path or op holds the text, with any that is called just that first."""
        wanted = text.lower()
        matches = (row for row in self.index() if wanted in f"{row[1]} {row[2]}".lower())
        return heapq.nsmallest(
            _MOST_HITS, matches, key=lambda row: not f"/{row[1]}".lower().endswith(f"/{wanted}")
        )

    def index(self) -> list[tuple[int, str, str]]:
        leaves = [leaf for body in self.outline.bodies() for leaf in body.nodes.values()]
        leaves.sort(key=lambda leaf: self.overlay.mark(leaf).state == "idle")
        return [(leaf.id, printable(leaf.path), printable(leaf.node.op)) for leaf in leaves]

    def _open_the_way_to(self, item: Item) -> None:
        self.unfolded.update(holder.id for holder in list(_drawn_as(item).lineage())[1:])


def _drawn_as(item: Item) -> Item:
    return item.parent if isinstance(item, Leaf) and item.is_tucked and item.parent else item


def widget(explorer: Explorer) -> Any:
    return _widget_class()(explorer)


@cache
def _widget_class() -> Any:
    traitlets = require("traitlets")

    class GraphExplorer(require("anywidget").AnyWidget):  # type: ignore[misc]
        _esm, _css = asset("explorer.js"), asset("picture.css") + asset("explorer.css")
        scene = traitlets.Dict().tag(sync=True)

        def __init__(self, explorer: Explorer) -> None:
            super().__init__(scene=explorer.scene(*explorer.interests[:1]))
            self._explorer = explorer
            self.on_msg(self._answer)

        def _answer(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
            questions = {
                name: getattr(self._explorer, name) for name in ("toggle", "reveal", "details", "search")
            }
            try:
                reply = {"answer": questions[message["question"]](message["argument"])}
            except Exception as error:  # Raised here, it would reach only the kernel's log.
                reply = {"error": printable(f"{type(error).__name__}: {error}")}
            self.send({"tag": message["tag"], **reply})

        def _repr_mimebundle_(self, **options: Any) -> Any:
            """Where there is no kernel, as on GitHub, the picture stands in."""
            data, metadata = super()._repr_mimebundle_(**options)
            return {
                **data,
                "text/plain": "<graphexec explorer>",
                "image/svg+xml": self.scene["svg"],
            }, metadata

    return GraphExplorer


def page(explorer: Explorer, title: str) -> str:
    """Return one HTML file that holds the explorer, and a scene for everything that is folded."""
    root, overlay = explorer.outline.root, explorer.overlay
    scenes: dict[int, Scene] = {}
    homes: dict[int, int] = {}  # for each item, the scene that shows it
    pending: deque[Item] = deque([root])
    while pending and len(scenes) < _MOST_SCENES:
        top = pending.popleft()
        unfolded = explorer.unfolded if top is root else readable(top, overlay)
        trail = " › ".join(printable(item.label, 40) for item in reversed(list(top.lineage())))  # noqa: RUF001
        scenes[top.id] = {
            "svg": picture(top, unfolded, overlay),
            "title": "" if top is root else trail,
            "back": None if top is root else top.id,
        }
        shown = list(top.children)
        for item in shown:
            homes[item.id] = top.id
            if item.children:
                shown.extend(item.children) if item.id in unfolded else pending.append(item)
    items = {
        item.id: {"scene": homes[drawn], "shown": drawn, "details": item_details(item, overlay)}
        for item in list(explorer.outline.items)
        if (drawn := _drawn_as(item).id) in homes
    }
    data = {
        "scenes": scenes,
        "items": items,
        "index": [row for row in explorer.index() if row[0] in items],
        "first": {"id": root.id, "shown": next((item.id for item in explorer.interests), None)},
        "most": _MOST_HITS,
    }
    return _document(title, data)


def _document(title: str, data: dict[str, Any]) -> str:
    literal = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    policy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("style", Markup("body { margin: 0 }" + asset("picture.css") + asset("explorer.css"))),
    ]
    script = tag("script", Markup(f"{asset('explorer.js')}\nopenPage({literal});"), type="module")
    return "<!doctype html>" + tag("html", tag("head", head), tag("body", script), lang="en")
