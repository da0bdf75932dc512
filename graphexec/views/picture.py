"""An outline as SVG.

A function is laid out alone, and is then one box of its caller's layout. Scopes are clusters inside a
layout, so that edges reach the very node that they feed.
"""

from __future__ import annotations

import math
from collections.abc import Set
from functools import cache
from importlib.resources import files
from itertools import accumulate
from typing import Any, NamedTuple

from graphexec.analysis.flat import OUTPUT
from graphexec.analysis.removed import SUFFIX
from graphexec.analysis.text import counted, printable
from graphexec.graph.op_groups import PLACEHOLDERS
from graphexec.views.cards import Card, Mark, Overlay, card
from graphexec.views.items import Item, Leaf, NameScope
from graphexec.views.layout import CLUSTER_HEADER, Box, Link, Shape, lay_out
from graphexec.views.links import Edge, edges_between, ranks
from graphexec.views.markup import Markup, join, tag, width
from graphexec.views.outline import Body
from graphexec.views.words import TIMES, joined, parameters

_TITLE, _NOTE, _LINE = 12, 10, 13  # two font sizes, and the height of a line of notes
_BOLD = 1.08  # how much wider a title is
_PAD, _MARGIN = 10, 14
_MOST_EDGES = 300  # in one layout, since dot's time grows much faster than their number
_MOST_SPAN = 4000  # and so it does with the ranks that they cross


class _Figure(NamedTuple):
    markup: Markup
    width: float
    height: float

    def at(self, x: float, y: float) -> Markup:
        return tag("g", self.markup, transform=f"translate({x:.1f} {y:.1f})")


class _Wire(NamedTuple):
    """All the edges between two boxes."""

    label: str
    is_data: bool


@cache
def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def picture(top: Item, unfolded: Set[int], overlay: Overlay) -> str:
    """Draw what an item holds, as an SVG document that needs nothing else."""
    painter = _Painter(unfolded, overlay)
    drawing = painter.functions(top) if isinstance(top, Leaf) else painter.group(top)
    notes = [overlay.caption, "an empty graph" * (not top.children)]
    notes.append(f"{counted(painter.left_out, 'long edge')} not drawn" * bool(painter.left_out))
    caption = joined(*notes)
    across = max(drawing.width, width(caption, _NOTE))
    full_width = math.ceil(across + 2 * _MARGIN)
    full_height = math.ceil(drawing.height + 2 * _MARGIN + 20 * bool(caption))
    return tag(
        "svg",
        tag("style", Markup(asset("picture.css").replace(">", "&gt;"))),
        tag("rect", class_="paper", width=full_width, height=full_height, rx=8),
        drawing.at((full_width - drawing.width) / 2, _MARGIN),
        _text("note", caption, full_width / 2, full_height - _MARGIN, "middle"),
        xmlns="http://www.w3.org/2000/svg",
        class_="gx",
        width=full_width,
        height=full_height,
        viewBox=f"0 0 {full_width} {full_height}",
    )


