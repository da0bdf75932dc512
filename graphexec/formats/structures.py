"""The nests of Python values and tensor specs in which TF2 describes arguments and results."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from graphexec.graph import dtypes, proto, shapes, tensors
from graphexec.graph.specs import CompositeSpec, Spec, TensorSpec

_INT64 = np.dtype(np.int64)


def decode(message: proto.Message) -> Any:
    kind = message.WhichOneof("kind")
    if kind in (None, "none_value"):
        return None
    value = getattr(message, kind)
    match kind:
        case "tensor_shape_value":
            return shapes.from_proto(value)
        case "tensor_dtype_value":
            return dtypes.from_enum(value)
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return TensorSpec(value.name, dtypes.from_enum(value.dtype), shapes.from_proto(value.shape))
        case "type_spec_value":
            return composite_spec(value)
        case "list_value":
            return list(map(decode, value.values))
        case "tuple_value":
            return tuple(map(decode, value.values))
        case "dict_value":  # Tensors are passed in the order of their keys.
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            return _record(tuple(pair.key for pair in value.values))(*(decode(p.value) for p in value.values))
        case "tensor_value" | "numpy_value":
            return tensors.from_proto(value)
    return value


@lru_cache(maxsize=256)
def _record(fields: tuple[str, ...]) -> Any:
    return namedtuple("Record", fields, rename=True)


def composite_spec(message: proto.Message) -> CompositeSpec:
    state = decode(message.type_state)
    match message.type_spec_class, state:
        case proto.TypeSpec.SPARSE_TENSOR_SPEC, (shape, np.dtype() as dtype) if _is_shape(shape):
            parts = TensorSpec("indices", _INT64), TensorSpec("values", dtype), TensorSpec("shape", _INT64)
            return CompositeSpec("sparse", dtype, shape, parts)
        case proto.TypeSpec.RAGGED_TENSOR_SPEC, (
            shape,
            np.dtype() as dtype,
            int(rank),
            np.dtype() as index_type,
        ) if _is_shape(shape) and 0 <= rank <= tensors.MAX_RANK:
            splits = (TensorSpec("row_splits", index_type, (None,)),) * rank
            return CompositeSpec("ragged", dtype, shape, (TensorSpec("values", dtype), *splits))
    inner = tuple(part for spec in specs_in(state) for part in spec.components)
    return CompositeSpec("composite", dtypes.VARIANT, None, inner)


def _is_shape(value: Any) -> bool:
    return value is None or (isinstance(value, tuple) and all(isinstance(size, int | None) for size in value))


def specs_in(nest: Any) -> Iterator[Spec]:
    """Yield a nest's specs, in the order in which their tensors are passed."""
    if isinstance(nest, Spec):
        yield nest
    elif isinstance(nest, dict | list | tuple):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from specs_in(item)


def describe(nest: Any) -> str:
    if isinstance(nest, dict):
        return "{" + ", ".join(f"{key!r}: {describe(item)}" for key, item in nest.items()) + "}"
    if isinstance(nest, list | tuple):
        return f"[{', '.join(map(describe, nest))}]"
    return str(nest) if isinstance(nest, Spec) else repr(nest)
