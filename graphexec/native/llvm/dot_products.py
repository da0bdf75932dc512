"""One step of a product's tile: a multiply-add of floats, or a dot product of the four bytes in each lane."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from graphexec.native.ir.types import BYTE, FLOAT32, INT32
from graphexec.native.llvm.arithmetic import cast
from graphexec.native.llvm.builder import Local, Reg, type_name
from graphexec.native.target import Target


def widened(x: Reg) -> Reg:
    """Return weights as float32, if they are kept in a half float."""
    if x.dtype != np.float16:
        return cast(x, FLOAT32) if x.dtype.itemsize == 2 else x
    half = x.code.name(f"bitcast {x} to <{x.lanes} x half>")
    return x.code.assign(
        f"fpext <{x.lanes} x half> {half} to {type_name(FLOAT32, x.lanes)}", FLOAT32, x.lanes
    )


def add_outer_product(
    sums: Sequence[Sequence[Local]], factors: Iterable[Reg], vectors: Sequence[Reg], target: Target
) -> None:
    """Add one column of a, a factor for each row, times one row of b."""
    for factor, totals in zip(factors, sums, strict=True):
        spread = factor.splat(vectors[0].lanes)
        for total, vector in zip(totals, vectors, strict=True):
            if factor.dtype == INT32:
                total.set(_add_dots(total.get(), spread, vector, target))
            else:
                total.set(spread.fma(vector, total.get()))


def _add_dots(total: Reg, a: Reg, b: Reg, target: Target) -> Reg:
    """The bytes of b are signed. Those of a are unsigned on x86, and signed elsewhere. Nothing saturates."""
    bits = 32 * total.lanes
    if target.has("avx512vnni") or (target.has("avxvnni") and bits <= 256):
        return total.like_call(f"llvm.x86.avx512.vpdpbusd.{bits}", total, a, b)
    if target.has("dotprod"):
        return total.like_call("llvm.aarch64.neon.sdot.v4i32.v16i8", total, _as(a, BYTE), _as(b, BYTE))
    if target.is_x86 and (bits < 512 or target.has("avx512bw")):
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        a, b = _as(a, np.dtype(np.uint16)), _as(b, np.dtype(np.int16))
        pairs = (a & 255, (b << 8) >> 8), (a >> 8, b >> 8)
        return sum((total.like_call(f"llvm.x86.{name}", *pair) for pair in pairs), total)
    for shift in range(0, 32, 8):
        own = (a >> shift) & 255 if target.is_x86 else (a << 24 - shift) >> 24
        total += own * ((b << 24 - shift) >> 24)
    return total


def _as(x: Reg, dtype: np.dtype[np.generic]) -> Reg:
    lanes = x.lanes * INT32.itemsize // dtype.itemsize
    return x.code.compute(f"bitcast {x} to {type_name(dtype, lanes)}", dtype, lanes)
