"""Shapes that may be partly unknown: None for the whole, or for any dimension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from graphexec.graph import proto

PartialShape: TypeAlias = tuple[int | None, ...] | None
Axes: TypeAlias = Sequence[int]


def from_sizes(sizes: Sequence[int]) -> tuple[int | None, ...]:
    return tuple(None if size < 0 else size for size in sizes)


def from_proto(message: proto.Message) -> PartialShape:
    return None if message.unknown_rank else from_sizes([dim.size for dim in message.dim])


def to_proto(shape: PartialShape) -> proto.Message:
    if shape is None:
        return proto.TensorShapeProto(unknown_rank=True)
    return proto.TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape])


def is_known(shape: PartialShape) -> bool:
    return shape is not None and None not in shape


def compatible(a: PartialShape, b: PartialShape) -> bool:
    """Say whether one tensor could have both shapes."""
    if a is None or b is None or a == b:
        return True
    return len(a) == len(b) and all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))


def merge(a: PartialShape, b: PartialShape) -> PartialShape:
    """Return all that two compatible shapes know."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))


def describe(shape: PartialShape) -> str:
    if shape is None:
        return "[...]"
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"
