"""The optimiser ops: a rule, applied to whole variables or to some rows, behind refs or behind handles."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphexec.errors import InvalidArgumentError, UnimplementedError
from graphexec.framework.current import Effect, poll
from graphexec.framework.op_kernel import NodeContext
from graphexec.framework.primitives import Tensor, check_indices
from graphexec.framework.registry import kernel
from graphexec.framework.variable import Variable
from graphexec.graph.dtypes import DType, describe, name_of
from graphexec.kernels import update_rules
from graphexec.kernels.rules import check_min_rank, check_rank, check_same_shape
from graphexec.kernels.variables import updating

Rule: TypeAlias = Callable[..., update_rules.Next]
# A rule that has everything but the variables' values and the gradient.
Update: TypeAlias = Callable[[list[Tensor], Tensor], update_rules.Next]

DENSE = ("Apply", "ResourceApply")
EVERY = (*DENSE, "SparseApply", "ResourceSparseApply")
OPTIMIZERS: list[tuple[str, tuple[str, ...], Rule]] = [
    ("GradientDescent", DENSE, update_rules.gradient_descent),
    ("ProximalGradientDescent", EVERY, update_rules.proximal_gradient_descent),
    ("Momentum", EVERY, update_rules.momentum),
    ("KerasMomentum", ("ResourceApply", "ResourceSparseApply"), update_rules.keras_momentum),
    ("Adagrad", EVERY, update_rules.adagrad),
    ("AdagradV2", EVERY, update_rules.adagrad_v2),
    ("ProximalAdagrad", EVERY, update_rules.proximal_adagrad),
    ("AdagradDA", EVERY, update_rules.dual_averaging),
    ("Adadelta", EVERY, update_rules.adadelta),
    ("Ftrl", EVERY, update_rules.ftrl),
    ("FtrlV2", EVERY, update_rules.ftrl_v2),
    ("RMSProp", EVERY, update_rules.rms_prop),
    ("CenteredRMSProp", EVERY, update_rules.centered_rms_prop),
    ("Adam", DENSE, update_rules.adam),
    ("AdamWithAmsgrad", ("ResourceApply",), update_rules.amsgrad),
    ("AdaMax", DENSE, update_rules.ada_max),
    ("AddSign", DENSE, update_rules.add_sign),
    ("PowerSign", DENSE, update_rules.power_sign),
]
RULES = {form + name: rule for name, forms, rule in OPTIMIZERS for form in forms}
OPTIONS = ("use_nesterov", "update_slots", "multiply_linear_by_lr")
BLOCK = 1 << 16  # This many elements of each operand, and a rule's temporaries, stay in the cache.


@kernel(*RULES, effect=Effect.WRITES)
def apply(*inputs: Any, T: DType, ctx: NodeContext) -> Any:
    """Update the variables together, atomically whatever `use_locking` says."""
    if T.kind in "iu":
        raise UnimplementedError(f"an optimiser needs floats, but the variable is {name_of(T)}")
    sources = [inputs[at] for at, arg in enumerate(ctx.op.inputs) if arg.is_ref or arg.type == "resource"]
    tensors = {arg.name: inputs[at] for at, arg in enumerate(ctx.op.inputs) if at >= len(sources)}
    indices = tensors.pop("indices", None)
    gradient = "grad" if "grad" in tensors else "delta"
    rule = partial(RULES[ctx.op.name], **{name: ctx.attrs[name] for name in OPTIONS if name in ctx.attrs})

    def update(values: list[Tensor], grad: Tensor) -> update_rules.Next:
        return rule(*values, *(tensors | {gradient: grad}).values())

    with updating(*sources, dtype=T) as variables:
        check_same_shape(*(variable.read() for variable in variables))
        _check_settings(ctx, {name: value for name, value in tensors.items() if name != gradient})
        if indices is None:
            _update_all(variables, update, tensors[gradient])
        else:
            _update_rows(variables, update, tensors[gradient], indices)
    return sources[0]


def _check_settings(ctx: NodeContext, settings: dict[str, Tensor]) -> None:
    for name, value in settings.items():
        check_rank(value, 0, name)
    if "ProximalAdagrad" not in ctx.op.name and "SparseApplyFtrl" not in ctx.op.name:
        return  # TensorFlow checks the signs for no other op.
    for name, value in settings.items():
        if name == "lr" and not ctx.attrs.get("multiply_linear_by_lr"):
            holds, wanted = value > 0, "positive"
        else:
            holds, wanted = (value <= 0, "0 or less") if name == "lr_power" else (value >= 0, "0 or more")
        if not holds:
            raise InvalidArgumentError(f"{name} must be {wanted}, but is {value}")


def _update_all(variables: list[Variable], update: Update, grad: Tensor) -> None:
    check_same_shape(variables[0].read(), grad)
    with ExitStack() as edits:
        arrays = {variable: edits.enter_context(variable.editing()) for variable in set(variables)}
        values, grad = [arrays[variable].reshape(-1) for variable in variables], grad.reshape(-1)
        for start in range(0, grad.size, BLOCK):
            blocks = [value[start : start + BLOCK] for value in values]
            for block, result in zip(blocks, update(blocks, grad[start : start + BLOCK]), strict=True):
                block[:] = result


def _update_rows(variables: list[Variable], update: Update, grad: Tensor, indices: Tensor) -> None:
    _check_rows(variables[0].read(), grad, indices)
    for turn in _turns(indices):
        poll()
        rows = indices[turn]
        results = update([variable.read()[rows] for variable in variables], grad[turn])
        for variable, result in zip(variables, results, strict=True):
            with variable.editing() as array:
                array[rows] = result
            del array  # Or the next edit would take it for a reader's, and copy.


def _check_rows(value: Tensor, grad: Tensor, indices: Tensor) -> None:
    check_min_rank(value, 1, "var")
    check_rank(indices, 1, "indices")
    if grad.shape != (shape := indices.shape + value.shape[1:]):
        raise InvalidArgumentError(f"grad must have shape {list(shape)}, but is {describe(grad)}")
    check_indices(indices, len(value))


def _turns(indices: Tensor) -> Iterator[Tensor]:
    """Yield where each index first occurs, then where each occurs a second time, and so on.

    A row that is named twice is updated twice, and the second update starts from the first.
    """
    order = np.argsort(indices, kind="stable")
    ascending = indices[order]
    turn = np.flatnonzero(np.diff(ascending, prepend=-1))
    while len(turn):
        yield order[turn]
        turn = turn[turn + 1 < len(order)] + 1
        turn = turn[ascending[turn] == ascending[turn - 1]]
