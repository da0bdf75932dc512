"""What a value looked like, in a few numbers."""

from __future__ import annotations

import math
import reprlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from graphexec.framework.handles import ResourceHandle
from graphexec.framework.variable import VariableResource
from graphexec.graph import dtypes, shapes
from graphexec.graph.dtypes import DType
from graphexec.graph.tensors import Array

BINS = 24
IMAGE_SIDE = 64
_MIN_IMAGE_SIDE = 8
_PREVIEWED = 6
# A value up to this size is kept, and described once at the end instead of on every turn.
_KEPT_ELEMENTS = 4096
_TENSOR = (np.ndarray, np.generic)
_NUMERIC = (*_TENSOR, float)
_CHUNK = 1 << 16  # elements, so that no temporary array is as large as a weight


class Histogram(NamedTuple):
    """`counts[i]` finite values lie between `edges[i]` and `edges[i + 1]`."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Summary:
    """The values that one output had.

    `min`, `max`, `nans` and `infs` cover every run of the node, and the rest describes its last value.
    The range, mean and histogram are of the finite numbers (complex ones by magnitude), or None.
    """

    dtype: str  # such as "float32"; for what is no tensor, the name of its Python type
    shape: tuple[int, ...] | None  # None for what is no tensor
    nbytes: int
    preview: str  # the first few elements, or a short repr
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    nans: int = 0
    infs: int = 0
    shape_varies: bool = False
    histogram: Histogram | None = field(default=None, repr=False)
    # uint8[height,width] or uint8[height,width,3], at most IMAGE_SIDE a side
    image: Array | None = field(default=None, repr=False, compare=False)

    @property
    def type(self) -> str:
        """As in "float32[8,64]"."""
        return self.dtype if self.shape is None else self.dtype + shapes.describe(self.shape)

    def __repr__(self) -> str:
        is_range = self.min is not None and self.min != self.max
        parts = [f"{self.type} {f'{self.min:.4g} to {self.max:.4g}' if is_range else self.preview}"]
        parts += [f"{count:,} {noun}" for count, noun in ((self.nans, "NaN"), (self.infs, "inf")) if count]
        return ", ".join(parts)


def summarize(value: Any) -> Summary:
    """Describe one value."""
    tally = Tally()
    tally.add(value)
    return tally.summary()


class _Range(NamedTuple):
    """The ends of some finite numbers, and how many others there were."""

    low: float = math.inf
    high: float = -math.inf
    nans: int = 0
    infs: int = 0

    def joined(self, other: _Range) -> _Range:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return _Range(low, high, self.nans + other.nans, self.infs + other.infs)


class Tally:
    """Sums up any number of values in constant memory. `latest` is the range of the last."""

    def __init__(self) -> None:
        self.latest = self._range = _Range()
        self._shapes: set[tuple[int, ...] | None] = set()
        self._last: Any = None
        self._frozen: weakref.ref[Array] | None = None  # A loop reads the same weight on every turn.

    def add(self, value: Any) -> None:
        value = contents(value)
        if len(self._shapes) < 2:
            self._shapes.add(value.shape if is_tensor(value) else None)
        is_frozen = isinstance(value, np.ndarray) and not value.flags.writeable
        if not (is_frozen and self._frozen and self._frozen() is value):
            self._frozen = weakref.ref(value) if is_frozen else None
            self.latest = _range_of(value)
            is_small = is_tensor(value) and value.size <= _KEPT_ELEMENTS
            self._last = value.copy() if is_small else _describe(value, self.latest)
        self._range = self._range.joined(self.latest)

    def summary(self) -> Summary:
        last = self._last if isinstance(self._last, Summary) else _describe(self._last, self.latest)
        low, high, nans, infs = self._range
        last = replace(last, nans=nans, infs=infs, shape_varies=len(self._shapes) > 1)
        return replace(last, min=low, max=high) if low <= high else last


def chunks(array: Array) -> Iterator[Array]:
    """Yield an array's elements in order, a bounded number at a time."""
    if array.size <= _CHUNK or array.flags.c_contiguous:
        flat = array.reshape(-1)
        return (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))
    return (array.flat[start : start + _CHUNK] for start in range(0, array.size, _CHUNK))


def _number_chunks(value: Any) -> Iterator[Array]:
    parts = map(as_numbers, chunks(np.asarray(value)) if isinstance(value, _NUMERIC) else ())
    return (part for part in parts if part is not None)


