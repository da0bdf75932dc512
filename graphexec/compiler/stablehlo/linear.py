"""Rules for products, convolutions, Fourier transforms, triangular systems and batch normalisation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphexec.compiler.stablehlo.scope import INDEX, Tensor
from graphexec.compiler.stablehlo.translator import Site, attributes, rule
from graphexec.graph.dtypes import DType
from graphexec.graph.shapes import Axes
from graphexec.kernels.xla.products import accumulator, convolution_axes, dot_equation


def _promoted(site: Site, operands: Sequence[Tensor]) -> list[Tensor]:
    dtype = accumulator([x.dtype for x in operands], site.dtype)
    return [site.cast(x, dtype) for x in operands]


@rule("einsum", "unary_einsum")
def _einsum(site: Site, *operands: Tensor, einsum_config: str) -> Tensor:
    return site.cast(site.emit("Einsum", _promoted(site, operands), equation=einsum_config), site.dtype)


@rule("dot_general")
def _dot_general(
    site: Site,
    lhs: Tensor,
    rhs: Tensor,
    *,
    lhs_batching_dimensions: Axes,
    rhs_batching_dimensions: Axes,
    lhs_contracting_dimensions: Axes,
    rhs_contracting_dimensions: Axes,
) -> Tensor:
    batch = lhs_batching_dimensions, rhs_batching_dimensions
    contracted = lhs_contracting_dimensions, rhs_contracting_dimensions
    return _einsum(
        site, lhs, rhs, einsum_config=dot_equation([len(lhs.shape), len(rhs.shape)], batch, contracted)
    )


@rule("dot")
def _dot(site: Site, lhs: Tensor, rhs: Tensor) -> Tensor:
    equation = dot_equation([len(lhs.shape), len(rhs.shape)], [[], []], [[-1], [0]])
    return _einsum(site, lhs, rhs, einsum_config=equation)


@rule("convolution", "dynamic_conv")
def _convolution(site: Site, lhs: Tensor, rhs: Tensor, padding: Tensor | None = None) -> Tensor:
    attrs = attributes(site.operation.attrs)
    x, weights = _promoted(site, [lhs, rhs])
    if any(attrs["window_reversal"]):
        axes = zip(attrs["kernel_spatial_dimensions"], attrs["window_reversal"], strict=True)
        weights = site.emit("ReverseV2", weights, [axis for axis, is_reversed in axes if is_reversed])
    amounts = site.sizes(padding) if padding else np.array(attrs["padding"], INDEX).reshape(-1, 2)
    ones = (1,) * len(attrs["kernel_spatial_dimensions"])
    steps = {name: attrs[name] or ones for name in ("window_strides", "lhs_dilation", "rhs_dilation")}
    groups = {name: attrs[name] for name in ("feature_group_count", "batch_group_count")}
    y = site.emit("HloConvolution", x, weights, amounts, **convolution_axes(attrs), **steps, **groups)
    return site.cast(y, site.dtype)


@rule("fft")
def fft(site: Site, x: Tensor, *, fft_type: str, fft_length: Axes) -> Tensor:
    op = fft_type + {1: "", 2: "2D", 3: "3D"}[len(fft_length)]
    if "R" not in fft_type:
        return site.emit(op, x)
    types = {"Tcomplex" if fft_type == "RFFT" else "Treal": site.dtype}
    return site.emit(op, x, np.array(fft_length, np.int32), **types)


def _adjoint(site: Site, x: Tensor) -> Tensor:
    rank = len(site.shape)
    return site.emit("ConjugateTranspose", x, [*range(rank - 2), rank - 1, rank - 2])


@rule("cholesky")
def _cholesky(site: Site, a: Tensor, *, lower: bool) -> Tensor:
    a = site.cast(a, _for_lapack(a.dtype))
    factor = site.emit("Cholesky", a) if lower else _adjoint(site, site.emit("Cholesky", _adjoint(site, a)))
    return site.cast(factor, site.dtype)


def _for_lapack(dtype: DType) -> DType:
    return np.dtype(np.float32) if dtype.itemsize == 2 else dtype


@rule("triangular_solve")
def triangular_solve(
    site: Site, a: Tensor, b: Tensor, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Tensor:
    options = (
        f"side={'L' if left_side else 'R'}",
        f"uplo={'L' if lower else 'U'}",
        f"diag={'U' if unit_diagonal else 'N'}",
        "trans_x=" + {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}[transpose_a],
    )
    dtype = _for_lapack(a.dtype)
    inputs = [site.cast(a, dtype), site.cast(b, dtype)]
    return site.cast(
        site.emit("HloLapack", inputs, routine="trsm", options=options, Tout=(dtype,)), site.dtype
    )


class _Features:
    """Arithmetic between a tensor and vectors that have an element for each of its features."""

    def __init__(self, site: Site, x: Tensor, axis: int, epsilon: float) -> None:
        self.emit, self.epsilon = site.emit, np.array(epsilon).astype(x.dtype)
        self.others = [each for each in range(len(x.shape)) if each != axis]
        self.shape = [-1, *[1] * len(x.shape[axis + 1 :])]

    def apply(self, op: str, x: Tensor, vector: Tensor) -> Tensor:
        return self.emit(op, x, self.emit("Reshape", vector, self.shape))

    def reduce(self, op: str, x: Tensor) -> Tensor:
        return self.emit(op, x, self.others)

    def over_deviation(self, x: Tensor, variance: Tensor) -> Tensor:
        return self.apply("RealDiv", x, self.emit("Sqrt", self.emit("AddV2", variance, self.epsilon)))


@rule("batch_norm_inference")
def _batch_norm_inference(
    site: Site,
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    feature_index: int,
) -> Tensor:
    features = _Features(site, x, feature_index, epsilon)
    normal = features.over_deviation(features.apply("Sub", x, mean), variance)
    return features.apply("AddV2", features.apply("Mul", normal, scale), offset)


@rule("batch_norm_training")
def _batch_norm_training(
    site: Site, x: Tensor, scale: Tensor, offset: Tensor, *, epsilon: float, feature_index: int
) -> list[Tensor]:
    features = _Features(site, x, feature_index, epsilon)
    mean = features.reduce("Mean", x)
    variance = features.reduce("Mean", site.emit("Square", features.apply("Sub", x, mean)))
    y = _batch_norm_inference(
        site, x, scale, offset, mean, variance, epsilon=epsilon, feature_index=feature_index
    )
    return [y, mean, variance]


@rule("batch_norm_grad")
def _batch_norm_grad(
    site: Site,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    dy: Tensor,
    *,
    epsilon: float,
    feature_index: int,
) -> list[Tensor]:
    features = _Features(site, x, feature_index, epsilon)
    normal = features.over_deviation(features.apply("Sub", x, mean), variance)
    along_normal = site.emit("Mul", dy, normal)
    centred = features.apply("Sub", dy, features.reduce("Mean", dy))
    residual = site.emit("Sub", centred, features.apply("Mul", normal, features.reduce("Mean", along_normal)))
    dx = features.apply("Mul", features.over_deviation(residual, variance), scale)
    return [dx, features.reduce("Sum", along_normal), features.reduce("Sum", dy)]
