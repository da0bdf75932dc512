"""Which parts of an outline are open when it first appears."""

from __future__ import annotations

from collections.abc import Iterable

from graphexec.views.cards import Overlay
from graphexec.views.outline import UPKEEP, Body, Item, Leaf

_BUDGET = 48  # boxes


def readable(top: Item, overlay: Overlay) -> set[int]:
    """Open a level at a time, within a budget of boxes, and nothing that did not run.

    While few show, whatever holds most of the nodes opens regardless. The way to a function opens if there
    is room. Other scopes open all together or not at all, so that a model's layers look alike.
    """
    unfolded, level = {item.id for item in _with_bodies(top)}, _members([top])
    shown = len(level)
    while level := _worth_opening(level, overlay):
        weights = {item: _weight(item) for item in level}
        all_fit, opened = shown + len(_members(level)) <= _BUDGET, []
        for item in sorted(level, key=lambda item: -weights[item]):
            after = shown + len(_members([item]))
            is_main = shown <= _BUDGET / 3 and weights[item] * 2 >= sum(weights.values())
            if all_fit or is_main or (after <= _BUDGET and any(leaf.children for leaf in item.leaves())):
                opened.append(item)
                shown = after
        unfolded.update(part.id for item in opened for part in _with_bodies(item))
        level = _members(opened)
    return unfolded


def to_depth(top: Item, depth: int) -> set[int]:
    inner = (to_depth(item, depth - 1) for item in _members([top]) if depth and item.label != UPKEEP)
    return {item.id for item in _with_bodies(top)}.union(*inner)


def _with_bodies(item: Item) -> list[Item]:
    """A node and its functions open as one."""
    return [item, *(child for child in item.children if isinstance(child, Body))]


def _members(items: Iterable[Item]) -> list[Item]:
    parts = (part for item in items for part in _with_bodies(item))
    return [child for part in parts for child in part.children if not isinstance(child, Body)]


def _worth_opening(level: list[Item], overlay: Overlay) -> list[Item]:
    """Of several signatures' calls, which tend to lead to one model, that is the last alone."""
    items = [item for item in level if item.label != UPKEEP and item.children]
    items = [item for item in items if overlay.mark(item).state != "idle"]
    entries = [item for item in items if isinstance(item, Leaf) and item.body.upkeep and item.is_a_call]
    return [item for item in items if item not in entries[:-1]]


def _weight(item: Item, depth: int = 3) -> int:
    """Count the nodes that it holds, looking a few calls deep."""
    inner = (body for leaf in item.leaves() for body in leaf.children) if depth else ()
    return sum(1 for _ in item.leaves()) + sum(_weight(body, depth - 1) for body in inner)
