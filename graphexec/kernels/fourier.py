"""Discrete Fourier transforms over the innermost one, two or three axes."""

from __future__ import annotations

from functools import partial

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor, zeros
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import DType, describe
from graphexec.kernels.rules import check_min_rank, check_shape, vector


def _complex(rank: int, inverse: bool, x: Tensor) -> Tensor:
    from scipy import fft

    check_min_rank(x, rank, "the input")
    return (fft.ifftn if inverse else fft.fftn)(np.asarray(x), axes=range(-rank, 0)) if x.size else x


def _lengths(rank: int, fft_length: Tensor) -> tuple[list[int], list[int]]:
    """Return the shape of a real signal, and that of the half of its spectrum that is kept."""
    check_shape(fft_length, (rank,), "fft_length")
    if min(lengths := vector(fft_length, "fft_length")) < 0:
        raise InvalidArgumentError(f"fft_length must not be negative, but is {lengths}")
    return lengths, [*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1]


def _cropped(x: Tensor, lengths: list[int]) -> Tensor:
    """An input may be longer than the transform needs, or empty, but is never padded."""
    check_min_rank(x, len(lengths), "the input")
    if any(0 < found < needed for found, needed in zip(x.shape[-len(lengths) :], lengths, strict=True)):
        raise InvalidArgumentError(
            f"the input's last sizes must be at least {lengths}, but it is {describe(x)}"
        )
    return x[..., *map(slice, lengths)]


def _check_precision(x: Tensor, result: DType) -> None:
    if np.finfo(x.dtype).dtype != np.finfo(result).dtype:
        raise InvalidArgumentError(
            f"the input and the result must be equally precise, not {x.dtype} and {result}"
        )


def _from_real(rank: int, x: Tensor, fft_length: Tensor, *, Tcomplex: DType) -> Tensor:
    from scipy import fft

    _check_precision(x, Tcomplex)
    lengths, bins = _lengths(rank, fft_length)
    x = _cropped(np.asarray(x), lengths)
    return fft.rfftn(x, axes=range(-rank, 0)) if x.size else zeros((*x.shape[:-rank], *bins), Tcomplex)


def _to_real(rank: int, x: Tensor, fft_length: Tensor, *, Treal: DType) -> Tensor:
    from scipy import fft

    _check_precision(x, Treal)
    lengths, bins = _lengths(rank, fft_length)
    x = _cropped(np.asarray(x), bins)
    return fft.irfftn(x, lengths, range(-rank, 0)) if x.size else zeros((*x.shape[:-rank], *lengths), Treal)


for _rank, _suffix in enumerate(("", "2D", "3D"), 1):
    kernel(f"FFT{_suffix}")(partial(_complex, _rank, False))
    kernel(f"IFFT{_suffix}")(partial(_complex, _rank, True))
    kernel(f"RFFT{_suffix}")(partial(_from_real, _rank))
    kernel(f"IRFFT{_suffix}")(partial(_to_real, _rank))
