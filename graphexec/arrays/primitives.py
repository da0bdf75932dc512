"""The array operations that NumPy's own protocols cannot carry to a tracer.

A kernel runs on NumPy arrays and, unchanged, on the native tier's tracers. Operators, ufuncs and the
common array functions and methods reach a tracer by themselves. For everything else that a hot kernel
needs there is a function here, whose NumPy body defines its meaning.

`static` is the only way from a tensor to a Python value, and `require` the only check on values.

On tracers, a size in a shape or from `static` may be symbolic. It takes an int's arithmetic and comparisons,
and the primitives accept it. Anything that needs a real int, such as `len`, specializes the code on it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from graphexec.arrays.fingerprints import of_strings
from graphexec.errors import InvalidArgumentError, OpError
from graphexec.graph.dtypes import DType
from graphexec.limits import check_size
from graphexec.system.forks import delays_forks
from graphexec.system.polling import poll

# A NumPy array or scalar, or a tracer that stands for one.
Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Padding: TypeAlias = Sequence[Sequence[int]]  # (before, after) for each axis
State: TypeAlias = Sequence[Any]

P = ParamSpec("P")
T = TypeVar("T")

_FEW_INDICES = 32  # which Python checks sooner than NumPy does


class UntraceableError(Exception):
    """A kernel did something that only real arrays can do. It then stays on NumPy."""


class Traced:
    """The base class of tracers."""

    __slots__ = ()


class Composite(ABC):
    """A value made of tensors, such as a TensorList, that compiled loops and branches can carry: a pytree."""

    __slots__ = ()

    @abstractmethod
    def is_static(self) -> bool:
        """Say whether it holds no tracer."""

    @abstractmethod
    def flatten(self, peers: Sequence[Any]) -> list[Tensor]:
        """Return its tensors, in a layout that also suits `peers`: the values that may take its place."""

    @abstractmethod
    def unflatten(self, tensors: Sequence[Tensor]) -> Self:
        """Return a value like this one that holds these tensors."""


class Recorder(Protocol):
    """What takes the place of NumPy while a function is traced."""

    def apply(self, primitive: Any, *args: Any, **kwargs: Any) -> Any:
        """Do what a primitive does, to arguments that may be tracers."""


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def primitive(on_numpy: Callable[P, T]) -> Callable[P, T]:
    @wraps(on_numpy)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> Any:
        if (other := recorder.get()) is None:
            return on_numpy(*args, **kwargs)
        return other.apply(dispatch, *args, **kwargs)

    return dispatch


def is_tracing() -> bool:
    return recorder.get() is not None


def is_static(value: Any) -> bool:
    """Say whether a value is known now. Outside a trace, every value is."""
    if isinstance(value, (np.ndarray, np.generic)):  # Asking an abstract class takes far longer.
        return True
    return value.is_static() if isinstance(value, Composite) else not isinstance(value, Traced)


@primitive
def static(x: Tensor) -> Any:
    """Return a tensor of sizes, axes or flags as a Python number or nested list."""
    return x.tolist()


@primitive
def tensor_of(sizes: Any, dtype: DType) -> Tensor:
    """Undo `static`."""
    return np.array(sizes, dtype)


@primitive
def require(
    condition: Tensor, problem: Callable[[], str], status: type[OpError] = InvalidArgumentError
) -> None:
    """Raise unless the condition holds everywhere. Compiled, a failure re-runs the work on NumPy."""
    if not (condition.all() if getattr(condition, "ndim", 0) else condition):
        raise status(problem())


@primitive
def arange(count: int) -> Tensor:
    check_size([count], np.dtype(np.int64))
    return np.arange(count)


@primitive
def full(shape: Sequence[int], value: Tensor) -> Tensor:
    """Return `value` broadcast to a shape."""
    check_size(shape, value.dtype)
    if value.ndim > len(shape):
        raise ValueError(f"cannot broadcast {value.shape} to {tuple(shape)}")
    filled = np.empty(shape, value.dtype)
    filled[...] = value
    return filled


@primitive
def zeros(shape: Sequence[int], dtype: DType) -> Tensor:
    check_size(shape, dtype)
    if dtype.kind != "O":
        return np.zeros(shape, dtype)
    strings = np.empty(shape, dtype)
    strings.fill(b"")
    return strings


@primitive
def part(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    """Return `x[key]`, for a key of slices and positions that may be symbolic even if `x` is not."""
    return x[key]


def broadcast_shapes(*shapes: Shape) -> Shape:
    sizes = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(sizes) - len(shape)):
            if is_one(sizes[axis]):
                sizes[axis] = size
            elif not is_one(size) and size != sizes[axis] and size != 1:
                if sizes[axis] != 1:
                    raise ValueError(
                        f"the shapes {' and '.join(map(str, map(list, shapes)))} do not broadcast"
                    )
                sizes[axis] = size
    return tuple(sizes)


def is_one(size: int) -> bool:
    """Comparing a symbolic size would add a guard on the answer, so only an int counts."""
    return isinstance(size, int) and size == 1


def check_indices(indices: Tensor, size: int) -> None:
    if isinstance(indices, np.generic) and 0 <= int(indices) < size:
        return
    if not is_tracing() and 0 < indices.size <= _FEW_INDICES:
        listed = indices.ravel().tolist()
        if min(listed) >= 0 and max(listed) < size:
            return
    require(
        (indices >= 0) & (indices < size),
        lambda: f"the index {next(i for i in indices.flat if not 0 <= i < size)} is not in [0, {size})",
    )


@primitive
def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """Gather along an axis. An index out of range, a negative one included, is an error."""
    check_indices(indices, x.shape[axis])
    if indices.ndim == 0:
        return x[(*[slice(None)] * axis, int(indices), ...)]
    check_size(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], x.dtype)
    return x.take(indices.astype(np.intp, copy=False), axis)


@primitive
def pad(x: Tensor, padding: Padding, value: Tensor = None) -> Tensor:
    """Surround `x` with a scalar, by default zero."""
    if not any(before or after for before, after in padding):
        return x
    shape = [before + size + after for size, (before, after) in zip(x.shape, padding, strict=True)]
    padded = zeros(shape, x.dtype) if value is None else full(shape, value)
    padded[
        tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, padding, strict=True))
    ] = x
    return padded


def window_view(
    shape: Shape, steps: Shape, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[Shape, Shape]:
    """Return the shape of `windows`, and its steps in memory, given those of its input."""
    axes = list(zip(shape[1:-1], steps[1:-1], sizes, strides, dilations, strict=True))
    counts = [
        max((length - (size - 1) * dilation - 1) // stride + 1, 0)
        for length, _, size, stride, dilation in axes
    ]
    between = [step * stride for _, step, _, stride, _ in axes]
    within = [step * dilation for _, step, _, _, dilation in axes]
    return (shape[0], *counts, *sizes, shape[-1]), (steps[0], *between, *within, steps[-1])


@primitive
def windows(x: Tensor, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Tensor:
    """View [batch, *space, channels] as [batch, *positions, *window, channels], copying nothing."""
    shape, steps = window_view(x.shape, x.strides, sizes, strides, dilations)
    return np.lib.stride_tricks.as_strided(x, shape, steps, writeable=False)


def widened(x: Tensor) -> Tensor:
    """Return half floats as float32, in which they must be summed: NumPy stalls at 256 in bfloat16."""
    return x.astype(np.float32) if x.dtype.itemsize <= 2 and x.dtype.kind in "fV" else x


def reduce(ufunc: np.ufunc, x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    """Reduce in the input's dtype. Over no elements, a maximum is the lowest value, and so on."""
    wide = widened(x)
    if not isinstance(x, Traced) and not x.size:  # Only of nothing can the result be the larger.
        gone = {axis % x.ndim for axis in axes}
        check_size([size for axis, size in enumerate(x.shape) if axis not in gone], x.dtype)
    initial = ufunc.identity if ufunc.identity is not None else extreme(wide.dtype, high=ufunc is np.minimum)
    total = ufunc.reduce(wide, tuple(axes), wide.dtype, keepdims=keepdims, initial=initial)
    return total if wide is x else total.astype(x.dtype)


