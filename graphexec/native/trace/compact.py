"""Weights in fewer bits: in 16 where that loses nothing, and in 8 where the user asks for it."""

from __future__ import annotations

import math
from functools import reduce
from itertools import pairwise
from typing import Any

import ml_dtypes
import numpy as np

from graphexec.arrays.primitives import Tensor, pad
from graphexec.native.constants import shared
from graphexec.native.ir.primitives import Copy, Product
from graphexec.native.ir.types import FLOAT32, INT32
from graphexec.native.target import BYTES_IN_A_LANE, tile_for
from graphexec.native.trace.tracer import current_trace, record

_LEAST_DEPTH, _LEAST_COLUMNS = 64, 16  # Below these, quantising the rows costs more than it saves.
_MOST_DEPTH = (1 << 31) // (255 * 127)
_GROUP_DEPTH, _MOST_GROUPS = 768, 8
_SAMPLE = 64


def panels_of(b: Tensor, width: int) -> Tensor:
    """Cut [*batch, depth, column] into [*batch, panel, depth, width]."""
    count = -(-b.shape[-1] // width)
    padded = pad(b, [(0, 0)] * (b.ndim - 1) + [(0, count * width - b.shape[-1])])
    return padded.reshape(*b.shape[:-1], count, width).swapaxes(-2, -3)


def half_panels(b: Any, width: int) -> Any:
    """Return a matrix in panels of a half float that holds it exactly, or None.

    Many models were trained in one. A product of few rows waits for memory, so this halves its time.
    """
    for narrow in (_as_bfloat16, _as_float16)[: 2 if current_trace().target.converts_float16 else 1]:
        if narrow(b[:_SAMPLE, :_SAMPLE]) is not None and (half := narrow(b)) is not None:
            return shared(panels_of(half.view(np.uint16), width)).view(half.dtype)
    return None


def _as_bfloat16(b: Any) -> Any:
    high = b[..., None].view(np.uint16)[..., 1]
    return None if np.bitwise_or.reduce(b.view(np.uint32), None) & 0xFFFF else high.view(ml_dtypes.bfloat16)


def _as_float16(b: Any) -> Any:
    half = b.astype(np.float16)
    return half if np.array_equal(half, b) else None


def suits_int8(b: Tensor) -> bool:
    return (
        current_trace().precision == "int8"
        and isinstance(b, np.ndarray)
        and (b.dtype, b.ndim) == (FLOAT32, 2)
        and _LEAST_DEPTH <= len(b) <= _MOST_DEPTH
        and len(b) % BYTES_IN_A_LANE == 0
        and b.shape[1] >= _LEAST_COLUMNS
    )


def int8_product(a: Tensor, b: Any, depth_axes: int) -> Tensor | None:
    """Return a product in bytes, or None if b is not finite.

    A long depth is cut into groups with scales of their own, so that an outlier coarsens only its group.
    """
    count = min(-(-len(b) // _GROUP_DEPTH), _MOST_GROUPS) if depth_axes == 1 else 1
    if count == 1:
        return _in_bytes(a, b, depth_axes)
    ends = [len(b) * at // count // BYTES_IN_A_LANE * BYTES_IN_A_LANE for at in range(count + 1)]
    terms: list[Tensor] = [_in_bytes(a[..., start:stop], b[start:stop], 1) for start, stop in pairwise(ends)]
    return None if any(term is None for term in terms) else reduce(np.add, terms)


def _in_bytes(a: Tensor, b: Any, depth_axes: int) -> Tensor | None:
    """Multiply with each column of b, and each row of a, on a scale of its own."""
    trace, rows = current_trace(), a.shape[:-depth_axes]
    width = tile_for(math.prod(rows), b.shape[1], INT32, trace.target).width
    if (quantized := trace.derived(_int8_panels, b, width)) is None:
        return None
    panels, steps, sums = quantized
    depth = tuple(range(len(rows), a.ndim))
    low, high = a.min(depth, keepdims=True), a.max(depth, keepdims=True)
    step = high / 255 - low / 255
    levels = np.rint((a - low) * np.where(step > 0, 1 / step, 0))
    shift = 0 if trace.target.is_x86 else 128  # x86 multiplies unsigned bytes by signed, and Arm two signed.
    codes = record(Copy(), (levels - shift).astype(np.int8 if shift else np.uint8)).reshape(*rows, len(b))
    total = record(Product(0, 1, b.shape[1]), codes, panels).astype(FLOAT32)
    step, zero = (each.reshape(*rows, 1) for each in (step, low + shift * step))
    return (total * step + zero * sums) * steps


def _int8_panels(b: Any, width: int) -> tuple[Any, Any, Any] | None:
    """Return the panels, in which four steps of depth share a lane, and each column's scale and sum."""
    steps = np.maximum(b.max(0), -b.min(0)) / 127
    if not np.isfinite(steps).all():
        return None
    levels = b / np.where(steps > 0, steps, 1)
    codes = np.rint(levels, out=levels).astype(np.int8)
    lanes = panels_of(codes, width).reshape(-1, len(b) // BYTES_IN_A_LANE, BYTES_IN_A_LANE, width)
    panels = shared(lanes.swapaxes(-1, -2)).reshape(*lanes.shape[:2], -1)
    return panels, steps, levels.sum(0)
