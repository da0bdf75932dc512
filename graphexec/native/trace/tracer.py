"""A stand-in for an array, which records what NumPy is asked to do with it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphexec.arrays import primitives
from graphexec.arrays.primitives import Tensor, Traced, UntraceableError, broadcast_shapes
from graphexec.limits import check_size
from graphexec.native.ir.elementwise import MOVES_BITS, check_supported, identity
from graphexec.native.ir.primitives import Map, Reduce, Reindex, Reshape, Scan
from graphexec.native.ir.sizes import Number, Size, fits, most, same, same_shape
from graphexec.native.ir.types import STRING, are_strings, is_half, is_numeric
from graphexec.native.ir.values import Primitive, Value

if TYPE_CHECKING:
    from graphexec.native.trace.recorder import Trace

# Longer sums go in two stages, which keeps their rounding error near that of NumPy's pairwise sums.
_LONG_SUM, _PARTIAL_SUM = 8192, 1024
_TERMS_PER_BYTE = 32  # of a vector, in a partial sum: a narrower vector has fewer lanes to share them

# The forms of NumPy's functions, which `numpy_functions.py` and `searching.py` fill in.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def current_trace() -> Trace:
    return primitives.recorder.get()  # type: ignore[return-value]


def record(primitive: Primitive, *args: Tensor) -> Tensor:
    """Add a primitive to the current trace, and return its result."""
    return current_trace().record(primitive, *args)


def _needs_values(self: object, *args: Any, **kwargs: Any) -> NoReturn:
    raise UntraceableError("it needs a tensor's values, which only NumPy has")


class Opaque(Traced):
    """An input that machine code cannot look into, such as a TensorList. It can only be passed on."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __getattr__(self, name: str) -> NoReturn:
        raise UntraceableError("it reads a value that is neither numbers nor strings")

    __array__ = __array_ufunc__ = __array_function__ = __bool__ = __eq__ = __ne__ = _needs_values
    __hash__ = Traced.__hash__


class Tracer(Traced, NDArrayOperatorsMixin):
    __slots__ = ("dtype", "ndim", "shape", "value")

    def __init__(self, value: Value) -> None:
        self.value, self.dtype, self.shape, self.ndim = value, value.dtype, value.shape, len(value.shape)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """A method is NumPy's function of the same name."""
        if name.startswith("_"):
            raise AttributeError(name)
        if (function := FUNCTIONS.get(getattr(np, name, None))) is None:
            raise UntraceableError(f"machine code has no form of an array's {name}")
        return lambda *args, **options: function(self, *args, **options)

    __array__ = __bool__ = __index__ = __int__ = __float__ = __hash__ = _needs_values
    __setitem__ = item = tolist = _needs_values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Tensor:
        return apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Tensor:
        if function not in FUNCTIONS:
            raise UntraceableError(f"machine code has no form of numpy.{function.__name__}")
        return FUNCTIONS[function](*args, **options)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        if isinstance(key, Tracer) or (isinstance(key, np.ndarray) and key.ndim > 0):
            return self._rows(key)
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
            elif isinstance(entry, slice):
                start, count, step = _span(entry, self.shape[len(starts)])
                shape.append(count)
                axes.append((len(starts), step))
                starts.append(start)
            else:
                starts.append(_position(entry, self.shape[len(starts)]))
        return self.view_as(shape, axes, starts)

    def _rows(self, key: Tensor) -> Tensor:
        """Index with a mask, or with an array of positions."""
        if key.dtype.kind != "b":
            return primitives.take(self, key)  # A negative position fails its guard, and NumPy takes over.
        if key.shape != self.shape[: key.ndim]:
            raise IndexError("the mask does not match the array")
        return primitives.take(self.reshape(key.size, *self.shape[key.ndim :]), np.flatnonzero(key))

    def view_as(
        self, shape: Sequence[int], axes: Sequence[tuple[int, int]], starts: Sequence[int] = ()
    ) -> Tensor:
        if same_shape(shape, self.shape) and all(pair == (axis, 1) for axis, pair in enumerate(axes)):
            return self
        return record(
            Reindex(tuple(map(as_number, shape)), tuple(starts) or (0,) * self.ndim, tuple(axes)), self
        )

    def reshape(self, *shape: Any) -> Tensor:
        sizes = list(map(as_number, shape[0] if isinstance(shape[0], Sequence | np.ndarray) else shape))
        if missing := [at for at, size in enumerate(sizes) if same(size, -1)]:
            sizes[missing[0]] = self.size // -math.prod(sizes)
        if any(size < 0 for size in sizes) or math.prod(sizes) != self.size:
            raise ValueError(f"cannot reshape an array of shape {self.shape} to {shape}")
        source = Tracer(self.value.args[0]) if isinstance(self.value.primitive, Reshape) else self
        if same_shape(sizes, source.shape):
            return source
        return record(Reshape(tuple(sizes)), source)

    def transpose(self, *axes: Any) -> Tensor:
        listed = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        order = range(self.ndim)[::-1] if listed is None else normalize_axis_tuple(tuple(listed), self.ndim)
        if len(order) != self.ndim:
            raise ValueError("the axes do not match the array")
        return self.view_as([self.shape[axis] for axis in order], [(axis, 1) for axis in order])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def real(self) -> Tensor:
        return self

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> Tensor:
        if self.dtype == dtype:
            return self
        halves = [each for each in (self.dtype, np.dtype(dtype)) if is_half(each)]
        if halves and np.float32 not in (self.dtype, dtype):
            # Two steps must round as one would, so the first must be exact.
            if not np.can_cast(self.dtype, np.float32):
                raise UntraceableError(f"machine code has no cast from {self.dtype} to {halves[0]}")
            return self.astype(np.float32).astype(dtype)
        return elementwise("cast", [self], np.dtype(dtype))

    def view(self, dtype: Any) -> Tensor:
        if (dtype := np.dtype(dtype)).itemsize != self.dtype.itemsize:
            raise UntraceableError(
                f"machine code cannot view {self.dtype} as {dtype}, which has another size"
            )
        return self if dtype == self.dtype else elementwise("view", [self], dtype)

    def copy(self) -> Tensor:
        return self


