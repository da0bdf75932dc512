"""The ops that parse tf.Example and tf.SequenceExample.

A scalar input is parsed as a batch of one, and each result then loses its first axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from graphexec.arrays.primitives import Shape, Tensor, zeros
from graphexec.errors import InvalidArgumentError
from graphexec.framework.op_kernel import NodeContext
from graphexec.framework.registry import kernel
from graphexec.graph import shapes
from graphexec.graph.attrs import as_bytes
from graphexec.graph.dtypes import DType, describe, name_of
from graphexec.graph.shapes import PartialShape
from graphexec.kernels.elements import sparse_rows
from graphexec.kernels.io.example_columns import Batch, Column, decode_feature, decode_feature_list
from graphexec.kernels.partitions import INT64, as_padded
from graphexec.kernels.rules import check_rank
from graphexec.limits import check_size

Outputs = tuple[list[Tensor], ...]

_MOST_LISTED = 50
# The attrs that hold the types of the sparse, the dense and the ragged features.
_FEATURE_TYPES = "sparse_types", "Tdense", "ragged_value_types"
_CONTEXT_TYPES = "context_sparse_types", "Tcontext_dense", "context_ragged_value_types"
_LIST_TYPES = "feature_list_sparse_types", "feature_list_dense_types", "feature_list_ragged_value_types"


class Keys(NamedTuple):
    """The features to read, by the form that they are to take."""

    sparse: list[bytes]
    dense: list[bytes]
    ragged: list[bytes]


def _keys(sparse: Any, dense: Any, ragged: Any = None) -> Keys:
    return Keys(_strings(sparse), _strings(dense), [] if ragged is None else _strings(ragged))


def _strings(group: Any) -> list[bytes]:
    """The ops give keys as a tensor, as a list of scalars or as an attr."""
    if isinstance(group, np.ndarray):
        return group.ravel().tolist()
    return list(map(as_bytes, group)) if isinstance(group, tuple) else [key.item() for key in group]


def _types(attrs: Mapping[str, Any], names: Sequence[str]) -> tuple[Sequence[DType], ...]:
    sparse, dense, ragged = names
    return attrs[sparse], attrs[dense], attrs.get(ragged, ())


def _listing(keys: Keys, types: Sequence[Sequence[DType]]) -> str:
    pairs = (pair for form in zip(keys, types, strict=True) for pair in zip(*form, strict=False))
    features = sorted(f"{key.decode(errors='replace')!r} ({name_of(dtype)})" for key, dtype in pairs)
    rest = [f"and {len(features) - _MOST_LISTED:,} more"] * (len(features) > _MOST_LISTED)
    return ", ".join(features[:_MOST_LISTED] + rest) or "none"


def _example_advice(keys: Keys, attrs: Mapping[str, Any]) -> str:
    features = _listing(keys, _types(attrs, _FEATURE_TYPES))
    return f"It must be a serialized tf.Example, which gx.example makes from a dict. Its features: {features}"


def _sequence_advice(context: Keys, lists: Keys, attrs: Mapping[str, Any]) -> str:
    return (
        "It must be a serialized tf.SequenceExample. "
        f"Its context features: {_listing(context, _types(attrs, _CONTEXT_TYPES))}. "
        f"Its feature lists: {_listing(lists, _types(attrs, _LIST_TYPES))}"
    )


def _batch(serialized: Tensor, names: Tensor, advice: Callable[[], str]) -> Batch:
    if serialized.ndim > 1:
        check_rank(serialized, 1, "serialized")
    if names is not None and names.size and names.shape != serialized.shape:
        raise InvalidArgumentError(
            f"the examples {describe(serialized)} cannot have the names {describe(names)}"
        )
    return Batch(serialized.ravel().tolist(), advice)


def _read(
    batch: Batch, field: str, keys: Keys, *types: Sequence[DType], never_empty: Sequence[bytes] = ()
) -> tuple[list[Column], ...]:
    """Return the sparse, the dense and the ragged columns of the map "features" or "feature_lists"."""
    counts = len(keys.sparse), len(keys.dense), len(keys.ragged)
    if counts != (len(types[0]), len(types[1]), len(types[2])):
        raise InvalidArgumentError(
            f"there are {counts} sparse, dense and ragged keys, but {tuple(map(len, types))} types for them"
        )
    names = keys.sparse + keys.dense + keys.ragged
    decode = decode_feature if field == "features" else decode_feature_list
    encoded = batch.find(field, names, never_empty)
    columns = list(map(decode, names, encoded, (*types[0], *types[1], *types[2])))
    dense, ragged = counts[0], counts[0] + counts[1]
    return columns[:dense], columns[dense:ragged], columns[ragged:]


def _sparse(columns: list[Column], batched: bool) -> Outputs:
    indices, values, shapes = [], [], []
    for column in columns:
        places, _, shape = sparse_rows(column.values, column.counts)
        if batched and column.steps is not None:  # Those rows are steps, which lie in rows themselves.
            steps, _, outer = sparse_rows(column.counts, column.steps)
            places = np.concatenate([steps.take(places[:, 0], 0), places[:, 1:]], 1)
            shape = np.concatenate([outer, shape[1:]])
        elif not batched and column.steps is None:  # The one row is the example.
            places, shape = places[:, 1:], shape[1:]
        indices.append(places)
        values.append(column.values)
        shapes.append(shape)
    return indices, values, shapes


def _unbatched(tensors: list[Tensor], batched: bool) -> list[Tensor]:
    return tensors if batched else [x[0, ...] for x in tensors]


def _check_present(column: Column) -> None:
    if not all(present := column.presence()):
        raise InvalidArgumentError(
            f"the feature {column.key!r} is required, but the example {present.index(False)} lacks it"
        )


def _check_counts(column: Column, fits: list[bool], shape: PartialShape) -> None:
    if not all(fits):
        at = fits.index(False)
        raise InvalidArgumentError(
            f"the feature {column.key!r} has {column.counts[at]} values in the "
            f"{'example' if column.steps is None else 'step'} {at}, "
            f"which do not fit the shape {shapes.describe(shape)}"
        )


def _known(shape: Any, key: bytes) -> Shape:
    if shape is None or None in shape:
        raise InvalidArgumentError(f"the feature {key!r} cannot have the shape {shapes.describe(shape)}")
    return tuple(shape)


def _fixed(column: Column, shape: PartialShape, default: Tensor) -> Tensor:
    """An empty default makes the feature required."""
    sizes, size, counts = default.shape, default.size, column.counts
    if sizes != shape:
        size = math.prod(sizes := _known(shape, column.key))
        if default.size:
            raise InvalidArgumentError(
                f"the feature {column.key!r} of shape {list(sizes)} "
                f"cannot have the default {describe(default)}"
            )
    whole = (len(counts), *sizes)
    if size and counts.count(size) == len(counts):
        return column.values.reshape(whole) if sizes else column.values
    present = column.presence()
    fits = [count == size or not is_there for count, is_there in zip(counts, present, strict=True)]
    _check_counts(column, fits, sizes)
    if not default.size:
        _check_present(column)
        return column.values.reshape(whole)
    check_size(whole, default.dtype)
    dense = default[None].repeat(len(counts), 0)
    if column.values.size:
        dense[np.array(present)] = column.values.reshape(-1, *sizes)
    return dense


def _fixed_or_padded(column: Column, shape: PartialShape, default: Tensor) -> Tensor:
    """A shape whose first size is unknown is padded to the longest example, with the default."""
    if not shape or shape[0] is not None:
        return _fixed(column, shape, default)
    sizes = _known(shape[1:], column.key)
    if default.size != 1 or not (size := math.prod(sizes)):
        raise InvalidArgumentError(
            f"the feature {column.key!r} of shape {shapes.describe(shape)} "
            f"cannot be padded with {describe(default)}"
        )
    _check_counts(column, [count % size == 0 for count in column.counts], shape)
    lengths = np.array(column.counts, INT64) // size
    return as_padded(column.values.reshape(-1, *sizes), lengths, default.reshape(()))


def _dense_steps(column: Column, shape: PartialShape, may_be_absent: bool) -> Tensor:
    sizes = _known(shape, column.key)
    if not may_be_absent:
        _check_present(column)
    if column.counts.count(size := math.prod(sizes)) < len(column.counts):
        _check_counts(column, [count == size for count in column.counts], sizes)
    steps = column.values.reshape(len(column.counts), *sizes)
    if len(column.encoded) == 1:
        return steps[None]
    return as_padded(steps, np.array(column.steps, INT64), zeros((), steps.dtype))


def _each(
    make: Callable[..., Tensor], columns: list[Column], shapes: Sequence[Any], others: Sequence[Any]
) -> list[Tensor]:
    """Map over columns and what the node says of each, of which there must be as many."""
    if not len(columns) == len(shapes) == len(others):
        sizes = len(columns), len(shapes), len(others)
        raise InvalidArgumentError(f"{min(sizes)} and {max(sizes)} features of one form are described")
    return list(map(make, columns, shapes, others))


def _parse(
    serialized: Tensor, names: Tensor, keys: Keys, defaults: list[Tensor], attrs: Mapping[str, Any]
) -> Outputs:
    """Return the sparse indices, values and shapes, the dense values, and the ragged values and splits."""
    batch, batched = _batch(serialized, names, partial(_example_advice, keys, attrs)), serialized.ndim == 1
    types = _types(attrs, _FEATURE_TYPES)
    sparse, dense, ragged = _read(batch, "features", keys, *types, never_empty=keys.dense)
    tensors = _unbatched(_each(_fixed_or_padded, dense, attrs["dense_shapes"], defaults), batched)
    rows = _ragged(ragged, attrs.get("ragged_split_types", ()), batched, (0,))
    return *_sparse(sparse, batched), tensors, *rows


def _ragged(columns: list[Column], types: Sequence[DType], batched: bool, otherwise: Shape = ()) -> Outputs:
    """Return their values and their splits."""
    if not (columns or types):
        return [], []
    return [each.values for each in columns], _splits(
        [each.counts for each in columns], types, batched, otherwise
    )


def _splits(lengths: list[Any], types: Sequence[DType], batched: bool, otherwise: Shape = ()) -> list[Tensor]:
    """Without a batch, TensorFlow gives tensors that mean nothing, of the shape `otherwise`."""
    if not (lengths or types):
        return []
    return [
        np.array([0, *accumulate(counts)], dtype) if batched else np.zeros(otherwise, dtype)
        for counts, dtype in zip(lengths, types, strict=True)
    ]


@kernel("ParseExample")
def parse_example(*inputs: Tensor, ctx: NodeContext) -> Outputs:
    serialized, names, sparse, dense, defaults = inputs
    check_rank(serialized, 1, "serialized")
    return _parse(serialized, names, _keys(sparse, dense), defaults, ctx.attrs)[:4]


@kernel("ParseExampleV2")
def parse_example_v2(*inputs: Tensor, ctx: NodeContext) -> Outputs:
    serialized, names, *keys, defaults = inputs
    return _parse(serialized, names, _keys(*keys), defaults, ctx.attrs)


@kernel("ParseSingleExample")
def parse_single_example(serialized: Tensor, defaults: list[Tensor], *, ctx: NodeContext) -> Outputs:
    check_rank(serialized, 0, "serialized")
    keys = _keys(ctx.attrs["sparse_keys"], ctx.attrs["dense_keys"])
    return _parse(serialized, None, keys, defaults, ctx.attrs)[:4]


def _parse_context(
    batch: Batch, batched: bool, keys: Keys, defaults: list[Tensor], attrs: Mapping[str, Any]
) -> Outputs:
    """Return what `_parse` does. Here a dense feature is never padded, and is present even with no list."""
    sparse, dense, ragged = _read(batch, "features", keys, *_types(attrs, _CONTEXT_TYPES))
    tensors = _unbatched(_each(_fixed, dense, attrs["context_dense_shapes"], defaults), batched)
    rows = _ragged(ragged, attrs.get("context_ragged_split_types", ()), batched)
    return *_sparse(sparse, batched), tensors, *rows


def _parse_lists(
    batch: Batch, batched: bool, keys: Keys, optional: list[bool], attrs: Mapping[str, Any]
) -> Outputs:
    """Return the sparse parts, the dense values and lengths, and the ragged values and both their splits."""
    split_types = attrs.get("feature_list_ragged_split_types", ())
    sparse, dense, ragged = _read(batch, "feature_lists", keys, *_types(attrs, _LIST_TYPES))
    values, inner_splits = _ragged(ragged, split_types, batched=True)
    return (
        *_sparse(sparse, batched),
        _unbatched(_each(_dense_steps, dense, attrs["feature_list_dense_shapes"], optional), batched),
        _unbatched([np.array(each.steps, INT64) for each in dense], batched),
        values,
        _splits([each.steps for each in ragged], split_types, batched),
        inner_splits,
    )


@kernel("ParseSequenceExampleV2")
def parse_sequence_example_v2(*inputs: Tensor, ctx: NodeContext) -> Outputs:
    serialized, names, *keys, optional, defaults = inputs
    context_keys, list_keys, batched = _keys(*keys[:3]), _keys(*keys[3:]), serialized.ndim == 1
    batch = _batch(serialized, names, partial(_sequence_advice, context_keys, list_keys, ctx.attrs))
    context = _parse_context(batch, batched, context_keys, defaults, ctx.attrs)
    return context + _parse_lists(batch, batched, list_keys, optional.ravel().tolist(), ctx.attrs)


def _parse_sequences(
    serialized: Tensor,
    names: Tensor,
    keys: Sequence[Any],
    optional: Any,
    defaults: list[Tensor],
    ctx: NodeContext,
) -> Outputs:
    """The older ops have no ragged features, and name the lists that may be absent."""
    context_keys, list_keys, batched = _keys(*keys[:2]), _keys(*keys[2:]), serialized.ndim == 1
    batch = _batch(serialized, names, partial(_sequence_advice, context_keys, list_keys, ctx.attrs))
    may_be_absent = list(map(set(_strings(optional)).__contains__, list_keys.dense))
    context = _parse_context(batch, batched, context_keys, defaults, ctx.attrs)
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
