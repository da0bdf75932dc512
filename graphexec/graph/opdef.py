"""The signature of an op or a function: its inputs, outputs and attrs."""

from __future__ import annotations

import reprlib
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.graph import attrs as attr_values
from graphexec.graph import dtypes, proto
from graphexec.graph.dtypes import DType

REQUIRED: Any = object()
MAX_LIST_LENGTH = 1 << 16

_PYTHON_TYPES: dict[str, Any] = {
    "string": str,
    "int": int,
    "float": float | int,
    "bool": bool,
    "type": np.dtype,
    "shape": tuple | None,
}


def _is_of_type(value: Any, attr_type: str) -> bool:
    if attr_type in ("func", "tensor"):
        # Each is known by what it is not, since passes put whole functions and variants in their place.
        the_other = np.ndarray if attr_type == "func" else attr_values.FunctionRef
        return not isinstance(value, (the_other, *_PYTHON_TYPES.values()))
    if attr_type == "shape" and isinstance(value, tuple):
        return all(isinstance(size, int | np.integer | None) for size in value)
    return isinstance(value, _PYTHON_TYPES.get(attr_type, object))


@dataclass(frozen=True)
class ArgDef:
    """One input or output, which may stand for a list of tensors."""

    name: str
    type: str  # the name of a dtype, or of the attr that holds one or a list of them
    count_attr: str = ""
    is_type_list: bool = False
    is_ref: bool = False

    @property
    def is_list(self) -> bool:
        return self.is_type_list or bool(self.count_attr)

    def dtypes(self, attrs: Mapping[str, Any]) -> tuple[DType, ...]:
        if self.is_type_list:
            return tuple(checked_attr(attrs, self.type, "list(type)"))
        dtype = checked_attr(attrs, self.type, "type") if self.type in attrs else dtypes.from_name(self.type)
        count = checked_attr(attrs, self.count_attr, "int") if self.count_attr else 1
        if count > MAX_LIST_LENGTH:
            raise InvalidArgumentError(
                f"{self.name!r} lists {count:,} tensors; the limit is {MAX_LIST_LENGTH:,}"
            )
        return (dtype,) * count

    @classmethod
    def from_proto(cls, arg: proto.Message) -> ArgDef:
        type_name = arg.type_attr or arg.type_list_attr or dtypes.enum_name(arg.type)
        return cls(arg.name, type_name, arg.number_attr, bool(arg.type_list_attr), arg.is_ref)


@dataclass(frozen=True)
class AttrDef:
    name: str
    type: str  # such as "int" or "list(type)"
    default: Any = REQUIRED
    allowed: tuple[str, ...] = ()  # strings, or the names of dtypes
    minimum: int | None = None  # of an int, or of a list's length

    def check(self, value: Any) -> None:
        element_type = attr_values.element_type(self.type)
        is_list = element_type != self.type
        items = value if is_list and isinstance(value, tuple) else [value]
        if (is_list and items is not value) or not all(_is_of_type(item, element_type) for item in items):
            raise InvalidArgumentError(
                f"the attr {self.name!r} must be of type {self.type}, but is {reprlib.repr(value)}"
            )
        size = len(value) if is_list else value if self.type == "int" else None
        if self.minimum is not None and size is not None and size < self.minimum:
            raise InvalidArgumentError(
                f"the attr {self.name!r} is {value}, below its minimum of {self.minimum}"
            )
        for item in items if self.allowed and element_type in ("type", "string") else ():
            if (name := dtypes.name_of(item) if element_type == "type" else item) not in self.allowed:
                raise InvalidArgumentError(
                    f"the attr {self.name!r} is {name}, but must be one of {', '.join(self.allowed)}"
                )

    @classmethod
    def from_proto(cls, attr: proto.Message) -> AttrDef:
        choices = attr.allowed_values.list
        allowed = (
            *(choice.decode(errors="surrogateescape") for choice in choices.s),
            *map(dtypes.enum_name, choices.type),
        )
        # DT_INVALID as a default means that there is none.
        has_default = attr.HasField("default_value") and (attr.type != "type" or attr.default_value.type)
        default = attr_values.decode(attr.default_value) if has_default else REQUIRED
        return cls(attr.name, attr.type, default, allowed, attr.minimum if attr.has_minimum else None)


@dataclass(frozen=True)
class OpDef:
    name: str
    inputs: tuple[ArgDef, ...] = ()
    outputs: tuple[ArgDef, ...] = ()
    attrs: tuple[AttrDef, ...] = ()
    stateful: bool = False
    removed_in: int | None = None  # the GraphDef version from which the op is refused

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {attr.name: attr.default for attr in self.attrs if attr.default is not REQUIRED}

    def with_defaults(self, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `attrs` over the defaults, having seen that none is missing. Decodes nothing."""
        for attr in self.attrs:
            if attr.default is REQUIRED and attr.name not in attrs:
                raise InvalidArgumentError(f"the attr {attr.name!r} ({attr.type}) is missing")
        return ChainMap(attrs, self.defaults)  # type: ignore[arg-type]

    def checked_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the value of each attr that the op declares, having seen that it is allowed."""
        complete = self.with_defaults(attrs)
        values = {attr.name: complete[attr.name] for attr in self.attrs}
        for attr in self.attrs:
            attr.check(values[attr.name])
        return values

    @classmethod
    def from_proto(cls, op: proto.Message) -> OpDef:
        return cls(
            op.name,
            tuple(map(ArgDef.from_proto, op.input_arg)),
            tuple(map(ArgDef.from_proto, op.output_arg)),
            tuple(map(AttrDef.from_proto, op.attr)),
            op.is_stateful,
            op.deprecation.version if op.HasField("deprecation") else None,
        )


def checked_attr(attrs: Mapping[str, Any], name: str, attr_type: str) -> Any:
    """Return one attr, having seen that it is of this type, for those who read it before planning does."""
    if name not in attrs:
        raise InvalidArgumentError(f"the attr {reprlib.repr(name)} ({attr_type}) is missing")
    AttrDef(name, attr_type).check(attrs[name])
    return attrs[name]


def flat_dtypes(args: tuple[ArgDef, ...], attrs: Mapping[str, Any]) -> tuple[DType, ...]:
    """Return the dtype of each tensor that these arguments stand for."""
    return tuple(dtype for arg in args for dtype in arg.dtypes(attrs))


def spans(args: tuple[ArgDef, ...], attrs: Mapping[str, Any]) -> dict[str, range]:
    """Return, for each argument, the positions of its tensors."""
    end = 0
    return {arg.name: range(end, end := end + len(arg.dtypes(attrs))) for arg in args}