def is_array(x: Any) -> bool:
    """Say whether machine code can hold it."""
    return isinstance(x, Tracer) or is_numeric(x) or are_strings(x)


def as_number(x: Any) -> Number:
    if isinstance(x, bool | list) or (isinstance(x, np.ndarray) and x.ndim):
        raise UntraceableError("machine code takes an array as an index only along the first axis")
    return x if isinstance(x, Size) else operator.index(x)


def _position(index: Any, size: Number) -> Number:
    if not -size <= (index := as_number(index)) < size:
        raise IndexError(f"the index {index} is out of range for an axis of size {size}")
    return index + size if index < 0 else index


def _span(entry: slice, size: Number) -> tuple[Number, Number, int]:
    """As `range(size)[entry]`, where any but the step may be a Size. Returns start, count and step."""
    step = 1 if entry.step is None else operator.index(entry.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def end(given: Any, default: Number) -> Number:
        if given is None:
            return default
        if (given := as_number(given)) < 0:
            return given + size if given + size >= low else low
        return given if given <= high else high

    start, stop = end(entry.start, low if step > 0 else high), end(entry.stop, high if step > 0 else low)
    distance = stop - start if step > 0 else start - stop
    return start, -(-distance // abs(step)) if distance >= 0 else 0, step


def broadcast_to(x: Tensor, shape: Any) -> Tensor:
    x = current_trace().traced(x)
    shape = tuple(map(as_number, shape if isinstance(shape, Sequence) else [shape]))
    if (new := len(shape) - x.ndim) < 0 or any(size < 0 for size in shape):
        raise ValueError(f"cannot broadcast {x.shape} to {shape}")
    axes = [(0, 0)] * new
    for axis, (have, wanted) in enumerate(zip(x.shape, shape[new:], strict=True)):
        is_kept = same(have, wanted) or (not same(have, 1) and have == wanted)
        if not is_kept and have != 1:
            raise ValueError(f"cannot broadcast {x.shape} to {shape}")
        axes.append((axis, int(is_kept)))
    return x.view_as(shape, axes)


def elementwise(name: str, operands: Sequence[Tensor], dtype: np.dtype[Any], stored: bool = True) -> Tensor:
    """Apply a function of `ir/elementwise.py`. A result that is never `stored` may be of any size."""
    if name not in MOVES_BITS and is_half(operands[-1].dtype):
        wide = np.dtype(np.float32) if is_half(dtype) else dtype
        return elementwise(name, [x.astype(np.float32) for x in operands], wide, stored).astype(dtype)
    check_supported(name, operands[-1].dtype, dtype)
    shape = broadcast_shapes(*(x.shape for x in operands))
    if stored:
        check_size(shape, dtype)
    return record(Map(name, dtype), *[broadcast_to(x, shape) for x in operands])


def _dtype_of(x: Any) -> Any:
    """Python's numbers are weakly typed: they take on the type of the array beside them."""
    if isinstance(x, Size | bytes):
        return int if isinstance(x, Size) else STRING
    return type(x) if type(x) in (int, float) else x.dtype if isinstance(x, Tracer) else np.asarray(x).dtype


def as_type(x: Any, dtype: np.dtype[Any]) -> Tensor:
    if isinstance(x, Size):
        if dtype.kind in "iu" and not fits(x, dtype):
            x.refuse()
        x = primitives.tensor_of(x, np.dtype(np.int64))
    return x.astype(dtype) if isinstance(x, Tracer) else np.asarray(x, dtype)


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Tensor:
    if method in ("reduce", "accumulate") and "out" not in options:
        return (reduce if method == "reduce" else scan)(ufunc, *inputs, **options)
    if method != "__call__" or options:
        raise UntraceableError(f"machine code has no form of {ufunc.__name__}.{method} with {list(options)}")
    if ufunc in FUNCTIONS:
        return FUNCTIONS[ufunc](*inputs)
    if ufunc is np.divmod:
        return np.floor_divide(*inputs), np.remainder(*inputs)
    if ufunc.nout > 1:
        raise UntraceableError(f"machine code has no form of {ufunc.__name__}")
    *types, result = ufunc.resolve_dtypes((*map(_dtype_of, inputs), None))
    if len(set(types)) > 1:
        raise UntraceableError(f"machine code has no {ufunc.__name__} of mixed types")
    operands = list(map(as_type, inputs, types))
    if ufunc is np.power and (product := primitives.small_power(*operands)) is not None:
        return product
    return elementwise(ufunc.__name__, operands, result)


def scan(ufunc: np.ufunc, x: Tracer, axis: int = 0, dtype: Any = None) -> Tensor:
    """`ufunc.accumulate`."""
    x = x.astype(ufunc.accumulate(np.ones(1, x.dtype), dtype=dtype).dtype).swapaxes(axis, -1)
    identity(ufunc.__name__, x.dtype)
    return record(Scan(ufunc.__name__), x).swapaxes(axis, -1)


def reduce(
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
    if initial is None and ufunc.identity is None and not all(x.shape[each] for each in reduced):
        raise ValueError(f"there is no {ufunc.__name__} of nothing")
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    total = reduce_last(ufunc.__name__, x.transpose(kept + reduced), len(reduced))
    if initial is not None and initial != identity(ufunc.__name__, x.dtype):
        total = ufunc(total, x.dtype.type(initial))
    if keepdims:
        return total.reshape([1 if axis in reduced else size for axis, size in enumerate(x.shape)])
    return total


def reduce_last(name: str, x: Tensor, count: int, in_stages: bool = True) -> Tensor:
    identity(name, x.dtype)
    shape = x.shape[: x.ndim - count]
    length = math.prod(x.shape[len(shape) :])
    if same(length, 1):
        return x.reshape(shape)
    if x.dtype.kind == "b":  # A vector of bits is costly to carry round a loop. Comparisons are wide already.
        numbers = x.astype(np.int32 if isinstance(x.value.primitive, Map) else np.uint8)
        if name in ("maximum", "logical_or"):
            return reduce_last("maximum", numbers, count) > 0
        return reduce_last("minimum", numbers, count) != 0
    if in_stages and most(length) > _LONG_SUM and (x.dtype.kind == "f" or isinstance(length, int)):
        part = min(_PARTIAL_SUM, _TERMS_PER_BYTE * current_trace().target.vector_bytes)
        flat, parts = x.reshape(*shape, length), length // part
        whole = parts * part
        partials = reduce_last(name, flat[..., :whole].reshape(*shape, parts, part), 1)
        if (name, x.dtype) == ("add", np.float32):  # Narrow vectors give each lane many of them to add.
            partials = partials.astype(np.float64)
        total = reduce_last(name, partials, 1).astype(x.dtype)
        if same(whole, length):
            return total
        return elementwise(name, [total, reduce_last(name, flat[..., whole:], 1, in_stages=False)], x.dtype)
    return record(Reduce(name, len(shape)), x)
