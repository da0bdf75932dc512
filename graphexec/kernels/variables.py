"""Making, reading and assigning variables, of both kinds.

A resource variable reaches a kernel as a handle, and a ref variable as the Variable itself. A kernel that
changes variables takes either, and is atomic, if it is written like this:

    with updating(var, accum) as (variable, total):
        total.assign(total.read() + gradient, copy=False)
        with variable.editing() as rows:  # for a sparse update, which then copies nothing
            rows[indices] -= steps
    return var  # the Ref(T) output, if the op has one
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from graphexec.errors import InvalidArgumentError, NotFoundError
from graphexec.framework import handles
from graphexec.framework.current import Effect
from graphexec.framework.handles import ResourceHandle
from graphexec.framework.op_kernel import NodeContext
from graphexec.framework.primitives import Tensor
from graphexec.framework.registry import kernel
from graphexec.framework.variable import RefVariable, uninitialized
from graphexec.framework.variable import Variable as Variable
from graphexec.graph import dtypes
from graphexec.graph.dtypes import DType, describe


def variable_of(source: Any, dtype: DType | None = None) -> Variable:
    """Return the variable behind a handle or a ref, having seen that it holds `dtype`, if that is given."""
    variable = source if isinstance(source, Variable) else handles.lookup(Variable, source)
    if dtype is not None and variable.dtype != dtype:
        found, wanted = dtypes.name_of(variable.dtype), dtypes.name_of(dtype)
        raise InvalidArgumentError(f"the variable {variable.name!r} holds {found}, not {wanted}")
    return variable


@contextmanager
def updating(*sources: Any, dtype: DType | None = None) -> Iterator[list[Variable]]:
    """Give the variables behind some handles or refs, which nobody else can change until the block ends."""
    variables = [variable_of(source, dtype) for source in sources]
    with ExitStack() as locks:
        for variable in sorted(variables, key=id):  # One order for all, so no two wait for each other.
            locks.enter_context(variable.lock)
        yield variables


@kernel("VarHandleOp", effect=handles.handle_effect)
def var_handle(*, container: str, shared_name: str, dtype: DType, shape: Any) -> ResourceHandle:
    if shared_name == handles.ANONYMOUS_NAME:
        return ResourceHandle.owning(Variable("anonymous", dtype))
    return ResourceHandle(Variable, shared_name, container or "localhost", ((dtype, shape),))


@kernel("Variable", "VariableV2", effect=Effect.READS, traceable=True)
def ref_variable(*, dtype: DType, ctx: NodeContext) -> Variable:
    handle = handles.handle_for(ctx, RefVariable, by_node_name=True)
    variable = handles.lookup_or_create(RefVariable, handle, lambda: RefVariable(handle.name, dtype))
    return variable_of(variable, dtype)


@kernel("ReadVariableOp", effect=Effect.READS, traceable=True)
def read_variable(handle: ResourceHandle, *, dtype: DType) -> Tensor:
    try:
        return variable_of(handle, dtype).read()
    except NotFoundError:
        raise uninitialized(handle.name) from None


@kernel("VarIsInitializedOp", "IsVariableInitialized", effect=Effect.READS)
def is_initialized(source: Any) -> Tensor:
    try:
        return np.bool_(variable_of(source).is_initialized)
    except NotFoundError:
        return np.False_


@kernel("AssignVariableOp", effect=Effect.WRITES)
def assign_variable(handle: ResourceHandle, value: Tensor, *, dtype: DType, validate_shape: bool) -> None:
    variable = handles.lookup_or_create(Variable, handle, lambda: Variable(handle.name, dtype))
    assign(variable_of(variable, dtype), value, validate_shape=validate_shape)


@kernel("Assign", effect=Effect.WRITES)
def assign(variable: Variable, value: Tensor, *, validate_shape: bool) -> Variable:
    with variable.lock:
        if validate_shape and variable.is_initialized and not dtypes.is_opaque(variable.dtype):
            _check_shape(variable, value)
        variable.assign(value)
    return variable


@kernel("AssignAdd", "AssignAddVariableOp", effect=Effect.WRITES)
def assign_add(source: Any, value: Tensor, *, dtype: DType | None = None) -> Variable:
    return _accumulate(np.add, variable_of(source, dtype), value)


@kernel("AssignSub", "AssignSubVariableOp", effect=Effect.WRITES)
def assign_sub(source: Any, value: Tensor, *, dtype: DType | None = None) -> Variable:
    return _accumulate(np.subtract, variable_of(source, dtype), value)


def _accumulate(ufunc: np.ufunc, variable: Variable, value: Tensor) -> Variable:
    with variable.lock:
        _check_shape(variable, value)
        variable.assign(ufunc(variable.read(), value), copy=False)
    return variable


def _check_shape(variable: Variable, value: Tensor) -> None:
    if variable.read().shape != value.shape:
        raise InvalidArgumentError(
            f"the variable {variable.name!r} is {variable}, but the value is {describe(value)}"
        )
