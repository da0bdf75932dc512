"""Counting the values of a dense tensor into bins."""

from __future__ import annotations

import numpy as np

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor, require, zeros
from graphexec.framework.registry import kernel
from graphexec.graph.dtypes import DType, describe
from graphexec.kernels.rules import check_rank, check_same_shape, scalar
from graphexec.kernels.scatter import scatter


@kernel("DenseBincount")
def dense_bincount(x: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool) -> Tensor:
    """Each row of a matrix has bins of its own. Values of `size` or more are left out."""
    check_rank(size, 0, "the size")
    if x.ndim > 2:
        raise InvalidArgumentError(f"the input must have rank 2 or less, but is {describe(x)}")
    if weights.size:
        check_same_shape(x, weights)
    bins = zeros((*x.shape[:-1], count := scalar(size, "the size")), weights.dtype)
    require(x >= 0, lambda: f"the input must not be negative, but holds {x.min()}")
    kept = ... if x.max(initial=0) < count else x < count
    places = x + count * np.arange(len(x))[:, None] if x.ndim == 2 else x
    amounts = weights[kept] if weights.size and not binary_output else weights.dtype.type(1)
    scatter(bins.reshape(-1), places[kept], amounts, None if binary_output else np.add)
    return bins


@kernel("Bincount")
def bincount(x: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return dense_bincount(x.reshape(-1), size, weights.reshape(-1), binary_output=False)


@kernel("HistogramFixedWidth")
def histogram_fixed_width(values: Tensor, value_range: Tensor, nbins: Tensor, *, dtype: DType) -> Tensor:
    """Values outside the range go in the first bin or the last."""
    check_rank(nbins, 0, "nbins")
    if value_range.shape != (2,) or not value_range[0] < value_range[1]:
        raise InvalidArgumentError(f"the range must be a low value and a higher one, not {value_range}")
    if (count := scalar(nbins, "nbins")) <= 0:
        raise InvalidArgumentError(f"nbins must be positive, but is {count}")
    require(values == values, lambda: "the values must not hold a NaN")
    bins, (low, high) = zeros([count], dtype), value_range
    width = float(high) / count - float(low) / count
    places = (np.maximum(values, low).astype(np.float64) - float(low)) / width
    scatter(bins, np.minimum(places, count - 1).astype(np.intp), dtype.type(1), np.add)
    return bins
