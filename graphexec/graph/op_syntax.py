"""An op's signature as text.

A row holds five tab-separated columns: name, inputs, outputs, attrs and flags. Within a column, "; "
separates specs in the syntax that `register_op` takes.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.graph import dtypes
from graphexec.graph.attrs import FIELDS, FunctionRef, element_type
from graphexec.graph.opdef import REQUIRED, ArgDef, AttrDef, OpDef

_ARG = re.compile(r"(?P<name>\w+)\s*:\s*(?P<ref>Ref\()?(?:(?P<count>\w+)\s*\*\s*)?(?P<type>\w+)(?(ref)\))")
_ATTR = re.compile(
    r"(?P<name>\w+)\s*:\s*(?P<list>list\()?(?:(?P<type>\w+)|\{(?P<allowed>[^}]*)\})(?(list)\))"
    r"(?:\s*>=\s*(?P<minimum>-?\d+))?(?:\s*=\s*(?P<default>.+))?"
)
_WORDS = {"true": True, "false": False, "inf": np.inf, "nan": np.nan}


def split_row(row: str) -> tuple[str, list[list[str]]]:
    """Return the op's name, and the specs in each other column."""
    name, *columns = row.split("\t")
    return name, [column.split("; ") if column else [] for column in columns]


def parse_row(row: str) -> OpDef:
    name, (inputs, outputs, attrs, flags) = split_row(row)
    removed_in = next((int(flag.split()[-1]) for flag in flags if flag.startswith("removed in")), None)
    return replace(parse_specs(name, inputs, outputs, attrs, "stateful" in flags), removed_in=removed_in)


def parse_specs(
    name: str, inputs: Iterable[str], outputs: Iterable[str], attrs: Iterable[str], stateful: bool
) -> OpDef:
    attr_defs = tuple(map(_parse_attr, attrs))
    types = {attr.name: attr.type for attr in attr_defs}
    input_defs, output_defs = (
        tuple(_parse_arg(spec, types) for spec in specs) for specs in (inputs, outputs)
    )
    return OpDef(name, input_defs, output_defs, attr_defs, stateful)


def _parse_arg(spec: str, attr_types: dict[str, str]) -> ArgDef:
    if not (parts := _ARG.fullmatch(spec.strip())):
        raise InvalidArgumentError(f"cannot read {spec!r}: an input or output looks like 'x: float32'")
    kind, count = parts["type"], parts["count"] or ""
    if (
        attr_types.get(kind) not in ("type", "list(type)")
        and dtypes.ALIASES.get(kind, kind) not in dtypes.NAMES
    ):
        raise InvalidArgumentError(f"in {spec!r}, {kind!r} is neither a dtype nor a type attr")
    if count and attr_types.get(count) != "int":
        raise InvalidArgumentError(f"in {spec!r}, {count!r} is not an int attr")
    return ArgDef(parts["name"], kind, count, attr_types.get(kind) == "list(type)", bool(parts["ref"]))


def _parse_attr(spec: str) -> AttrDef:
    parts = _ATTR.fullmatch(spec.strip())
    if not parts or (parts["type"] and parts["type"] not in FIELDS):
        raise InvalidArgumentError(f"cannot read {spec!r}: an attr looks like 'tries: int = 1'")
    choices = parts["allowed"] or ""
    kind = parts["type"] or ("string" if re.search("['\"]", choices) else "type")
    attr_type = f"list({kind})" if parts["list"] else kind
    try:
        allowed = _literal(ast.parse(f"[{choices}]", mode="eval").body)
        default = REQUIRED
        if parts["default"]:
            default = _typed(_literal(ast.parse(parts["default"], mode="eval").body), attr_type)
    except (SyntaxError, ValueError, TypeError) as error:
        raise InvalidArgumentError(f"cannot read the values in {spec!r}: {error}") from None
    if kind == "type":
        allowed = [dtypes.ALIASES.get(name, name) for name in allowed]
    minimum = int(parts["minimum"]) if parts["minimum"] else None
    return AttrDef(parts["name"], attr_type, default, tuple(allowed), minimum)


def _literal(node: ast.expr) -> Any:
    """Evaluate a Python literal in which a bare word is a string, and `int32(1)` a tensor."""
    match node:
        case ast.Name(id=word):
            return _WORDS.get(word, word)
        case ast.List(elts=items):
            return tuple(map(_literal, items))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_literal(operand)
        case ast.Call(func=ast.Name(id=dtype), args=[elements]):
            return np.array(_literal(elements), dtypes.from_name(dtype))
    return ast.literal_eval(node)


def _typed(value: Any, attr_type: str) -> Any:
    if attr_type not in FIELDS:
        return tuple(_typed(item, element_type(attr_type)) for item in value)
    match attr_type:
        case "type":
            return dtypes.from_name(value.removeprefix("DT_").lower())
        case "float":
            return float(np.float32(value))
        case "func":
            return FunctionRef(value)
    return value


def format_row(op: OpDef) -> str:
    flags = ["stateful"] * op.stateful + [f"removed in {op.removed_in}"] * (op.removed_in is not None)
    columns = (map(_format_arg, op.inputs), map(_format_arg, op.outputs), map(_format_attr, op.attrs), flags)
    return "\t".join([op.name, *map("; ".join, columns)])


def _format_arg(arg: ArgDef) -> str:
    kind = f"{arg.count_attr} * {arg.type}" if arg.count_attr else arg.type
    return f"{arg.name}: Ref({kind})" if arg.is_ref else f"{arg.name}: {kind}"


def _format_attr(attr: AttrDef) -> str:
    spec = kind = element_type(attr.type)
    if attr.allowed:
        spec = "{" + ", ".join(attr.allowed if kind == "type" else map(repr, attr.allowed)) + "}"
    if kind != attr.type:
        spec = f"list({spec})"
    if attr.minimum is not None:
        spec += f" >= {attr.minimum}"
    if attr.default is not REQUIRED:
        spec += f" = {_format_value(attr.default)}"
    return f"{attr.name}: {spec}"


def _format_value(value: Any) -> str:
    match value:
        case tuple():
            return f"[{', '.join(map(_format_value, value))}]"
        case np.dtype():
            return dtypes.name_of(value)
        case np.ndarray():
            return f"{value.dtype}({value.tolist()})"
        case FunctionRef():
            return repr(value.name)
        case float():
            return str(np.float32(value))
    return repr(value).replace(";", r"\x3b")
