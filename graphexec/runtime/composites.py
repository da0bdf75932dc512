"""Sparse and ragged values, to and from the tensors that make them up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.graph.specs import Spec, TensorSpec


class SparseValue(NamedTuple):
    """A sparse tensor: `values[i]` lies at `indices[i]`."""

    indices: Any
    values: Any
    dense_shape: Any


class RaggedValue(NamedTuple):
    """A ragged tensor, with the row splits of each ragged dimension, outermost first."""

    flat_values: Any
    nested_row_splits: tuple[Any, ...]

    def to_list(self) -> list[Any]:
        """Return it as nested lists."""
        rows: list[Any] = np.asarray(self.flat_values).tolist()
        for splits in reversed(self.nested_row_splits):
            rows = [rows[start:stop] for start, stop in pairwise(splits)]
        return rows


def take_apart(value: Any, spec: Spec) -> Sequence[Any]:
    """Return a value's tensors. TensorFlow's own sparse and ragged values have the fields that ours do."""
    if isinstance(spec, TensorSpec):
        return [value]
    if spec.kind == "ragged":
        ragged = (
            value if hasattr(value, "nested_row_splits") else _from_lists(value, len(spec.components) - 1)
        )
        value = [ragged.flat_values, *ragged.nested_row_splits]
    elif hasattr(value, "dense_shape"):
        value = [value.indices, value.values, value.dense_shape]
    if not isinstance(value, list | tuple) or len(value) != len(spec.components):
        form = {"sparse": "a SparseValue", "ragged": "a RaggedValue"}.get(spec.kind, "a tuple")
        raise InvalidArgumentError(f"expected {spec}, as {form} of {len(spec.components)} tensors")
    return value


def _from_lists(rows: Any, ragged_rank: int) -> RaggedValue:
    splits = []
    for _ in range(ragged_rank):
        if not _is_row(rows) or not all(map(_is_row, rows)):
            raise InvalidArgumentError(f"expected a RaggedValue, or lists nested {ragged_rank + 1} deep")
        splits.append(np.cumsum([0, *map(len, rows)]))
        rows = list(chain.from_iterable(rows))
    return RaggedValue(rows, tuple(splits))


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def put_together(tensors: Iterator[Any], spec: Spec) -> Any:
    """Make one value from as many tensors as it needs."""
    parts = tuple(islice(tensors, len(spec.components)))
    if isinstance(spec, TensorSpec):
        return parts[0]
    if spec.kind == "ragged":
        return RaggedValue(parts[0], parts[1:])
    return SparseValue(*parts) if spec.kind == "sparse" else parts
