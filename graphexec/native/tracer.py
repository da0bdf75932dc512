"""A stand-in for an array, which records what NumPy is asked to do with it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphexec.framework.primitives import Shape, Tensor, Traced, UntraceableError, backend
from graphexec.limits import check_size
from graphexec.native import arithmetic
from graphexec.native.values import Reindex, Value

# Longer sums go in two stages, which keeps their rounding error near that of NumPy's pairwise sums.
_LONG_SUM, _PARTIAL_SUM = 8192, 1024


class Recorder(Protocol):
    def record(
        self, op: str, args: Sequence[Tensor], dtype: Any, shape: Shape, params: Any = None
    ) -> Tensor: ...

    def traced(self, x: Tensor) -> Tracer: ...

    def matmul(self, a: Tensor, b: Tensor) -> Tensor: ...


def recorder() -> Recorder:
    return backend.get()  # type: ignore[return-value]


def _needs_values(self: object, *args: Any, **kwargs: Any) -> NoReturn:
    raise UntraceableError("it needs a tensor's values, which only NumPy has")


class Opaque(Traced):
    """An input that machine code cannot look into, such as a string tensor. It can only be passed on."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __getattr__(self, name: str) -> NoReturn:
        raise UntraceableError("it reads a value that is not an array of plain numbers")

    __array__ = __array_ufunc__ = __array_function__ = __bool__ = __eq__ = __ne__ = _needs_values
    __hash__ = Traced.__hash__


