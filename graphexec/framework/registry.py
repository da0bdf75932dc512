"""Which kernel runs which node."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from graphexec.errors import InvalidArgumentError, NotFoundError, UnimplementedError, did_you_mean
from graphexec.framework.current import Effect
from graphexec.graph import dtypes
from graphexec.graph.node import Node
from graphexec.graph.op_table import find_op, op_names

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class KernelDef:
    op: str
    implementation: Callable[..., Any]
    device: str
    label: str
    priority: int
    constraints: Mapping[str, tuple[str, ...]]
    effect: Effect | Callable[[Mapping[str, Any]], Effect]
    traceable: bool | None
    trusted: bool
    synchronous: Callable[..., Any] | None

    def __str__(self) -> str:
        name = getattr(self.implementation, "__qualname__", type(self.implementation).__name__)
        terms = [f"device={self.device!r}", *[f"label={self.label!r}"] * bool(self.label)]
        terms += [f"{attr} in [{', '.join(allowed)}]" for attr, allowed in self.constraints.items()]
        return f"{getattr(self.implementation, '__module__', '')}.{name} ({'; '.join(terms)})"

    @cached_property
    def keywords(self) -> tuple[str, ...]:
        """The attrs that a function asks for, and "ctx" if it wants that."""
        if isinstance(self.implementation, np.ufunc):
            return ()
        parameters = inspect.signature(self.implementation).parameters.values()
        return tuple(parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY)

    def accepts(self, attrs: Mapping[str, Any]) -> bool:
        return all(
            dtypes.name_of(dtype) in allowed
            for attr, allowed in self.constraints.items()
            for dtype in (attrs[attr] if isinstance(attrs[attr], tuple) else [attrs[attr]])
        )


_kernels: defaultdict[str, list[KernelDef]] = defaultdict(list)


def register_kernel(
    *ops: str,
    device: str = "CPU",
    label: str = "",
    priority: int = 0,
    constraints: Mapping[str, Iterable[Any]] | None = None,
    effect: Effect | Callable[[Mapping[str, Any]], Effect] = Effect.WRITES,
    traceable: bool | None = None,
    trusted: bool = False,
    synchronous: Callable[..., Any] | None = None,
) -> Callable[[Implementation], Implementation]:
    """Register an OpKernel class, or a function, as the kernel of some ops.

    A function takes inputs by position, a list where the op takes a list, and the attrs that it names
    as keyword-only parameters; `ctx` among those is its NodeContext. It returns its one output, or a
    tuple of several, and may be `async`. Defining the same kernel again replaces it.

    effect: what the planner may assume, or a function that tells it from a node's attrs. By default the
        kernel is never folded, merged or run twice.
    traceable: whether the native tier may call it on tracers. By default only a pure kernel is.
    trusted: it returns exactly its op's dtypes and never blocks, and an exception from NumPy inside
        it means that its inputs were bad.
    synchronous: for an async kernel that awaits only its func attrs, the form to use where none of
        those awaits.
    """
    allowed = {
        attr: tuple(dtypes.name_of(dtypes.as_dtype(dtype)) for dtype in choices)
        for attr, choices in (constraints or {}).items()
    }

    def register(implementation: Implementation) -> Implementation:
        for op in ops:
            new = KernelDef(
                op, implementation, device, label, priority, allowed, effect, traceable, trusted, synchronous
            )
            _kernels[op] = [*(old for old in _kernels[op] if str(old) != str(new)), new]
        return implementation

    for op in ops:
        if not trusted and find_op(op) is None:  # Importing ours need not read the table.
            raise NotFoundError(
                f"there is no op {op!r}; declare it with register_op.{did_you_mean(op, op_names())}"
            )
    return register


# How graphexec's own kernels register: pure unless they say otherwise, and giving way to a user's.
kernel = partial(register_kernel, effect=Effect.PURE, trusted=True, priority=-1)


def has_kernel(op: str) -> bool:
    return bool(_kernels.get(op))


def kernels_for(op: str) -> list[KernelDef]:
    return list(_kernels.get(op, ()))


def registered_ops() -> list[str]:
    return sorted(filter(has_kernel, _kernels))


def find_kernel(node: Node, attrs: Mapping[str, Any], device: str = "CPU") -> KernelDef:
    """Return the kernel of highest priority that suits the node's label and types."""
    label = node.attrs.get("_kernel", "")
    candidates = kernels_for(node.op)
    matches = [one for one in candidates if (one.device, one.label) == (device, label) and one.accepts(attrs)]
    if not matches:
        raise UnimplementedError(f"no kernel suits this node. There are: {', '.join(map(str, candidates))}")
    best = [one for one in matches if one.priority == max(match.priority for match in matches)]
    if len(best) > 1:
        raise InvalidArgumentError(f"kernels of one priority match: {' and '.join(map(str, best))}")
    return best[0]
