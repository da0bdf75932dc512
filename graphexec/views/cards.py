"""What is written on the box of a node or a scope, and which colour it has."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from graphexec.analysis.flat import OUTPUT, is_a_call
from graphexec.analysis.removed import SUFFIX
from graphexec.analysis.text import counted, printable
from graphexec.compose.telemetry import is_an_op
from graphexec.errors import OpError
from graphexec.framework.registry import traits_of
from graphexec.framework.traits import Trait
from graphexec.graph import dtypes, shapes
from graphexec.graph.function import ARGUMENT
from graphexec.graph.op_groups import CALLS, PLACEHOLDERS, VARIABLES
from graphexec.kernels.categories import category_of
from graphexec.kernels.state.tables import TABLES
from graphexec.views import words
from graphexec.views.items import Group, Item, Leaf, LooseOps
from graphexec.views.markup import Markup
from graphexec.views.tucking import GENERATED

_RANKED = ("control", "layer", "python", "activation", "state", "math", "input", "output", "plumbing")
_MOST_CHIPS = 3


class Card(NamedTuple):
    family: str
    title: str
    note: str = ""
    held: str = ""  # the constants and variables that are tucked into it


class Mark(NamedTuple):
    """What is known of an item beyond its graph. `state` is a class of the picture's style sheet."""

    state: str = ""
    badge: str = ""
    share: float = 0.0  # of a run's time


class Overlay:
    """What a run or a comparison adds to a picture. This one adds only the shapes that the file states."""

    caption = ""

    def mark(self, item: Item) -> Mark:
        return Mark()

    def edge_label(self, source: Leaf, port: int) -> str:
        return words.sizes(source.shape(port))

    def details(self, item: Item) -> Markup:
        return Markup()

    def points_of_interest(self) -> list[Item]:
        """Return what must show from the start."""
        return []


def card(item: Item) -> Card:
    family, title, note, held = _node_card(item) if isinstance(item, Leaf) else _scope_card(item)
    title, note = title.replace(SUFFIX, ""), note.replace(SUFFIX, "")
    return Card(family, printable(title, 40), printable(note, 44), printable(held, 44))


def family_of(leaf: Leaf) -> str:
    if leaf.node.op == OUTPUT:
        return "output"
    return "plumbing" if leaf.node.op == "PyCall" and not is_an_op(leaf.node) else category_of(leaf.node.op)


def weight_name(leaf: Leaf) -> str:
    return leaf.outline.variables.label(leaf.node) if leaf.node.op in VARIABLES else leaf.name


def _node_card(leaf: Leaf) -> Card:
    node, family = leaf.node, family_of(leaf)
    if family in ("input", "output"):
        return Card(family, end_name(leaf), _end_type(leaf))
    if node.op == "PyCall":  # Its name says more than its op.
        glue = GENERATED.fullmatch(leaf.label) if family == "plumbing" else None
        return Card(family, glue[1] if glue else leaf.label, f"line {glue[2]}" if glue else "", _chips(leaf))
    title = node.op.removeprefix("Py").removeprefix("Stateless") if family == "control" else node.op
    title = "Call" if node.op in CALLS else title
    if is_a_call(node, leaf.outline.graph.library) and leaf.is_a_call:
        return Card("control", title, leaf.children[0].function.name.removeprefix("__inference_"))
    if leaf.is_named and _is_among_layers(leaf):
        return Card(family, _layer_name(leaf), words.joined(title, words.parameters(leaf.parameters)))
    name = re.sub(rf"(^|/){re.escape(title)}(_\d+)?$", "", leaf.label, flags=re.IGNORECASE)
    if (generated := GENERATED.fullmatch(name)) and generated[1] == node.op:
        name = f"line {generated[2]}"
    if leaf.children:
        return Card(family, title, name, words.parameters(leaf.parameters))
    return Card(family, title, name, _chip(leaf) if Trait.CONSTANT in traits_of(node.op) else _chips(leaf))


