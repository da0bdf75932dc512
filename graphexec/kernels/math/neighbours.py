"""The search for the centres nearest to each point, by which k-means models predict."""

from __future__ import annotations

import numpy as np

from graphexec.arrays.indexing import largest
from graphexec.arrays.primitives import Tensor
from graphexec.errors import InvalidArgumentError
from graphexec.framework.registry import kernel
from graphexec.kernels.math.matmul import mat_mul
from graphexec.kernels.rules import check_rank, nan_as, scalar
from graphexec.system.forks import delays_forks


@kernel("NearestNeighbors")
@delays_forks
def nearest_neighbors(points: Tensor, centers: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices of the nearest `k` centres, and their squared distances."""
    check_rank(k, 0, "k")
    if (count := scalar(k, "k")) < 0:
        raise InvalidArgumentError(f"k must not be negative, but is {count}")
    products = mat_mul(points, centers, transpose_a=False, transpose_b=True)
    distances = np.vecdot(centers, centers) - 2 * products + np.vecdot(points, points)[:, None]
    nearest = largest(nan_as(-np.inf, -distances), min(count, len(centers)))
    return nearest.astype(np.int64), np.take_along_axis(distances, nearest, 1)
