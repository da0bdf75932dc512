"""Gather a function's nodes into scopes by their names, and make a large model's scopes few and legible.

Blocks that repeat become one box with a count, and so do the loose ops that lie between two layers.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from graphexec.analysis.flat import OUTPUT
from graphexec.framework.registry import traits_of
from graphexec.framework.traits import Trait
from graphexec.kernels.categories import category_of
from graphexec.views.items import Group, Item, Leaf, LooseOps, NameScope, Repeat
from graphexec.views.words import TIMES, common_start

if TYPE_CHECKING:
    from graphexec.views.outline import Body

UPKEEP = "(in no signature)"
FEW = 24  # A function of no more boxes is not simplified.
_MOST_CHILDREN = 100  # More than this are gathered into runs of neighbours.
_WORD = re.compile(r"([^_/]*\d|[^_/]+(_\d+)?)_(?=[^/]*[A-Za-z])")  # "block1_" or "block_1_", before another
_MOST_RUNS = 12
_MOST_ARGUMENTS = 8
_DEEPEST_SCOPE = 12
_LONGEST_BLOCK = 32  # in boxes
_SMALL_BLOCK = 8  # in nodes: two such blocks are not worth folding, but three are


def grouped(body: Body) -> list[Item]:
    """Return the top of a body's tree. A signature's inputs and outputs are in no scope."""
    shown = [leaf for leaf in body.nodes.values() if not leaf.is_tucked]
    is_signature = body.outline.signature is not None and body.caller is None
    ends = [leaf for leaf in shown if leaf.is_an_end and (is_signature or leaf.node.name in body.arguments)]
    apart = set(ends)
    named = [(_parts(leaf), leaf) for leaf in shown if leaf not in apart]
    inner = _scopes(named, body.prefix, simplify=not body.outline.is_raw and len(shown) > FEW)
    if is_signature and len(inner) == 1 and type(inner[0]) is NameScope and inner[0].holds_layers:
        inner = list(inner[0].children)  # The scope of the whole model says nothing.
    inputs: list[Item] = [leaf for leaf in ends if leaf.node.op != OUTPUT]
    if body.caller and len(inputs) > _MOST_ARGUMENTS:
        inputs = [Group("arguments", inputs)]
    return [*_in_runs(inputs), *inner, *_in_runs([leaf for leaf in ends if leaf.node.op == OUTPUT])]


def _parts(leaf: Leaf) -> list[str]:
    return [UPKEEP] * (leaf.node.name in leaf.body.upkeep) + leaf.label.split("/", _DEEPEST_SCOPE)


def _scopes(named: Sequence[tuple[Sequence[str], Leaf]], prefix: str, simplify: bool) -> list[Item]:
    """Make a scope of each shared first part of the names. One with a single member is just that member."""
    groups: dict[str | Leaf, list[tuple[Sequence[str], Leaf]]] = defaultdict(list)
    for (first, *rest), leaf in named:
        leaf.label = first
        groups[first if rest else leaf].append((rest, leaf))
    items: list[Item] = []
    for key, members in groups.items():
        if isinstance(key, Leaf):
            items.append(key)
        elif len(children := _scopes(members, f"{prefix}{key}/", simplify)) == 1 and key != UPKEEP:
            children[0].label = f"{key}/{children[0].label}"
            items += children
        else:
            items.append(NameScope(children[0].outline, key, prefix + key, children))
    if simplify and any(item.weights for item in items):
        items = _with_loose_ops_gathered(_with_repeats(_in_stages(items, prefix), prefix))
    return _in_runs(items)


def _in_runs(items: list[Item]) -> list[Item]:
    if len(items) <= _MOST_CHILDREN:
        return items
    length = max(_MOST_CHILDREN // 3, math.ceil(len(items) / _MOST_RUNS))
    runs = (items[start : start + length] for start in range(0, len(items), length))
    return [Group(_span(run), _in_runs(run)) for run in runs]


def _span(items: Sequence[Item]) -> str:
    return " … ".join(item.label.partition("/")[0] for item in (items[0], items[-1]))


def _in_stages(items: list[Item], prefix: str, start: int = 0) -> list[Item]:
    """Keras has no scopes but its layers, so a deep model spells its stages out: "conv2_block1_relu"."""
    if len(items) <= (FEW if start == 0 else _SMALL_BLOCK * 2):
        return items

    def stage_of(item: Item) -> str | Item:
        word = _WORD.match(item.label, start) if item.is_named else None
        return item.label[: word.end()] if word else item

    staged: list[Item] = []
    for stage, members in ((stage, list(members)) for stage, members in groupby(items, stage_of)):
        if isinstance(stage, str) and 2 < len(members) < len(items) and any(each.weights for each in members):
            inner = _with_repeats(_in_stages(members, prefix, len(stage)), prefix)
            members = [NameScope(members[0].outline, stage[:-1], prefix + stage[:-1], _in_runs(inner))]
        staged += members
    return staged


def _with_repeats(items: list[Item], prefix: str) -> list[Item]:
    if sum(bool(item.weights) for item in items) < 2:
        return items
    forms: dict[Hashable, int] = {}
    kinds = [forms.setdefault(_form(item), len(forms)) for item in items]
    folded: list[Item] = []
    at = 0
    while at < len(items):
        length, count = _longest_repeat(kinds, at) if items[at].weights else (1, 1)
        blocks = [items[start : start + length] for start in range(at, at + length * count, length)]
        is_much = count > 2 or sum(len(item.leaves) for item in blocks[0]) > _SMALL_BLOCK
        is_folded = count > 1 and is_much and _feeds(blocks[0], blocks[1])
        folded += [_repeat(blocks, prefix)] if is_folded else items[at : at + length * count]
        at += length * count
    return folded


def _feeds(block: Sequence[Item], following: Sequence[Item]) -> bool:
    made = {leaf for item in block for leaf in item.leaves}
    return any(not made.isdisjoint(leaf.body.inputs(leaf)) for item in following for leaf in item.leaves)


def _form(item: Item) -> Hashable:
    """Return what two blocks share if one repeats the other."""
    ops = Counter(leaf.node.op for leaf in item.leaves if category_of(leaf.node.op) != "plumbing")
    return re.sub(r"_?\d+", "", item.label), frozenset(ops.items()), tuple(item.weights.values())


def _longest_repeat(kinds: Sequence[int], start: int) -> tuple[int, int]:
    """Return the length and the count of the blocks that cover the most from here on."""
    best = 1, 1
    for length in range(1, _LONGEST_BLOCK + 1):
        end = start + length
        while end < len(kinds) and kinds[end] == kinds[end - length]:
            end += 1
        if (count := (end - start) // length) > 1 and length * count > math.prod(best):
            best = length, count
    return best


def _repeat(blocks: Sequence[Sequence[Item]], prefix: str) -> Repeat:
    members = [block[0] if len(block) == 1 else Group(_span(block), block) for block in blocks]
    shared = common_start(member.label for member in members).rstrip("0123456789").rstrip("_.-")
    label = shared if shared and len(blocks[0]) == 1 else members[0].label
    repeat = Repeat(f"{label} {TIMES}{len(members)}", _in_runs(members))
    repeat.name = prefix + repeat.label
    return repeat


def _is_major(item: Item) -> bool:
    """A layer, a loop, an input or an output. What only sets or tests a variable is none."""
    if isinstance(item, Leaf) and traits_of(item.node.op) & (Trait.STORES | Trait.GUARDS):
        return False
    is_an_end = isinstance(item, Leaf) and item.is_an_end
    return (
        is_an_end or bool(item.weights) or any(Trait.LOOPS in traits_of(each.node.op) for each in item.leaves)
    )


def _with_loose_ops_gathered(items: list[Item]) -> list[Item]:
    """Gather the minor items that come after the same number of layers, which makes no cycle."""
    if not any(item.weights for item in items if isinstance(item, NameScope) or item.children):
        return items
    majors = set(filter(_is_major, items))
    holder = {leaf: item for item in items for leaf in item.leaves}
    depths: dict[Leaf, int] = {}
    for leaf in sorted(holder, key=lambda leaf: leaf.id):
        sources = (source for source in leaf.body.sources(leaf) if source in depths)
        steps = (depths[s] + (holder[s] in majors and holder[s] is not holder[leaf]) for s in sources)
        depths[leaf] = max(steps, default=0)
    stages: dict[Item | int, list[Item]] = defaultdict(list)
    for item in items:
        stages[item if item in majors else max(map(depths.__getitem__, item.leaves))].append(item)
    gathered: list[Item] = []
    for stage in stages.values():
        loose = sum(not item.is_named for item in stage)
        count = sum(len(item.leaves) for item in stage)
        gathered += [LooseOps(f"{count:,} ops", _in_runs(stage))] if 2 * loose >= len(stage) > 1 else stage
    return gathered