def _scope_card(scope: Item) -> Card:
    """A layer names its main ops and counts its parameters. A scope of layers only counts them."""
    if not scope.leaves:
        return Card("plumbing", scope.label)
    if scope.holds_layers:
        return Card("layer", scope.label, words.parameters(scope.parameters))
    counts = Counter(leaf.node.op for leaf in scope.leaves)
    families = {leaf.node.op: family_of(leaf) for leaf in scope.leaves}
    family = min(families.values(), key=_RANKED.index)
    main = next(op for op, _ in counts.most_common() if families[op] == family)
    title = _layer_name(scope) if _is_among_layers(scope) and not isinstance(scope, Group) else scope.label
    if not scope.weights:
        size = "" if isinstance(scope, LooseOps) else counted(len(scope.leaves), "node")
        return Card(family, title, words.joined("" if main == ARGUMENT else main, size))
    ops = [main, *(op for op in counts if op != main and families[op] == "activation")][:2]
    if family not in _RANKED[:4]:  # Its ops say little, as those of an embedding or a normalization do.
        family, ops = "state", []
    return Card(family, title, words.joined(", ".join(ops), words.parameters(scope.parameters)))


def _is_among_layers(item: Item) -> bool:
    return item.outline.signature is not None and item.parent is not None and item.parent.holds_layers


def _layer_name(item: Item) -> str:
    """The rest of the label is the layer's one op, or its one inner scope."""
    return item.label.partition("/")[0]


def end_name(leaf: Leaf) -> str:
    """An argument whose name was generated goes by that of what is passed for it, or as a loop's state."""
    while _is_unnamed(leaf) and (origin := leaf.origin):
        if leaf.node.name not in leaf.body.fixed and not leaf.node.name.startswith("captured"):
            return f"state {len(leaf.body.arguments) + leaf.body.arguments[leaf.node.name]}"
        leaf = origin[0]
    return printable(GENERATED.sub(r"\1", leaf.label), 24 if leaf.body.caller else None)


def _is_unnamed(leaf: Leaf) -> bool:
    generated = r"(captured|unknown)(_\d+)?|(.*_)?(while|cond)_.+"
    return (
        leaf.node.op == ARGUMENT and not leaf.outline.is_raw and bool(re.fullmatch(generated, leaf.node.name))
    )


def _end_type(leaf: Leaf) -> str:
    with suppress(OpError, KeyError):
        if leaf.node.op == ARGUMENT:
            dtype, shape = leaf.node.attrs["T"], None
        elif leaf.node.op in PLACEHOLDERS:
            dtype, shape = leaf.node.attrs["dtype"], leaf.shape(0)
        else:
            dtype, shape = leaf.node.attrs["dtype"], leaf.node.attrs["shape"]
        if dtype != dtypes.VARIANT:
            return dtypes.name_of(dtype) + ("" if shape is None else shapes.describe(shape))
    return ""


def _chips(leaf: Leaf) -> str:
    """List the constants and variables that it reads."""
    chips = [_chip(source.root) for source in leaf.body.inputs(leaf) if source.is_tucked]
    return " · ".join(chips[:_MOST_CHIPS]) + " …" * (len(chips) > _MOST_CHIPS)


def _chip(leaf: Leaf) -> str:
    node = leaf.node
    if leaf.is_arithmetic:
        return f"{node.op}(…)" if GENERATED.fullmatch(node.name) else "sizes"
    if node.op in VARIABLES:
        name = weight_name(leaf).removesuffix(SUFFIX).rpartition("/")[2]
        return f"{name} {words.sizes(leaf.held.shape if leaf.held else None)}".rstrip()
    if leaf.held and leaf.held.parameters > 4:
        return str(leaf.held)
    if Trait.CONSTANT in traits_of(node.op):
        return words.attr(node, "value" if "value" in node.attrs else "_python", most=4)
    return "table" if node.op in TABLES else "resource"
