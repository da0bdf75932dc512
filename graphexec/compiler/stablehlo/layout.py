"""Rules for constants, and for the ops that move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphexec.compiler.stablehlo.scope import (
    FEW_ELEMENTS,
    INDEX,
    Broadcast,
    Constant,
    Tensor,
    as_tensor,
    shaped,
)
from graphexec.compiler.stablehlo.translator import Site, rule
from graphexec.formats.stablehlo.ir import Sizes
from graphexec.graph.shapes import Axes
from graphexec.kernels.rules import distinct_axes


@rule("constant")
def _constant(site: Site) -> Tensor:
    value, [kind] = site.operation.attrs["value"], site.types
    if value.shape != kind.shape:
        raise ValueError("its value has another shape")
    x: Tensor = Constant(value)
    if value.size > 1 and not any(value.strides):  # One element stands for all.
        is_a_shape = value.size <= FEW_ELEMENTS and value.dtype.kind == "i"
        first = Constant(np.asarray(value.flat[0]))
        x = Constant(value.copy()) if is_a_shape else Broadcast(first, kind.shape, as_tensor(kind.shape))
    x = x if x.dtype == site.dtype else site.elementwise("Cast", x, DstT=site.dtype)
    return site.dequantized(x, kind) if kind.element.quantization else x


def _known(shape: Sizes) -> list[int]:
    return [size for size in shape if size is not None]


def reshaped(site: Site, x: Tensor, shape: Sizes) -> Tensor:
    """Reshape to a shape that is known."""
    if x.shape == shape:
        return x
    if isinstance(x, Constant):
        return Constant(x.array.reshape(_known(shape)))
    return shaped(site.emit("Reshape", x, shape), shape)


@rule("reshape")
def _reshape(site: Site, x: Tensor) -> Tensor:
    return reshaped(site, x, site.shape)


@rule("dynamic_reshape")
def _dynamic_reshape(site: Site, x: Tensor, shape: Tensor) -> Tensor:
    return site.emit("Reshape", x, site.sizes(shape))


@rule("transpose")
def _transpose(site: Site, x: Tensor, *, permutation: Axes) -> Tensor:
    return shaped(site.emit("Transpose", x, permutation), [x.shape[axis] for axis in permutation])


@rule("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast(site: Site, x: Tensor, sizes: Tensor | None = None, *, broadcast_dimensions: Axes) -> Tensor:
    """Only line the axes up with the result's. Most readers are elementwise, and need no more."""
    shape, axes = site.shape, distinct_axes(broadcast_dimensions, len(site.shape))
    if isinstance(x, Broadcast):
        axes, x = axes[len(axes) - len(x.compact.shape) :], x.compact
    if axes != sorted(axes):
        x = _transpose(site, x, permutation=[axes.index(axis) for axis in sorted(axes)])
    own = dict(zip(sorted(axes), x.shape, strict=True))
    if any(size not in (1, None) and shape[axis] not in (size, None) for axis, size in own.items()):
        raise ValueError("the sizes do not broadcast")
    if None not in (*shape, *x.shape) and math.prod(_known(x.shape)) == math.prod(_known(shape)):
        return reshaped(site, x, shape)
    first = min(axes, default=len(shape))
    aligned = tuple([own.get(axis, 1) for axis in range(first, len(shape))])
    if None not in aligned:
        x = reshaped(site, x, aligned)
    else:
        for axis in sorted(set(range(first, len(shape))) - own.keys()):
            x = site.emit("ExpandDims", x, axis - first)
    vector = site.sizes(sizes) if sizes and None in shape else as_tensor(shape)
    return Broadcast(shaped(x, aligned), shape, vector)


@rule("broadcast")
def _broadcast_leading(site: Site, x: Tensor, *, broadcast_sizes: Axes) -> Tensor:
    return broadcast(site, x, broadcast_dimensions=range(len(broadcast_sizes), len(site.shape)))


def _element(site: Site, vector: Tensor, at: int) -> Tensor:
    return site.emit("StridedSlice", vector, [at], [at + 1], [1], shrink_axis_mask=1)


@rule("iota", "dynamic_iota")
def _iota(site: Site, sizes: Tensor | None = None, *, iota_dimension: int) -> Tensor:
    length = site.shape[iota_dimension]
    end = _element(site, site.sizes(sizes), iota_dimension) if sizes and length is None else length
    counts = site.cast(shaped(site.emit("Range", 0, end, 1), [length]), site.dtype)
    return (
        counts
        if len(site.shape) == 1
        else broadcast(site, counts, sizes, broadcast_dimensions=[iota_dimension])
    )


@rule("get_dimension_size")
def _get_dimension_size(site: Site, x: Tensor, *, dimension: int) -> Tensor:
    if (size := x.shape[dimension]) is not None:
        return Constant(np.array(size, site.dtype))
    sizes = (
        site.cast(x.sizes, site.dtype)
        if isinstance(x, Broadcast)
        else site.emit("Shape", x, out_type=site.dtype)
    )
    return _element(site, sizes, dimension)


@rule("set_dimension_size")
def _set_dimension_size(site: Site, x: Tensor, size: Tensor, *, dimension: int) -> Tensor:
    sizes = [site.sizes(size) if axis == dimension else -1 for axis in range(len(x.shape))]
    return site.emit("Slice", x, [0] * len(sizes), site.emit("Pack", sizes))