class _Painter:
    def __init__(self, unfolded: Set[int], overlay: Overlay) -> None:
        self.unfolded, self.overlay, self.left_out = unfolded, overlay, 0

    def group(self, top: Item) -> _Figure:
        """Draw the members of a body or a scope, and the edges among them."""
        boxes: dict[Item, tuple[Shape, _Figure]] = {}
        clusters: dict[Item, Shape] = {}

        def shape_of(item: Item) -> Shape:
            if isinstance(item, NameScope) and item.id in self.unfolded:
                clusters[item] = shape = Shape(width(self._header(item), _NOTE) + 4, 0)
                shape.members = list(map(shape_of, item.children))
                return shape
            drawing = self._caller(item) if item.id in self.unfolded and item.children else self._box(item)
            boxes[item] = Shape(drawing.width, drawing.height, rank=_rank(item)), drawing
            return boxes[item][0]

        shapes = list(map(shape_of, top.children))
        edges = self._edges(list(boxes))
        links = [
            Link(boxes[tail][0], boxes[head][0], width(edge.label, _NOTE + 1), 1 + 3 * edge.is_data)
            for (tail, head), edge in edges.items()
        ]
        size = lay_out(shapes, links)
        layers = (
            map(_wire, links, edges, edges.values()),
            (self._cluster(item, shape.box) for item, shape in clusters.items()),
            (drawing.at(shape.box.x, shape.box.y) for shape, drawing in boxes.values()),
        )
        return _Figure(join(layers), *size)

    def functions(self, caller: Leaf) -> _Figure:
        """Draw a node's functions side by side. A lone one needs no frame."""
        if len(caller.children) == 1:
            return self.group(caller.children[0])
        panels = [
            self._panel(body) if body.id in self.unfolded else self._box(body) for body in caller.children
        ]
        placed, x = [], 0.0
        for panel in panels:
            placed.append(panel.at(x, 0))
            x += panel.width + _PAD
        return _Figure(join(placed), x - _PAD, max(panel.height for panel in panels))

    def _edges(self, boxes: list[Item]) -> dict[Edge, _Wire]:
        """A wire that stands for several tensors is labelled with the shape of the highest rank."""
        edges = edges_between(boxes)
        kept = _shortest(list(edges), boxes)
        self.left_out += len(edges) - len(kept)
        wires = {}
        for ends in filter(kept.__contains__, edges):
            labels = (self.overlay.edge_label(*tensor) for tensor in set(edges[ends]))
            label = max(labels, key=lambda each: (each.count(TIMES), len(each), each), default="")
            is_stated = isinstance(ends[0], Leaf) and ends[0].node.op in PLACEHOLDERS and "?" in label
            wires[ends] = _Wire("" if is_stated else printable(label, 28), bool(edges[ends]))
        return wires

    def _box(self, item: Item) -> _Figure:
        face, mark = card(item), self.overlay.mark(item)
        rows = [row for row in (("note", face.note), ("held", face.held), ("badge", mark.badge)) if row[1]]
        title = face.title + "  +" * bool(item.children)
        across = max(44, width(title, _TITLE) * _BOLD, *(width(line, _NOTE) for _, line in rows)) + 2 * _PAD
        down = 26 + _LINE * len(rows)
        radius = 13 if isinstance(item, Leaf) and item.is_an_end else 6
        content = (
            tag("g", _frame(Box(3, 3, across, down), radius), opacity=0.6) if item.children else None,
            _frame(Box(0, 0, across, down), radius),
            tag("rect", class_="share", x=4, y=down - 4, width=(across - 8) * mark.share, height=2)
            if mark.share >= 0.01
            else None,
            _text("title", title, across / 2, 17, "middle"),
            (
                _text(kind, line, across / 2, 30 + _LINE * at, "middle")
                for at, (kind, line) in enumerate(rows)
            ),
        )
        return _Figure(_item(item, face, mark, "folded" * bool(item.children), content), across, down)

    def _caller(self, item: Item) -> _Figure:
        assert isinstance(item, Leaf)
        return self._framed(item, card(item), self.functions(item))

    def _panel(self, body: Body) -> _Figure:
        return self._framed(body, Card("plumbing", body.label), self.group(body))

    def _framed(self, item: Item, face: Card, inner: _Figure) -> _Figure:
        mark, note = self.overlay.mark(item), face.note
        face = face._replace(family="plumbing") if face.title == "Call" else face
        title_end = _PAD + width(face.title, _TITLE) + 6
        across = max(inner.width + 2 * _PAD, title_end + width(note + mark.badge, _NOTE) + 2 * _PAD)
        down = inner.height + 28 + _PAD
        content = (
            _frame(Box(0, 0, across, down), 9),
            _text("title", face.title, _PAD, 18),
            _text("note", note, title_end, 18),
            _text("badge", mark.badge, across - _PAD, 18, "end"),
            inner.at((across - inner.width) / 2, 28),
        )
        return _Figure(_item(item, face, mark, "open", content), across, down)

    def _header(self, scope: Item) -> str:
        facts = (
            printable(scope.label.replace(SUFFIX, ""), 40),
            parameters(scope.parameters),
            self.overlay.mark(scope).badge,
        )
        return joined(*facts)

    def _cluster(self, scope: Item, box: Box) -> Markup:
        label = _text("note over", self._header(scope), box.x + 9, box.y + CLUSTER_HEADER - 8)
        return _item(scope, Card("plumbing", ""), Mark(), "open", (_frame(box, 9, False), label))


def _rank(item: Item) -> str:
    """A signature's inputs are at the top, and its outputs at the bottom."""
    if not (isinstance(item, Leaf) and item.outline.signature and item.parent is item.outline.root):
        return ""
    return "sink" if item.node.op == OUTPUT else "source" * item.is_an_end


def _shortest(edges: list[Edge], boxes: list[Item]) -> set[Edge]:
    """Choose as many edges as can be laid out quickly, those between near neighbours first."""
    rank = ranks(boxes, edges)
    spans = {(tail, head): abs(rank[head] - rank[tail]) for tail, head in edges}
    nearest = sorted(edges, key=spans.__getitem__)[: _MOST_EDGES + len(boxes)]
    totals = accumulate(map(spans.__getitem__, nearest))
    return {edge for edge, total in zip(nearest, totals, strict=True) if total <= _MOST_SPAN}


def _item(item: Item, face: Card, mark: Mark, fold: str, content: Any) -> Markup:
    is_result = isinstance(item, Leaf) and item.node.name in item.body.results and fold != "open"
    classes = ("item", face.family, mark.state, fold, "result" * is_result)
    name = item.name.removeprefix(item.body.prefix) if isinstance(item, Leaf) else item.name
    return tag(
        "g",
        tag("title", printable(name, 300)),
        content,
        class_=" ".join(filter(None, classes)),
        data_id=item.id,
        data_within=item.parent and item.parent.id,
    )


def _frame(box: Box, radius: float, is_opaque: bool = True) -> Markup:
    place = {key: float(value) for key, value in box._asdict().items()}
    return join(tag("rect", class_=kind, rx=radius, **place) for kind in ("paper",) * is_opaque + ("tint",))


def _text(kind: str, text: str, x: float, y: float, anchor: str | None = None) -> Markup:
    return tag("text", text, class_=kind, x=x, y=y, text_anchor=anchor) if text else Markup()


def _wire(link: Link, ends: Edge, edge: _Wire) -> Markup:
    if not link.curve:
        return Markup()
    start, *controls, tip = (complex(*point) for point in link.curve)
    side = (tip - controls[-1]) * 0.45j

    def written(*points: complex) -> str:
        return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)

    x, y = link.label_at
    return tag(
        "g",
        [
            tag(
                "path",
                class_="wire" + " order" * (not edge.is_data),
                d=f"M{written(start)}C{written(*controls)}",
            ),
            tag("polygon", class_="arrow", points=written(tip, controls[-1] + side, controls[-1] - side)),
            _text("note over", edge.label, x - link.label_width / 2 + 4, y + 3),
        ],
        data_from=ends[0].id,
        data_to=ends[1].id,
    )