def extreme(dtype: DType, high: bool) -> Any:
    """Return the highest or the lowest value of a type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if high else np.iinfo(dtype).min
    return high if dtype.kind == "b" else math.inf if high else -math.inf


@primitive
def sum_of_products(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    """Return `reduce(np.add, a * b, axes)`, without ever holding all the products."""
    shape = broadcast_shapes(a.shape, b.shape)
    every = list(range(len(shape)))
    kept = [axis for axis in every if axis not in axes]
    check_size([shape[axis] for axis in kept], a.dtype)
    total = np.einsum(
        widened(a), every[len(shape) - a.ndim :], widened(b), every[len(shape) - b.ndim :], kept
    )
    return total.astype(a.dtype, copy=False)


@delays_forks
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply matrices, or broadcast batches of them."""
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2]) if b.ndim > 2 else a.shape[:-2]
    check_size((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    return (widened(a) @ widened(b)).astype(a.dtype, copy=False)


@primitive
@delays_forks
def conv(
    x: Tensor, weights: Tensor, strides: Sequence[int], dilations: Sequence[int], padding: Padding
) -> Tensor:
    """Correlate [batch, *space, in] with [*window, in, out]. `padding` is for the space alone."""
    patches = windows(pad(widened(x), [(0, 0), *padding, (0, 0)]), weights.shape[:-2], strides, dilations)
    check_size((*patches.shape[: x.ndim - 1], weights.shape[-1]), x.dtype)
    result = np.empty((*patches.shape[: x.ndim - 1], weights.shape[-1]), x.dtype)
    # Multiplying copies the patches, which overlap, so take only a few megabytes of them at a time.
    rows = max((1 << 20) // max(math.prod(patches.shape[2:]), 1), 1)
    images = max(rows // max(patches.shape[1], 1), 1)
    for image in range(0, len(x), images):
        for row in range(0, patches.shape[1], rows):
            poll()
            part = np.s_[image : image + images, row : row + rows]
            result[part] = np.tensordot(patches[part], widened(weights), weights.ndim - 1)
    return result


@primitive
def special(name: str, x: Tensor) -> Tensor:
    """Apply "erf" or "erfc". SciPy is slow to import, and machine code does without it."""
    import scipy.special

    return getattr(scipy.special, name)(x)


@primitive
def fingerprints(strings: Tensor) -> Tensor:
    """Return the 64-bit FarmHash of each string."""
    return of_strings(strings.ravel().tolist()).reshape(strings.shape)


@primitive
def loop(condition: Callable[..., Tensor], body: Callable[..., State], state: State) -> State:
    while condition(*state):
        state = body(*state)
        poll()
    return state


@primitive
def room(needed: int) -> int:
    """Return the capacity for a buffer of `needed` rows that a compiled loop appends to."""
    return needed


@primitive
def branch(index: Tensor, branches: Sequence[Callable[[], State]]) -> State:
    """Run one branch. An index out of range means the last."""
    return branches[at if 0 <= (at := int(index)) < len(branches) else -1]()


def small_power(base: Tensor, exponent: Tensor) -> Tensor | None:
    """Return a power of 1 to 4 as a product, which is many times as fast as C's pow, or else None."""
    is_small = is_static(exponent) and exponent.ndim == 0 and exponent in (1, 2, 3, 4)
    if not is_small or base.dtype.kind not in "iuf" or (base.dtype.kind == "f" and base.dtype.itemsize < 4):
        return None
    return math.prod([base] * (int(exponent) - 1), start=base)
