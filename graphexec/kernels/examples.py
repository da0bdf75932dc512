"""The ops that parse tf.Example and tf.SequenceExample.

A scalar input is parsed as a batch of one, and each result then loses its first axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.op_kernel import NodeContext
from graphexec.framework.primitives import Tensor, full, zeros
from graphexec.framework.registry import kernel
from graphexec.graph import shapes
from graphexec.graph.attrs import as_bytes
from graphexec.graph.dtypes import DType, describe
from graphexec.graph.shapes import PartialShape
from graphexec.kernels.example_columns import Batch, decode_features, split_feature_lists
from graphexec.kernels.partitions import as_padded, as_sparse, splits_of
from graphexec.kernels.rules import check_rank

Outputs = tuple[list[Tensor], ...]


class Keys(NamedTuple):
    """The features to read, by the form that they are to take."""

    sparse: list[bytes]
    dense: list[bytes]
    ragged: list[bytes]


class Column(NamedTuple):
    """One feature, across a batch."""

    key: bytes
    values: Tensor
    counts: Tensor  # of the values in each example, or for a feature list in each step
    present: Tensor  # whether each example has it
    steps: Tensor = None  # for a feature list, how many each example has


def _keys(*groups: Tensor | list[Tensor] | tuple[str, ...]) -> Keys:
    """The ops give keys as a tensor, as a list of scalars or as an attr."""
    return Keys(*map(_strings, groups))


def _strings(group: Any) -> list[bytes]:
    if isinstance(group, np.ndarray):
        return list(group.flat)
    return [as_bytes(key) if isinstance(key, str) else key.item() for key in group]


def _typed(keys: Keys, *types: Sequence[DType]) -> list[DType]:
    for form, named, given in zip(Keys._fields, keys, types, strict=True):
        if len(named) != len(given):
            raise InvalidArgumentError(f"there are {len(named)} {form} keys, but {len(given)} types for them")
    return [dtype for given in types for dtype in given]


def _by_form(columns: list[Column], keys: Keys) -> tuple[list[Column], ...]:
    sparse, dense = len(keys.sparse), len(keys.sparse) + len(keys.dense)
    return columns[:sparse], columns[sparse:dense], columns[dense:]


def _batch(serialized: Tensor, names: Tensor = None) -> Batch:
    if serialized.ndim:
        check_rank(serialized, 1, "serialized")
    if names is not None and names.size and names.shape != serialized.shape:
        raise InvalidArgumentError(
            f"the examples {describe(serialized)} cannot have the names {describe(names)}"
        )
    return Batch(serialized.ravel().tolist())


def _read_features(
    batch: Batch, keys: Keys, types: list[DType], empty_is_absent: bool
) -> tuple[list[Column], ...]:
    """Decode all the features of one type together."""
    names = [*keys.sparse, *keys.dense, *keys.ragged]
    typed = range(len(keys.sparse), len(keys.sparse) + len(keys.dense)) if empty_is_absent else range(0)
    encoded, present = batch.table("features", names, typed)
    size = encoded.shape[1]
    columns = {}
    for dtype in dict.fromkeys(types):
        slots = [slot for slot, other in enumerate(types) if other == dtype]

        def place(index: int, slots: list[int] = slots) -> str:
            return f"the feature {names[slots[index // size]]!r} of the example {index % size}"

        values, counts = decode_features(encoded[slots].ravel(), dtype, place)
        counts = counts.reshape(len(slots), size)
        ends = counts.sum(axis=1).cumsum().tolist()
        for slot, start, end, own in zip(slots, [0, *ends], ends, counts, strict=False):
            columns[slot] = Column(names[slot], values[start:end], own, present[slot])
    return _by_form([columns[slot] for slot in range(len(names))], keys)


def _read_feature_lists(batch: Batch, keys: Keys, types: list[DType]) -> tuple[list[Column], ...]:
    names = [*keys.sparse, *keys.dense, *keys.ragged]
    return _by_form(list(map(_feature_list, names, types, *batch.table("feature_lists", names))), keys)


def _feature_list(key: bytes, dtype: DType, encoded: Tensor, present: Tensor) -> Column:
    features, steps = split_feature_lists(encoded, key)
    values, counts = decode_features(features, dtype, lambda _: f"a step of the feature list {key!r}")
    return Column(key, values, counts, present, steps)


def _sparse(columns: list[Column], batched: bool) -> Outputs:
    indices, shapes = [], []
    for column in columns:
        lengths = [column.counts] if column.steps is None else [column.steps, column.counts]
        places, _, shape = as_sparse(column.values, *lengths)
        indices.append(places if batched else places[:, 1:])
        shapes.append(shape if batched else shape[1:])
    return indices, [column.values for column in columns], shapes


def _unbatched(tensors: Iterable[Tensor], batched: bool) -> list[Tensor]:
    return [x if batched else x[0, ...] for x in tensors]


def _check_present(column: Column) -> None:
    if not column.present.all():
        raise InvalidArgumentError(
            f"the feature {column.key!r} is required, but the example {column.present.argmin()} lacks it"
        )


def _check_counts(column: Column, wrong: Tensor, shape: PartialShape) -> None:
    if wrong.any():
        raise InvalidArgumentError(
            f"the feature {column.key!r} has {column.counts[wrong.argmax()]} values in the "
            f"{'example' if column.steps is None else 'step'} {wrong.argmax()}, "
            f"which do not fit the shape {shapes.describe(shape)}"
        )


def _known(shape: PartialShape, key: bytes) -> tuple[int, ...]:
    if shape is None or None in shape:
        raise InvalidArgumentError(f"the feature {key!r} cannot have the shape {shapes.describe(shape)}")
    return cast("tuple[int, ...]", shape)


def _fixed(column: Column, shape: PartialShape, default: Tensor) -> Tensor:
    """An empty default makes the feature required."""
    sizes = _known(shape, column.key)
    if default.size and default.shape != sizes:
        raise InvalidArgumentError(
            f"the feature {column.key!r} of shape {list(sizes)} cannot have the default {describe(default)}"
        )
    size = math.prod(sizes)
    if size and not np.count_nonzero(column.counts != size):
        return column.values.reshape(-1, *sizes)
    _check_counts(column, column.present & (column.counts != size), sizes)
    if not default.size:
        _check_present(column)
        return column.values.reshape(len(column.counts), *sizes)
    dense = full((len(column.counts), *sizes), default)
    dense[column.present] = column.values.reshape(-1, *sizes)
    return dense


def _dense(column: Column, shape: PartialShape, default: Tensor) -> Tensor:
    """A shape whose first size is unknown is padded to the longest example, with the default."""
    if not shape or shape[0] is not None:
        return _fixed(column, shape, default)
    sizes = _known(shape[1:], column.key)
    if default.size != 1 or 0 in sizes:
        raise InvalidArgumentError(
            f"the feature {column.key!r} of shape {shapes.describe(shape)} "
            f"cannot be padded with {describe(default)}"
        )
    lengths, rest = np.divmod(column.counts, math.prod(sizes))
    _check_counts(column, rest != 0, shape)
    return as_padded(column.values.reshape(-1, *sizes), lengths, default.reshape(()))


def _dense_steps(column: Column, shape: PartialShape, may_be_absent: bool) -> Tensor:
    sizes = _known(shape, column.key)
    if not may_be_absent:
        _check_present(column)
    _check_counts(column, column.counts != math.prod(sizes), sizes)
    return as_padded(
        column.values.reshape(len(column.counts), *sizes), column.steps, zeros((), column.values.dtype)
    )


def _parse(
    serialized: Tensor, names: Tensor, keys: Keys, defaults: list[Tensor], attrs: Mapping[str, Any]
) -> Outputs:
    types = _typed(keys, attrs["sparse_types"], attrs["Tdense"], attrs.get("ragged_value_types", ()))
    sparse, dense, ragged = _read_features(_batch(serialized, names), keys, types, empty_is_absent=True)
    batched = serialized.ndim == 1
    tensors = (_dense(*each) for each in zip(dense, attrs["dense_shapes"], defaults, strict=True))
    splits = [
        splits_of(column.counts, dtype) if batched else np.zeros(0, dtype)
        for column, dtype in zip(ragged, attrs.get("ragged_split_types", ()), strict=True)
    ]
    return *_sparse(sparse, batched), _unbatched(tensors, batched), [each.values for each in ragged], splits


@kernel("ParseExample")
def parse_example(
    serialized: Tensor,
    names: Tensor,
    sparse: list[Tensor],
    dense: list[Tensor],
    defaults: list[Tensor],
    *,
    ctx: NodeContext,
) -> Outputs:
    check_rank(serialized, 1, "serialized")
    return _parse(serialized, names, _keys(sparse, dense, ()), defaults, ctx.attrs)[:4]


@kernel("ParseExampleV2")
def parse_example_v2(*inputs: Tensor, ctx: NodeContext) -> Outputs:
    serialized, names, *keys, defaults = inputs
    return _parse(serialized, names, _keys(*keys), defaults, ctx.attrs)


@kernel("ParseSingleExample")
def parse_single_example(serialized: Tensor, defaults: list[Tensor], *, ctx: NodeContext) -> Outputs:
    check_rank(serialized, 0, "serialized")
    keys = _keys(ctx.attrs["sparse_keys"], ctx.attrs["dense_keys"], ())
    return _parse(serialized, None, keys, defaults, ctx.attrs)[:4]


def _row_splits(lengths: Iterable[Tensor], types: Sequence[DType], batched: bool = True) -> list[Tensor]:
    """Without a batch, TensorFlow gives a scalar that means nothing."""
    pairs = zip(lengths, types, strict=True)
    return [splits_of(counts, dtype) if batched else np.zeros((), dtype) for counts, dtype in pairs]


def _parse_context(
    batch: Batch, batched: bool, keys: Keys, defaults: list[Tensor], attrs: Mapping[str, Any]
) -> Outputs:
    """Return the sparse indices, values and shapes, the dense values, and the ragged values and splits."""
    ragged_types = attrs.get("context_ragged_value_types", ())
    types = _typed(keys, attrs["context_sparse_types"], attrs["Tcontext_dense"], ragged_types)
    sparse, dense, ragged = _read_features(batch, keys, types, empty_is_absent=False)
    tensors = (_fixed(*each) for each in zip(dense, attrs["context_dense_shapes"], defaults, strict=True))
    splits = _row_splits(
        (each.counts for each in ragged), attrs.get("context_ragged_split_types", ()), batched
    )
    return *_sparse(sparse, batched), _unbatched(tensors, batched), [each.values for each in ragged], splits


def _parse_lists(
    batch: Batch, batched: bool, keys: Keys, optional: Iterable[bool], attrs: Mapping[str, Any]
) -> Outputs:
    """Return the sparse parts, the dense values and lengths, and the ragged values and both their splits."""
    ragged_types = attrs.get("feature_list_ragged_value_types", ())
    split_types = attrs.get("feature_list_ragged_split_types", ())
    types = _typed(keys, attrs["feature_list_sparse_types"], attrs["feature_list_dense_types"], ragged_types)
    sparse, dense, ragged = _read_feature_lists(batch, keys, types)
    tensors = (
        _dense_steps(*each) for each in zip(dense, attrs["feature_list_dense_shapes"], optional, strict=True)
    )
    return (
        *_sparse(sparse, batched),
        _unbatched(tensors, batched),
        _unbatched((each.steps for each in dense), batched),
        [each.values for each in ragged],
        _row_splits((each.steps for each in ragged), split_types, batched),
        _row_splits((each.counts for each in ragged), split_types),
    )


@kernel("ParseSequenceExampleV2")
def parse_sequence_example_v2(*inputs: Tensor, ctx: NodeContext) -> Outputs:
    serialized, names, *keys, optional, defaults = inputs
    batch, batched = _batch(serialized, names), serialized.ndim == 1
    context = _parse_context(batch, batched, _keys(*keys[:3]), defaults, ctx.attrs)
    return context + _parse_lists(batch, batched, _keys(*keys[3:]), optional.flat, ctx.attrs)


def _parse_sequences(
    serialized: Tensor,
    names: Tensor,
    keys: Sequence[Any],
    optional: Any,
    defaults: list[Tensor],
    ctx: NodeContext,
) -> Outputs:
    """The older ops have no ragged features, and name the lists that may be absent."""
    batch, batched, list_keys = _batch(serialized, names), serialized.ndim == 1, _keys(*keys[2:], ())
    may_be_absent = map(set(_strings(optional)).__contains__, list_keys.dense)
    context = _parse_context(batch, batched, _keys(*keys[:2], ()), defaults, ctx.attrs)
    return context[:4] + _parse_lists(batch, batched, list_keys, may_be_absent, ctx.attrs)[:5]


@kernel("ParseSequenceExample")
def parse_sequence_example(
    serialized: Tensor, names: Tensor, defaults: list[Tensor], *, ctx: NodeContext
) -> Outputs:
    keys = [
        ctx.attrs[f"{part}_{form}_keys"]
        for part in ("context", "feature_list")
        for form in ("sparse", "dense")
    ]
    optional = ctx.attrs["feature_list_dense_missing_assumed_empty"]
    return _parse_sequences(serialized, names, keys, optional, defaults, ctx)


@kernel("ParseSingleSequenceExample")
def parse_single_sequence_example(*inputs: Tensor, ctx: NodeContext) -> Outputs:
    serialized, optional, *keys, defaults, name = inputs
    check_rank(serialized, 0, "serialized")
    return _parse_sequences(serialized, name, keys, optional, defaults, ctx)[:-1]