class Tracer(Traced, NDArrayOperatorsMixin):
    __slots__ = ("dtype", "ndim", "shape", "size", "value")

    def __init__(self, value: Value) -> None:
        self.value, self.dtype, self.shape = value, value.dtype, value.shape
        self.ndim, self.size = len(value.shape), math.prod(value.shape)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UntraceableError(f"machine code has no form of an array's {name}")

    __array__ = __bool__ = __index__ = __int__ = __float__ = item = tolist = _needs_values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Tensor:
        if method == "reduce":
            return fold(ufunc, *inputs, **options)
        if method != "__call__" or options:
            raise UntraceableError(
                f"machine code has no form of {ufunc.__name__}.{method} with {list(options)}"
            )
        return recorder().matmul(*inputs) if ufunc is np.matmul else apply_ufunc(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Tensor:
        if function not in FUNCTIONS:
            raise UntraceableError(f"machine code has no form of numpy.{function.__name__}")
        return FUNCTIONS[function](*args, **options)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        entries = list(key) if isinstance(key, tuple) else [key]
        spare = [slice(None)] * (self.ndim - sum(entry is not None and entry is not ... for entry in entries))
        at = next((at for at, entry in enumerate(entries) if entry is ...), len(entries))
        entries[at : at + 1] = spare
        starts: list[int] = []
        shape, axes = [], []
        for entry in entries:
            if entry is None:
                shape.append(1)
                axes.append((0, 0))
                continue
            if isinstance(entry, bool):
                _needs_values(self)
            picked = range(self.shape[len(starts)])[
                entry if isinstance(entry, slice) else operator.index(entry)
            ]
            if isinstance(picked, range):
                shape.append(len(picked))
                axes.append((len(starts), picked.step))
            starts.append(picked.start if isinstance(picked, range) else picked)
        return self.view_as(shape, axes, starts)

    def view_as(
        self, shape: Sequence[int], axes: Sequence[tuple[int, int]], starts: Sequence[int] = ()
    ) -> Tensor:
        reindex = Reindex(tuple(starts) or (0,) * self.ndim, tuple(axes))
        if tuple(shape) == self.shape and all(pair == (axis, 1) for axis, pair in enumerate(axes)):
            return self
        return recorder().record("view", [self], self.dtype, tuple(map(int, shape)), reindex)

    def _stand_in(self) -> Any:
        """An array of this shape that takes no memory, on which NumPy can work out and check shapes."""
        return np.broadcast_to(np.False_, self.shape)

    def reshape(self, *shape: Any) -> Tensor:
        new = self._stand_in().reshape(*shape).shape
        source = Tracer(self.value.args[0]) if self.value.op == "reshape" else self
        return source if new == source.shape else recorder().record("reshape", [source], self.dtype, new)

    def ravel(self) -> Tensor:
        return self.reshape(-1)

    def squeeze(self, axis: Any = None) -> Tensor:
        return self.reshape(self._stand_in().squeeze(axis).shape)

    def transpose(self, *axes: Any) -> Tensor:
        listed = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        self._stand_in().transpose(listed)
        order = range(self.ndim)[::-1] if listed is None else normalize_axis_tuple(tuple(listed), self.ndim)
        return self.view_as([self.shape[axis] for axis in order], [(axis, 1) for axis in order])

    def swapaxes(self, first: int, second: int) -> Tensor:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def real(self) -> Tensor:
        return self

    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        return self if self.dtype == dtype else elementwise("cast", [self], np.dtype(dtype))

    def copy(self) -> Tensor:
        return self

    def any(self, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        return fold(np.logical_or, self, axis, bool, keepdims=keepdims)

    def all(self, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        return fold(np.logical_and, self, axis, bool, keepdims=keepdims)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        return fold(np.maximum, self, axis, keepdims=keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        return fold(np.minimum, self, axis, keepdims=keepdims)

    def sum(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return fold(np.add, self, axis, dtype, keepdims=keepdims)


def broadcast_to(x: Tensor, shape: Any) -> Tensor:
    x = recorder().traced(x)
    shape = np.broadcast_to(x._stand_in(), shape).shape
    new = len(shape) - x.ndim
    axes = [(axis, int(size == shape[new + axis])) for axis, size in enumerate(x.shape)]
    return x.view_as(shape, [(0, 0)] * new + axes)


def elementwise(name: str, operands: Sequence[Tensor], dtype: np.dtype[Any], stored: bool = True) -> Tensor:
    """Apply a function of `arithmetic`. A result that is sure not to be `stored` may be of any size."""
    arithmetic.check_supported(name, operands[-1].dtype, dtype)
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    if stored:
        check_size(shape, dtype)
    return recorder().record("map", [broadcast_to(x, shape) for x in operands], dtype, shape, name)


def _dtype_of(x: Any) -> Any:
    """Python's numbers are weakly typed: they take on the type of the array beside them."""
    return type(x) if type(x) in (int, float) else x.dtype if isinstance(x, Tracer) else np.asarray(x).dtype


def _as(x: Any, dtype: np.dtype[Any]) -> Tensor:
    return x.astype(dtype) if isinstance(x, Tracer) else np.asarray(x, dtype)


def apply_ufunc(ufunc: np.ufunc, inputs: Sequence[Any]) -> Tensor:
    *types, result = ufunc.resolve_dtypes((*map(_dtype_of, inputs), None))
    if len(set(types)) > 1:
        raise UntraceableError(f"machine code has no {ufunc.__name__} of mixed types")
    operands = list(map(_as, inputs, types))
    if ufunc is np.power and (power := _small_power(*operands)):
        return math.prod([operands[0]] * (power - 1), start=operands[0])
    return elementwise(ufunc.__name__, operands, result)


def _small_power(base: Tensor, exponent: Tensor) -> int:
    return (
        int(exponent)
        if not isinstance(exponent, Tracer) and exponent.ndim == 0 and exponent in (1, 2, 3, 4)
        else 0
    )


def where(condition: Any, then: Any, otherwise: Any) -> Tensor:
    dtype = np.result_type(*(x.dtype if isinstance(x, Tracer) else x for x in (then, otherwise)))
    return elementwise(
        "where", [_as(condition, np.dtype(bool)), _as(then, dtype), _as(otherwise, dtype)], dtype
    )


def fold(
    ufunc: np.ufunc,
    x: Tracer,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
) -> Tensor:
    """`ufunc.reduce`."""
    x = x.astype(ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype)
    reduced = sorted(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim))
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    total = fold_last(ufunc.__name__, x.transpose(kept + reduced), len(reduced))
    if initial is not None and initial != arithmetic.identity(ufunc.__name__, x.dtype):
        total = ufunc(total, x.dtype.type(initial))
    return (
        total.reshape([1 if axis in reduced else n for axis, n in enumerate(x.shape)]) if keepdims else total
    )


def fold_last(name: str, x: Tensor, count: int, in_stages: bool = True) -> Tensor:
    arithmetic.identity(name, x.dtype)
    shape = x.shape[: x.ndim - count]
    length = math.prod(x.shape[len(shape) :])
    if length == 1:
        return x.reshape(shape)
    if x.dtype.kind == "b":  # A vector of bits is costly to carry round a loop. Comparisons are wide already.
        numbers = x.astype(np.int32 if x.value.op == "map" else np.uint8)
        return fold_last("maximum" if name in ("maximum", "logical_or") else "minimum", numbers, count) != 0
    if in_stages and length > _LONG_SUM:
        flat, whole = x.reshape(*shape, length), length - length % _PARTIAL_SUM
        total = fold_last(name, fold_last(name, flat[..., :whole].reshape(*shape, -1, _PARTIAL_SUM), 1), 1)
        return (
            total
            if whole == length
            else elementwise(name, [total, fold_last(name, flat[..., whole:], 1)], x.dtype)
        )
    return recorder().record("fold", [x], x.dtype, shape, name)


def concatenate(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    axis = normalize_axis_index(axis, arrays[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in arrays}) > 1:
        raise ValueError("the tensors to join differ in shape")
    dtype = np.result_type(*(x.dtype for x in arrays))
    parts = [_as(x, dtype) for x in arrays if x.size]
    shape = (*arrays[0].shape[:axis], sum(x.shape[axis] for x in arrays), *arrays[0].shape[axis + 1 :])
    return parts[0] if len(parts) == 1 else recorder().record("concat", parts, dtype, shape, axis)


def stack(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concatenate([np.expand_dims(x, axis) for x in arrays], axis)


def split(x: Tracer, sections: Any, axis: int = 0) -> list[Tensor]:
    before = (slice(None),) * normalize_axis_index(axis, x.ndim)
    pieces = np.split(np.arange(x.shape[axis]), sections)
    return [x[(*before, slice(piece[0], piece[-1] + 1) if len(piece) else slice(0))] for piece in pieces]


def moveaxis(x: Tracer, source: Any, destination: Any) -> Tensor:
    # Each axis of this array is as long as its own position, so its shape shows where they went.
    return x.transpose(np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)


def flip(x: Tracer, axis: Any = None) -> Tensor:
    flipped = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(x.ndim))]


def _position(best: np.ufunc) -> Callable[[Tracer, int], Tensor]:
    def position(x: Tracer, axis: int) -> Tensor:
        places = np.arange(x.shape[axis], dtype=np.int32 if x.shape[axis] < 1 << 31 else np.int64)
        places = places.reshape([-1 if each == axis % x.ndim else 1 for each in range(x.ndim)])
        is_best = (x == fold(best, x, axis, keepdims=True)) | (x != x)
        return where(is_best, places, x.shape[axis]).min(axis).astype(np.intp)

    return position


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.all: Tracer.all,
    np.any: Tracer.any,
    np.argmax: _position(np.maximum),
    np.argmin: _position(np.minimum),
    np.broadcast_to: broadcast_to,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.concatenate: concatenate,
    np.expand_dims: lambda x, axis: x.reshape(np.expand_dims(x._stand_in(), axis).shape),
    np.flip: flip,
    np.full_like: lambda x, value, dtype=None: np.full(x.shape, value, x.dtype if dtype is None else dtype),
    np.max: Tracer.max,
    np.min: Tracer.min,
    np.moveaxis: moveaxis,
    np.ndim: lambda x: x.ndim,
    np.ones_like: lambda x, dtype=None: np.full_like(x, 1, dtype),
    np.real: lambda x: x,
    np.reshape: Tracer.reshape,
    np.shape: lambda x: x.shape,
    np.split: split,
    np.squeeze: Tracer.squeeze,
    np.stack: stack,
    np.sum: Tracer.sum,
    np.swapaxes: Tracer.swapaxes,
    np.transpose: Tracer.transpose,
    np.where: where,
    np.zeros_like: lambda x, dtype=None: np.full_like(x, 0, dtype),
}
