"""Rules for the ops that are given a function of scalars: reductions, scatters, sorts and maps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphexec.arrays.primitives import extreme
from graphexec.compiler.stablehlo.elementwise import same_op, takes
from graphexec.compiler.stablehlo.scope import INDEX, Constant, Tensor, as_tensor, shaped
from graphexec.compiler.stablehlo.translator import Site, attributes, carrier, is_carried, rule, tensor_types
from graphexec.formats.stablehlo.ir import Region
from graphexec.graph.shapes import Axes
from graphexec.kernels.math.reductions import REDUCTIONS

# TensorFlow's reduction by each of its elementwise ops.
_REDUCTIONS = {
    "AddV2": "Sum",
    "LogicalAnd": "All",
    "LogicalOr": "Any",
    "Maximum": "Max",
    "Minimum": "Min",
    "Mul": "Prod",
}
_WINDOW = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
_SCATTER = (
    *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims", "index_vector_dim"),
    *("input_batching_dims", "scatter_indices_batching_dims"),
)


def _promoted(site: Site, operands: Sequence[Tensor], body: Region) -> tuple[list[Tensor], list[Tensor]]:
    """Convert to the types of the body's arguments, which may be wider. Return the two halves."""
    kinds = tensor_types(body.arguments)
    promoted = [site.cast(x, carrier(kind.element)) for x, kind in zip(operands, kinds, strict=True)]
    return promoted[: len(promoted) // 2], promoted[len(promoted) // 2 :]


def _sole_op(site: Site, body: Region) -> str | None:
    """Return TensorFlow's op for a body that is one elementwise op of its two arguments."""
    operation = body.operations[0]
    is_sole = (
        len(body.arguments) == 2
        and body.results == operation.results
        and not is_carried(site.types[0].element)
    )
    return (
        same_op(operation.name, site.dtype)
        if is_sole and {*operation.operands} == {*body.arguments}
        else None
    )


@rule("reduce")
def _reduce(site: Site, *operands: Tensor, dimensions: Axes) -> Tensor | list[Tensor]:
    [body] = site.operation.regions
    inputs, initial = _promoted(site, operands, body)
    op = _sole_op(site, body) or ""
    if op not in _REDUCTIONS or not (site.dtype.kind == "b" or takes(_REDUCTIONS[op], site.dtype)):
        reducer = site.computation(body, "reducer")
        return site.emit_many(
            "XlaVariadicReduceV2", inputs, initial, dimensions_to_reduce=dimensions, reducer=reducer
        )
    total = shaped(site.emit(_REDUCTIONS[op], *inputs, dimensions), site.shape)
    identity = REDUCTIONS[_REDUCTIONS[op]].identity
    if identity is None:
        identity = extreme(site.dtype, high=op == "Minimum")
    is_neutral = isinstance(initial[0], Constant) and initial[0].array.item() == identity
    return total if is_neutral else site.elementwise(op, total, *initial)


def reduce_window(
    site: Site, body: Region, operands: Sequence[Tensor], window: Sequence[Tensor]
) -> list[Tensor]:
    inputs, initial = _promoted(site, operands, body)
    computation = site.computation(body, "reducer")
    return site.emit_many(
        "HloReduceWindow", inputs, initial, *map(site.sizes, window), computation=computation
    )


@rule("reduce_window")
def _reduce_window(site: Site, *operands: Tensor, padding: Sequence[Axes]) -> list[Tensor]:
    attrs = attributes(site.operation.attrs)
    window = [*(attrs[name] for name in _WINDOW), np.array(padding, INDEX).reshape(-1, 2)]
    return reduce_window(site, site.operation.regions[0], operands, list(map(as_tensor, window)))


@rule("select_and_scatter")
def _select_and_scatter(
    site: Site,
    x: Tensor,
    source: Tensor,
    initial: Tensor,
    *,
    window_dimensions: Axes,
    window_strides: Axes,
    padding: Sequence[Axes],
) -> Tensor:
    select, scatter = map(site.computation, site.operation.regions, ["select", "scatter"])
    window = window_dimensions, window_strides, np.array(padding, INDEX).reshape(-1, 2)
    [source], [initial] = _promoted(site, [source, initial], site.operation.regions[1])
    return site.emit("HloSelectAndScatter", x, *window, source, initial, select=select, scatter=scatter)


@rule("scatter")
def _scatter(site: Site, *operands: Tensor) -> list[Tensor]:
    [body], middle, attrs = site.operation.regions, len(operands) // 2, attributes(site.operation.attrs)
    inputs, updates = _promoted(site, operands[:middle] + operands[middle + 1 :], body)
    numbers = {name: attrs[name] for name in _SCATTER if name in attrs}
    update = site.computation(body, "update")
    return site.emit_many(
        "HloScatter", inputs, operands[middle], updates, update_computation=update, **numbers
    )


@rule("sort")
def _sort(site: Site, *inputs: Tensor, dimension: int) -> list[Tensor]:
    comparator = site.computation(site.operation.regions[0], "comparator")
    return site.emit_many(
        "XlaVariadicSort", inputs, np.int32(dimension), comparator=comparator, is_stable=True
    )


@rule("map")
def _map(site: Site, *inputs: Tensor) -> Tensor:
    computation = site.computation(site.operation.regions[0], "computation")
    return site.emit("HloMap", inputs, computation=computation, Tout=site.dtype)
