"""Writing tf.Example, which many SavedModels take as their input."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.graph import proto


def example(features: Mapping[str, Any]) -> bytes:
    """Return a serialised tf.Example. A feature is a scalar, a nested list or an array, and is flattened.

    Text and bytes make a bytes list, integers and booleans an int64 list, and other reals a float list.
    An empty list has no type, and parses as a missing feature; an empty array keeps its type.

        serve.sync(inputs=[example({"age": 41, "scores": [0.5, 0.25], "city": "Oslo"})])
    """
    message = proto.Example(features={"feature": {name: _feature(name, x) for name, x in features.items()}})
    return bytes(message.SerializeToString(deterministic=True))


def _feature(name: str, value: Any) -> dict[str, Any]:
    # As objects, strings keep their trailing NULs and integers all their digits.
    items = [x.item() if isinstance(x, np.generic) else x for x in np.asarray(value, object).flat]
    if not items:
        if not isinstance(value, np.ndarray):
            return {}
        kind = value.dtype.kind
        return {"bytes_list" if kind in "OSUT" else "int64_list" if kind in "biu" else "float_list": {}}
    if all(isinstance(x, str | bytes) for x in items):
        return {"bytes_list": {"value": [x.encode() if isinstance(x, str) else x for x in items]}}
    if all(isinstance(x, int) for x in items):
        if not -(1 << 63) <= min(items) <= max(items) < 1 << 63:
            raise InvalidArgumentError(f"the feature {name!r} holds an integer that does not fit int64")
        return {"int64_list": {"value": list(map(int, items))}}
    if all(isinstance(x, int | float) for x in items):
        return {"float_list": {"value": list(map(float, items))}}
    found = " and ".join(sorted({type(x).__name__ for x in items}))
    raise InvalidArgumentError(f"the feature {name!r} must hold strings or real numbers, but holds {found}")
