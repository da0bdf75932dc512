"""Constants, placeholders, and ops that pass their input on."""

from __future__ import annotations

from typing import Any

from graphexec.errors import InvalidArgumentError
from graphexec.framework.primitives import Tensor
from graphexec.framework.registry import kernel
from graphexec.graph import dtypes, shapes
from graphexec.graph.dtypes import DType
from graphexec.graph.shapes import PartialShape
from graphexec.limits import check_size


@kernel("Const")
def const(*, value: Tensor, dtype: DType) -> Tensor:
    if value.dtype != dtypes.storage(dtype):
        raise InvalidArgumentError(
            f"its dtype is {dtypes.name_of(dtype)}, but it holds {dtypes.describe(value)}"
        )
    check_size(value.shape, value.dtype)
    return value


@kernel("Placeholder", "PlaceholderV2")
def placeholder(*, dtype: DType, shape: PartialShape) -> Tensor:
    raise InvalidArgumentError(f"it needs a feed of {dtypes.name_of(dtype)}{shapes.describe(shape)}")


@kernel("Identity", "IdentityN", "PlaceholderWithDefault", "PreventGradient", "Snapshot", "StopGradient")
def identity(x: Any) -> Any:
    return x


@kernel("NoOp")
def no_op() -> None:
    """It is there to be waited for."""