@rule("concatenate")
def _concatenate(site: Site, *parts: Tensor, dimension: int) -> Tensor:
    return parts[0] if len(parts) == 1 else site.emit("ConcatV2", parts, dimension)


@rule("reverse")
def _reverse(site: Site, x: Tensor, *, dimensions: Axes) -> Tensor:
    return site.emit("ReverseV2", x, dimensions)


@rule("slice")
def _slice(site: Site, x: Tensor, *, start_indices: Axes, limit_indices: Axes, strides: Axes) -> Tensor:
    return site.emit("StridedSlice", x, start_indices, limit_indices, strides) if strides else x


@rule("real_dynamic_slice")
def _real_dynamic_slice(site: Site, x: Tensor, starts: Tensor, limits: Tensor, strides: Tensor) -> Tensor:
    """JAX writes a slice at a computed place with the limits `starts + sizes`. Its shape needs no data."""
    _, start, limit, _ = site.operation.operands
    is_dense = isinstance(strides, Constant) and bool((strides.array == 1).all())
    if is_dense and limit.producer and limit.producer.name == "add" and limit.producer.operands[0] is start:
        [sizes] = site.values[limit.producer.operands[1]]
        return site.emit("XlaDynamicSlice", x, site.sizes(starts), site.sizes(sizes))
    return site.emit("StridedSlice", x, *map(site.sizes, (starts, limits, strides)))


def _corner(site: Site, starts: Sequence[Tensor]) -> Tensor:
    if starts[0].dtype == np.uint64:
        highest = Constant(np.array(np.iinfo(INDEX).max, np.uint64))
        starts = [site.elementwise("Minimum", start, highest) for start in starts]
    return site.sizes(shaped(site.emit("Pack", starts), [len(starts)]))


@rule("dynamic_slice")
def _dynamic_slice(site: Site, x: Tensor, *starts: Tensor, slice_sizes: Axes) -> Tensor:
    return site.emit("XlaDynamicSlice", x, _corner(site, starts), slice_sizes) if starts else x


@rule("dynamic_update_slice")
def _dynamic_update_slice(site: Site, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    return site.emit("XlaDynamicUpdateSlice", x, update, _corner(site, starts)) if starts else update


@rule("pad")
def _pad(
    site: Site,
    x: Tensor,
    value: Tensor,
    *,
    edge_padding_low: Axes,
    edge_padding_high: Axes,
    interior_padding: Axes,
) -> Tensor:
    return site.emit("XlaPad", x, value, edge_padding_low, edge_padding_high, interior_padding)


@rule("dynamic_pad")
def _dynamic_pad(site: Site, x: Tensor, value: Tensor, *amounts: Tensor) -> Tensor:
    return site.emit("XlaPad", x, value, *map(site.sizes, amounts))


@rule("gather", "dynamic_gather")
def _gather(
    site: Site,
    x: Tensor,
    indices: Tensor,
    sizes: Tensor | None = None,
    *,
    offset_dims: Axes,
    collapsed_slice_dims: Axes,
    start_index_map: Axes,
    index_vector_dim: int,
    operand_batching_dims: Axes = (),
    start_indices_batching_dims: Axes = (),
    slice_sizes: Axes = (),
) -> Tensor:
    return site.emit(
        "HloGather",
        x,
        indices,
        site.sizes(sizes) if sizes else slice_sizes,
        offset_dims=offset_dims,
        collapsed_slice_dims=collapsed_slice_dims,
        start_index_map=start_index_map,
        index_vector_dim=index_vector_dim,
        operand_batching_dims=operand_batching_dims,
        start_indices_batching_dims=start_indices_batching_dims,
    )


@rule("torch_index_select")
def _torch_index_select(site: Site, x: Tensor, indices: Tensor, *, dim: int, batch_dims: int) -> Tensor:
    return site.emit("GatherV2", x, site.sizes(indices), dim, batch_dims=batch_dims)


@rule("rng")
def _rng(site: Site, a: Tensor, b: Tensor, shape: Tensor, *, rng_distribution: str) -> Tensor:
    """Uniform from `a` up to `b`, or normal with the mean `a` and the deviation `b`. It has no seed."""
    if site.dtype.kind in "biu":
        bounds = site.sizes(a), site.sizes(b)
        return site.cast(site.emit("RandomUniformInt", site.sizes(shape), *bounds), site.dtype)
    is_uniform = rng_distribution == "UNIFORM"
    draws = site.emit(
        "RandomUniform" if is_uniform else "RandomStandardNormal", site.sizes(shape), dtype=site.dtype
    )
    return site.emit("AddV2", site.emit("Mul", draws, site.emit("Sub", b, a) if is_uniform else b), a)


@rule("rng_bit_generator")
def rng_bit_generator(
    site: Site, state: Tensor, sizes: Tensor | None = None, *, rng_algorithm: str
) -> list[Tensor]:
    kind = site.types[1]
    shape = site.sizes(sizes) if sizes else kind.shape
    return site.emit_many(
        "HloRngBitGenerator", state, shape, algorithm=rng_algorithm, dtype=kind.element.dtype
    )
