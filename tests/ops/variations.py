"""Other cases like a declared one: with other dtypes or sizes, or with one thing made odd."""

from dataclasses import replace

import numpy as np

from graphexec.graph import dtypes
from graphexec.graph.op_table import find_op
from tests.ops.declare import Call, Draw, Port
from tests.ops.outcomes import TOLERANCES

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = [*TOLERANCES, *_INTEGERS, "bool"]


def _redrawn(value, change):
    if isinstance(value, list):
        return [_redrawn(item, change) for item in value]
    return change(value) if isinstance(value, Draw) else value


def _with_dtype(draw, name):
    low = max(draw.low, 0) if name.startswith("u") else draw.low
    return replace(draw, dtype=name, low=low, high=max(draw.high, low))


def retyped(call):
    """Yield the call with each dtype of each type attr whose arrays are all random."""
    signature = find_op(call.op)
    pairs = list(zip(signature.inputs, call.inputs, strict=True))
    for attr in signature.attrs:
        bound = [
            x for arg, value in pairs if arg.type == attr.name for x in (value if arg.is_list else [value])
        ]
        if attr.type != "type" or attr.name in call.attrs or {type(x) for x in bound} != {Draw}:
            continue
        for name in _TYPES:
            if name in (attr.allowed or _TYPES) and dtypes.as_dtype(bound[0].dtype).name != name:
                inputs = [
                    _redrawn(value, lambda x, name=name: _with_dtype(x, name))
                    if arg.type == attr.name
                    else value
                    for arg, value in pairs
                ]
                yield replace(call, inputs=tuple(inputs))


def reshaped(call, rng):
    """Return the call with other sizes. Those that were equal stay so, and now and then an axis goes."""
    sizes = {}

    def resize(draw):
        shape = tuple(sizes.setdefault(size, rng.choice([size, size, 0, 1, 2, 3, 5])) for size in draw.shape)
        return replace(draw, shape=shape[1:] if rng.random() < 0.1 else shape)

    return replace(call, inputs=tuple(_redrawn(list(call.inputs), resize)))


def oddities(case, rng):
    """Yield the case once for each attr of each node, and twice for each input, with that alone changed."""
    calls = {}
    _copied(case.steps, {}, calls)
    for call in calls:
        for odd in _odd_calls(call, rng):
            yield replace(case, steps=_copied(case.steps, {call: odd}, {}))


def _copied(value, swaps, copies):
    """Copy a part of a case, with some nodes swapped for others. `copies` gains each node that is met."""
    match value:
        case Call():
            if value not in copies:
                call = swaps.get(value, value)
                inputs, controls = _copied((call.inputs, call.controls), swaps, copies)
                copies[value] = replace(call, inputs=inputs, controls=controls)
            return copies[value]
        case Port():
            return Port(_copied(value.call, swaps, copies), value.index)
        case list() | tuple():
            return type(value)(_copied(item, swaps, copies) for item in value)
    return value


def _odd_calls(call, rng):
    signature = find_op(call.op)
    counts = {arg.count_attr for arg in signature.inputs + signature.outputs}
    for attr in signature.attrs:
        value = call.attrs.get(attr.name, attr.default)
        if attr.name not in counts and (odd := _odd_attr(attr, value, rng)) is not None:
            yield replace(call, attrs=call.attrs | {attr.name: odd})
    for at, (arg, value) in enumerate(zip(signature.inputs, call.inputs, strict=True)):
        for change in (_odd_values, _odd_shape):
            odd = _one_changed(value, change, rng) if arg.is_list else change(value, rng)
            yield replace(call, inputs=(*call.inputs[:at], odd, *call.inputs[at + 1 :]))


def _one_changed(items, change, rng):
    chosen = rng.randrange(max(len(items), 1))
    return [change(item, rng) if at == chosen else item for at, item in enumerate(items)]


def _odd_attr(attr, value, rng):
    if attr.type == "string" and attr.allowed:
        return rng.choice(sorted(attr.allowed))
    if attr.type in ("bool", "int", "float", "list(int)", "list(float)") and "seed" not in attr.name:
        return _odd_values(value, rng)
    return None


def _odd_values(value, rng):
    """Integers stay small, since they may be sizes."""
    match value:
        case bool():
            return not value
        case int():
            return rng.choice([each for each in (-2, -1, 0, 1, 2, value - 1, value + 1) if each != value])
        case float():
            return rng.choice([0.0, -value, 3 * value, value / 3, 1.0])
        case list() | tuple():
            return _one_changed(value, _odd_values, rng)
        case Draw():
            return _odd_values(value.array(rng.randrange(99)), rng)
        case np.ndarray() | np.generic() if value.size and value.dtype.kind not in "Ob":
            array = np.array(value)
            for _ in range(rng.choice([1, 1, 2])):
                array.flat[rng.randrange(array.size)] = rng.choice(_edges(array))
            return array
    return value


def _edges(array):
    if array.dtype.kind in "iu":
        held = np.iinfo(array.dtype)
        return [
            n for n in (-1, 0, 1, int(array.max()) + 1, int(array.min()) - 1) if held.min <= n <= held.max
        ]
    return [0, -1, np.nan, np.inf, -np.inf]


def _odd_shape(value, rng):
    if isinstance(value, Draw):
        return replace(value, shape=_near_shape(value.shape, rng))
    if isinstance(value, np.ndarray | np.generic):
        return np.resize(value, _near_shape(value.shape, rng)) if value.size else value
    if _is_literal(value) and np.size(value):
        return np.resize(value, _near_shape(np.shape(value), rng)).tolist()
    return value


def _is_literal(value):
    return all(map(_is_literal, value)) if isinstance(value, list) else isinstance(value, int | float)


def _near_shape(shape, rng):
    at = rng.randrange(max(len(shape), 1))
    resized = [(*shape[:at], size, *shape[at + 1 :]) for size in (0, 1, sum(shape[at : at + 1]) + 1)]
    return rng.choice([each for each in (*resized, (), shape[1:], (1, *shape), (*shape, 1)) if each != shape])
