"""Where a step meets its caller: feeds are checked on their way in, and results become the caller's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError, ResourceExhaustedError
from graphexec.graph import dtypes, shapes, tensors
from graphexec.graph.node import Output
from graphexec.graph.specs import TensorSpec

_ONLY_BYTES = frozenset([bytes])


class Feed:
    """Checks the values for one tensor. An array that needs no converting passes at a glance."""

    def __init__(self, spec: TensorSpec, name: str | None = None) -> None:
        self.name = name or Output.parse(spec.name).node  # as its caller knows it
        self._spec, self._dtype = spec, spec.dtype
        self._is_opaque, self._is_string = dtypes.is_opaque(spec.dtype), spec.dtype == dtypes.STRING
        self._fitting_shape = spec.shape  # the last that was found to fit

    def checked(self, value: Any) -> Any:
        """Return the value as a tensor of the right dtype and shape, or raise InvalidArgumentError."""
        if self._is_opaque:
            return value
        if type(value) is self._dtype.type:
            value = np.asarray(value)
        try:
            if (
                type(value) is not np.ndarray
                or value.dtype != self._dtype
                or (self._is_string and not _ONLY_BYTES.issuperset(map(type, value.flat)))
            ):
                value = tensors.convert(value, self._dtype)
            if value.shape != self._fitting_shape:
                if not shapes.compatible(value.shape, self._spec.shape):
                    raise InvalidArgumentError(f"expected {self._spec}, but got {dtypes.describe(value)}")
                self._fitting_shape = value.shape
        except InvalidArgumentError as error:
            error.node, error.op = self.name, "The feed for"
            raise
        return value


def owned(results: Sequence[Any], tensors_at: Sequence[int], inputs: Sequence[Any]) -> list[Any]:
    """Return results whose tensors share no memory with a feed, with each other or with the session."""
    results, taken = list(results), set(map(id, inputs))
    for at in tensors_at:
        if not isinstance(value := results[at], np.ndarray):
            continue
        if not value.ndim and not value.dtype.hasobject:
            results[at] = value[()]
        elif id(value) not in taken and (flags := value.flags).owndata and flags.writeable:
            taken.add(id(value))
        else:
            try:
                results[at] = value.copy()
            except MemoryError as error:
                message = f"no memory is left for a result, {dtypes.describe(value)}"
                raise ResourceExhaustedError(message) from error
    return results
