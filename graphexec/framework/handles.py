"""Handles: the values that stand for resources in a graph.

handle = handle_for(ctx, Table)             # named by the node's container and shared_name
lookup_or_create(Table, handle, Table)
return handle                               # or handle.as_ref(), where the output is a Ref(string)

table = lookup(Table, handle)               # in another kernel, from a handle of either form
"""

from __future__ import annotations

import itertools
import re
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.current import Effect, current_step
from graphexec.framework.op_kernel import NodeContext
from graphexec.framework.resources import DEFAULT_CONTAINER, Container, R, Resource, close_soon
from graphexec.framework.variable import RefVariable, Variable
from graphexec.graph import attrs as attr_values
from graphexec.graph import dtypes
from graphexec.graph.dtypes import DType

# The shared_name by which TensorFlow asks for a new resource on every run.
ANONYMOUS_NAME = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
_CONTAINER_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\-/]*")
_numbers = itertools.count()


@dataclass(frozen=True)
class ResourceHandle:
    """The type and the name of a resource, which need not exist yet."""

    kind: type[Resource]
    name: str
    container: str = DEFAULT_CONTAINER
    dtypes_and_shapes: tuple[tuple[DType, tuple[int | None, ...] | None], ...] = ()
    owned: Resource | None = field(default=None, repr=False, compare=False)

    @classmethod
    def owning(cls, resource: Resource) -> ResourceHandle:
        """Return a handle to a resource that is in no container, and is closed when the handle goes."""
        handle = cls(type(resource), f"_AnonymousResource{next(_numbers)}", "", owned=resource)
        weakref.finalize(handle, close_soon, resource)
        return handle

    def as_ref(self) -> Variable:
        """Return the older form of a handle: a reference to the two strings [container, name]."""
        pair = np.array([attr_values.as_bytes(self.container), attr_values.as_bytes(self.name)], object)
        return _RefHandle(self, pair)


class _RefHandle(RefVariable):
    def __init__(self, handle: ResourceHandle, pair: Any) -> None:
        super().__init__(handle.name, dtypes.STRING, pair)
        self.handle = handle


def handle_for(ctx: NodeContext, kind: type[Resource], *, by_node_name: bool = False) -> ResourceHandle:
    """Return the handle that a node's `container` and `shared_name` attrs ask for.

    With no shared name the resource is private to the node, or with `by_node_name` is shared under its name.
    """
    container, name = ctx.attr("container"), ctx.attr("shared_name")
    if container and not _CONTAINER_NAME.fullmatch(container):
        raise InvalidArgumentError(
            f"the container {container!r} must start with a letter, a digit or '.', "
            "and go on with those or '_', '-' and '/'"
        )
    if name.startswith("_"):
        raise InvalidArgumentError(f"the shared_name {name!r} starts with '_', which marks private names")
    default = ctx.node.name if by_node_name else f"_{ctx.function}:{ctx.node.name}"
    return ResourceHandle(kind, name or default, container or DEFAULT_CONTAINER)


def handle_effect(attrs: Mapping[str, Any]) -> Effect:
    """Return the effect of an op that only makes a handle: a named one is a constant."""
    return Effect.WRITES if attrs["shared_name"] == ANONYMOUS_NAME else Effect.PURE


def lookup(kind: type[R], handle: Any) -> R:
    """Return a handle's resource. Raises NotFoundError, or InvalidArgumentError if it is of another type."""
    handle = checked(kind, handle)
    resource: Any = handle.owned
    return _container(handle).lookup(handle.kind, handle.name) if resource is None else resource  # type: ignore[return-value]


def lookup_or_create(kind: type[R], handle: Any, factory: Callable[[], R]) -> R:
    """Return a handle's resource, calling `factory` only if nobody has made it yet."""
    handle = checked(kind, handle)
    resource: Any = handle.owned
    if resource is None:
        resource = _container(handle).lookup_or_create(handle.kind, handle.name, factory)
    return resource  # type: ignore[no-any-return]


def checked(kind: type[Resource], handle: Any) -> ResourceHandle:
    """Return a kernel's input as a handle to a `kind`, whichever form it came in."""
    if not isinstance(handle, ResourceHandle):
        handle = handle.handle if isinstance(handle, _RefHandle) else _from_strings(kind, handle)
    if not issubclass(handle.kind, kind):
        raise InvalidArgumentError(
            f"the handle {handle.name!r} is to a {handle.kind.__name__}, but the op needs a {kind.__name__}"
        )
    return handle  # type: ignore[no-any-return]


def _from_strings(kind: type[Resource], given: Any) -> ResourceHandle:
    pair = given.read() if isinstance(given, Variable) else given
    if not isinstance(pair, np.ndarray) or pair.dtype != dtypes.STRING or pair.size != 2:
        raise InvalidArgumentError(f"expected a handle to a {kind.__name__}, but got {dtypes.describe(pair)}")
    container, name = (text.decode(errors="surrogateescape") for text in pair.flat)
    kinds = (each for each, other in _container(ResourceHandle(kind, name, container)) if other == name)
    return ResourceHandle(next((each for each in kinds if issubclass(each, kind)), kind), name, container)


def _container(handle: ResourceHandle) -> Container:
    step = current_step.get()
    if handle.container.startswith("__") and handle.container == step.container.name:
        return step.container
    return step.resources.container(handle.container)