def _range_of(value: Any) -> _Range:
    whole = _Range()
    for numbers in _number_chunks(value):
        part = _Range(float(numbers.min()), float(numbers.max()))
        if not (math.isfinite(part.low) and math.isfinite(part.high)):
            finite = numbers[np.isfinite(numbers)]
            ends = float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))
            part = _Range(*ends, int(np.isnan(numbers).sum()), int(np.isinf(numbers).sum()))
        whole = whole.joined(part)
    return whole


def is_tensor(value: Any) -> bool:
    return isinstance(value, _TENSOR)


def contents(value: Any) -> Any:
    """Return the tensor that a ref holds, or any other value as it is."""
    if isinstance(value, VariableResource) and (held := value.value) is not None:
        return held
    return value


def nbytes(value: Any) -> int:
    if not is_tensor(value):
        return 0
    if value.dtype.kind == "O":
        return sum(len(item) for item in value.flat if isinstance(item, bytes))
    return int(value.nbytes)


def as_numbers(value: Any) -> Array | None:
    """Return a value as real numbers of a type that NumPy computes with, or None if it has none."""
    if not isinstance(value, _NUMERIC):
        return None
    array = np.asarray(value)
    if not _is_numeric(array.dtype):
        return None
    if array.dtype.kind == "c":
        return np.asarray(np.abs(array, dtype=np.float64))  # A complex64's magnitude may overflow a float32.
    is_plain = array.dtype.kind in "iub" or array.dtype in (np.float32, np.float64)
    return array if is_plain else array.astype(np.float32)


@cache
def _is_numeric(dtype: DType) -> bool:
    return not dtype.names and dtype.name in dtypes.NAMES


def _describe(value: Any, extent: _Range) -> Summary:
    if not is_tensor(value):
        shown = value.name if isinstance(value, ResourceHandle | VariableResource) else value
        return Summary(type(value).__name__, None, 0, reprlib.repr(shown))
    summary = Summary(dtypes.name_of(value.dtype), value.shape, nbytes(value), _preview(np.asarray(value)))
    low, high, nans, infs = extent
    if low > high:
        return summary
    total, counts = 0.0, np.zeros(BINS, np.intp)
    with np.errstate(all="ignore"):
        for numbers in _number_chunks(value):
            finite = numbers[np.isfinite(numbers)] if nans or infs else numbers
            total += float(finite.sum(dtype=np.float64))
            bins = np.minimum(_scaled(finite, low, high) * BINS, BINS - 1)
            counts += np.bincount(bins.astype(np.intp), minlength=BINS)
        mean, histogram = total / int(counts.sum()), _histogram(low, high, counts)
        return replace(summary, mean=mean, histogram=histogram, image=_image(np.asarray(value)))


def _preview(array: Array) -> str:
    items = [
        f"{item:.4g}" if isinstance(item, float | complex) else reprlib.repr(item)
        for item in array.flat[:_PREVIEWED].tolist()
    ]
    return f"[{', '.join(items + ['...'] * (array.size > _PREVIEWED))}]" if array.ndim else items[0]


def _histogram(low: float, high: float, counts: Array) -> Histogram:
    if low == high:
        return Histogram((low, high), (int(counts.sum()),))
    edges = (low * (1 - at / BINS) + high * (at / BINS) for at in range(BINS + 1))
    return Histogram(tuple(edges), tuple(counts.tolist()))


def _scaled(numbers: Array, low: float, high: float) -> Array:
    """Map a range to [0, 1]. Halving first keeps the widest range from overflowing."""
    scaled: Array = (numbers.astype(np.float64) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    return scaled


def _image(numbers: Array) -> Array | None:
    """Show a matrix, a picture, or the first of a batch; many channels are shown by their mean."""
    if numbers.ndim == 4 or (numbers.ndim == 3 and numbers.shape[2] not in (1, 3)):
        numbers = numbers[0]
    if numbers.ndim not in (2, 3) or min(numbers.shape[:2]) < _MIN_IMAGE_SIDE:
        return None
    step = math.ceil(max(numbers.shape[:2]) / IMAGE_SIDE)
    pixels = np.asarray(as_numbers(numbers[::step, ::step]), np.float64)
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        pixels = pixels.mean(axis=2)
    if not (is_finite := np.isfinite(pixels)).any():
        return None
    low, high = pixels[is_finite].min(), pixels[is_finite].max()
    levels: Array = np.rint(_scaled(np.where(is_finite, pixels, low), low, high) * 255)
    return levels.astype(np.uint8)
