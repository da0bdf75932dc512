"""Attr values, as Python holds them.

string  str (bytes that are not UTF-8 survive; see `as_bytes`)    type    a NumPy dtype
shape   a PartialShape                                            tensor  a read-only array
func    a FunctionRef                                             list    a tuple
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.graph import dtypes, proto, shapes, tensors

# The field of AttrValue that holds each type of attr.
FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"} | {
    name: name for name in ("type", "shape", "tensor", "func")
}
_OWN_FINGERPRINT, _NUMBER = (str, np.dtype), (int, float)


@dataclass(frozen=True)
class FunctionRef:
    """A function of the library, with the attrs to instantiate it with."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, eq=False)
class PythonValue:
    """An attr that holds a Python object. Only a graph composed in this process has one: no file can."""

    value: Any


class Attrs(Mapping[str, Any]):
    """The attrs of a NodeDef or a NameAttrList, each decoded when first read.

    Inside a function, `bindings` holds the caller's attrs, for which placeholders stand.
    """

    __slots__ = ("_bindings", "_decoded", "message")

    def __init__(self, message: proto.Message, bindings: Mapping[str, Any] | None = None):
        self.message = message
        self._bindings = bindings
        self._decoded: dict[str, Any] = {}

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._decoded:
            if name not in (encoded := self.message.attr):  # A protobuf map would add the key.
                return default
            self._decoded[name] = decode(encoded[name], self._bindings)
        return self._decoded[name]

    def __getitem__(self, name: str) -> Any:
        if (value := self.get(name, self)) is self:
            raise KeyError(name)
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._decoded or name in self.message.attr

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.message.attr))

    def __len__(self) -> int:
        return len(self.message.attr)

    def __repr__(self) -> str:
        return repr(dict(self))


def as_bytes(text: str) -> bytes:
    """Return the bytes that a string attr held in the file."""
    return text.encode(errors="surrogateescape")


def listed(value: Any) -> tuple[Any, ...]:
    """Return the items of a list attr, or any other attr alone."""
    return value if isinstance(value, tuple) else (value,)


def fingerprint(value: Any) -> Hashable:
    """Return what two attrs share only if they mean the same, which 1 and True, or 0.0 and -0.0, do not.

    A tensor or a function is the same only as itself, so its fingerprint holds while it is kept.
    """
    if isinstance(value, _OWN_FINGERPRINT):
        return value
    if isinstance(value, tuple):
        return tuple([fingerprint(item) for item in value])
    return repr(value).encode() if isinstance(value, _NUMBER) else id(value)


def decode(message: proto.Message, bindings: Mapping[str, Any] | None = None) -> Any:
    kind = message.WhichOneof("value")
    if kind == "placeholder":
        if bindings is None or message.placeholder not in bindings:
            raise InvalidArgumentError(f"the caller gives no value for the attr {message.placeholder!r}")
        return bindings[message.placeholder]
    if kind in ("list", None):  # Old writers leave an empty list out altogether.
        lists = message.list.ListFields()
        return tuple(_decode_one(field.name, item, bindings) for field, items in lists for item in items)
    return _decode_one(kind, getattr(message, kind), bindings)


def _decode_one(kind: str, value: Any, bindings: Mapping[str, Any] | None) -> Any:
    match kind:
        case "s":
            return value.decode(errors="surrogateescape")
        case "type":
            return dtypes.from_enum(value)
        case "shape":
            return shapes.from_proto(value)
        case "tensor":
            return tensors.from_proto(value)
        case "func":
            return FunctionRef(value.name, Attrs(value, bindings))
    return value


_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "string": as_bytes,
    "int": int,
    "float": float,
    "bool": bool,
    "type": dtypes.to_enum,
    "shape": shapes.to_proto,
    "tensor": lambda value: tensors.to_proto(np.asarray(value)),
    "func": lambda ref: proto.NameAttrList(name=ref.name, attr={k: encode(v) for k, v in ref.attrs.items()}),
}
_TYPES = {str: "string", bool: "bool", int: "int", float: "float", np.dtype: "type", FunctionRef: "func"}


def encode(value: Any, attr_type: str | None = None) -> proto.Message:
    """Encode a value of a type such as "list(int)". Only shapes need theirs stated."""
    if isinstance(value, PythonValue) or (attr_type in ("func", "list(func)") and not _refers(value)):
        raise InvalidArgumentError(
            "it holds Python code or a Python object, which a GraphDef cannot. A graph saves if its "
            "arguments and loop states are NumPy values, and it uses only tensor ops"
        )
    attr_type = attr_type or _type_of(value)
    if attr_type in FIELDS:
        return proto.AttrValue(**{FIELDS[attr_type]: _ENCODERS[attr_type](value)})
    item_type = element_type(attr_type)
    return proto.AttrValue(list={FIELDS[item_type]: list(map(_ENCODERS[item_type], value))})


def _refers(value: Any) -> bool:
    """A function that has no place in a library, since it holds Python, is in the attr itself."""
    return all(
        isinstance(item, FunctionRef) for item in (value if isinstance(value, tuple | list) else [value])
    )


def element_type(attr_type: str) -> str:
    return attr_type.removeprefix("list(").removesuffix(")")


def _type_of(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"list({_type_of(value[0]) if value else 'int'})"
    return next((name for kind, name in _TYPES.items() if isinstance(value, kind)), "tensor")
