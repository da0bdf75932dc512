"""The signature of an op or a function: its inputs, outputs and attrs."""

from __future__ import annotations

import reprlib
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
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
    "float": (float, int),
    "bool": bool,
    "type": np.dtype,
}
_SIZE = (int, np.integer, NoneType)


def _is_of_type(value: Any, attr_type: str) -> bool:
    if attr_type in _PYTHON_TYPES:
        return isinstance(value, _PYTHON_TYPES[attr_type])
    if attr_type == "shape":
        return value is None or (isinstance(value, tuple) and all(isinstance(size, _SIZE) for size in value))
    if attr_type in ("func", "tensor"):
        # Each is known by what it is not, since passes put whole functions and variants in their place.
        the_other = np.ndarray if attr_type == "func" else attr_values.FunctionRef
        return not isinstance(value, (the_other, tuple, NoneType, *_PYTHON_TYPES.values()))
    if (item_type := attr_values.element_type(attr_type)) == attr_type:
        return True  # A function may declare a type that we do not know.
    return isinstance(value, tuple) and all(_is_of_type(item, item_type) for item in value)


def _check_type(name: str, value: Any, attr_type: str) -> None:
    if not _is_of_type(value, attr_type):
        raise InvalidArgumentError(
            f"the attr {name!r} must be of type {attr_type}, but is {reprlib.repr(value)}"
        )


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
        return (dtype,) * self.count(attrs)

    def count(self, attrs: Mapping[str, Any]) -> int:
        """Return how many tensors it stands for."""
        if self.is_type_list:
            return len(self.dtypes(attrs))
        count: int = checked_attr(attrs, self.count_attr, "int") if self.count_attr else 1
        if count > MAX_LIST_LENGTH:
            raise InvalidArgumentError(
                f"{self.name!r} lists {count:,} tensors; the limit is {MAX_LIST_LENGTH:,}"
            )
        return max(count, 0)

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

    def value_in(self, attrs: Mapping[str, Any]) -> Any:
        if (value := attrs.get(self.name, self.default)) is REQUIRED:
            raise _missing(self.name, self.type)
        return value

    def check(self, value: Any) -> None:
        _check_type(self.name, value, self.type)
        size = len(value) if isinstance(value, tuple) else value
        if self.minimum is not None and isinstance(size, int) and size < self.minimum:
            raise InvalidArgumentError(
                f"the attr {self.name!r} is {value}, below its minimum of {self.minimum}"
            )
        for item in attr_values.listed(value) if self.allowed else ():
            name = dtypes.name_of(item) if isinstance(item, np.dtype) else item
            if isinstance(name, str) and name not in self.allowed:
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

    @cached_property
    def function_attrs(self) -> tuple[AttrDef, ...]:
        return tuple(attr for attr in self.attrs if attr_values.element_type(attr.type) == "func")

    @cached_property
    def has_refs(self) -> bool:
        return any(arg.is_ref for arg in self.inputs + self.outputs)

    @cached_property
    def fixed_ports(self) -> dict[str, range] | None:
        """The position of each output, unless that depends on a node's attrs."""
        return None if any(arg.is_list for arg in self.outputs) else spans(self.outputs, {})

    @cached_property
    def _output_attrs(self) -> tuple[AttrDef, ...]:
        names = {name for arg in self.outputs for name in (arg.type, arg.count_attr)}
        return tuple(attr for attr in self.attrs if attr.name in names)

    def output_dtypes(self, attrs: Mapping[str, Any]) -> tuple[DType, ...]:
        """Return the dtype of each output of a node, looking only at the attrs that decide them."""
        return flat_dtypes(self.outputs, {attr.name: attr.value_in(attrs) for attr in self._output_attrs})

    def with_defaults(self, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `attrs` over the defaults, having seen that none is missing. Decodes nothing."""
        for attr in self.attrs:
            if attr.default is REQUIRED and attr.name not in attrs:
                raise _missing(attr.name, attr.type)
        return ChainMap(attrs, self.defaults)  # type: ignore[arg-type]

    def checked_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the value of each attr that the op declares, having seen that it is allowed."""
        values = {attr.name: attr.value_in(attrs) for attr in self.attrs}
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
    if (value := attrs.get(name, REQUIRED)) is REQUIRED:
        raise _missing(name, attr_type)
    _check_type(name, value, attr_type)
    return value


def _missing(name: str, attr_type: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"the attr {name!r:.100} ({attr_type}) is missing")


def flat_dtypes(args: tuple[ArgDef, ...], attrs: Mapping[str, Any]) -> tuple[DType, ...]:
    """Return the dtype of each tensor that these arguments stand for."""
    return tuple([dtype for arg in args for dtype in arg.dtypes(attrs)])


def spans(args: tuple[ArgDef, ...], attrs: Mapping[str, Any]) -> dict[str, range]:
    """Return, for each argument, the positions of its tensors."""
    end = 0
    return {arg.name: range(end, end := end + arg.count(attrs)) for arg in args}
