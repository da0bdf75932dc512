"""`gx.ops.<Name>`: any op, with its type attrs and the lengths of its lists read off its inputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphexec.compose.mistakes import mistake
from graphexec.compose.recording import current
from graphexec.compose.static.build import as_tensor, at_the_users_line, constant_array, located
from graphexec.compose.static.builder import Effects, current_builder
from graphexec.compose.static.values import (
    Number,
    PyObject,
    Symbolic,
    Tensor,
    describe_dtype,
    dtype_of,
    is_tensor,
)
from graphexec.errors import did_you_mean
from graphexec.framework.current import Effect
from graphexec.framework.registry import kernels_for
from graphexec.graph import dtypes
from graphexec.graph.attrs import element_type
from graphexec.graph.op_table import find_op, op_names
from graphexec.graph.opdef import ArgDef, OpDef, flat_dtypes, spans


class Ops:
    """`gx.ops.MatMul(a, b, transpose_a=True)` adds an op. Inputs go by position or name, attrs by name.

    It returns the one output, or a tuple of several; a list where the op gives a list.
    """

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if (op := find_op(name)) is None:
            raise AttributeError(f"there is no op {name!r}.{did_you_mean(name, op_names())}")
        return partial(_call, op)

    def __dir__(self) -> list[str]:
        return sorted(op_names())


ops = Ops()


def _call(op: OpDef, /, *args: Any, **kwargs: Any) -> Any:
    kernels = kernels_for(op.name)
    is_pure = not op.stateful and all(
        each.trusted and not inspect.iscoroutinefunction(each.implementation) for each in kernels
    )
    return current().tensor_op(op.name, partial(_add, op), args, kwargs, is_pure)


def _add(op: OpDef, /, *args: Any, **kwargs: Any) -> Any:
    groups = _input_groups(op, args, kwargs)
    with at_the_users_line(op.name):
        attrs = {name: _attr(op, name, value) for name, value in kwargs.items()}
        _infer_types(op, groups, attrs)
        inputs = [value for arg in op.inputs for value in _converted(op, arg, groups[arg.name], attrs)]
        complete = op.checked_attrs(attrs)
    builder, types = current_builder(), flat_dtypes(op.outputs, complete)
    outputs = builder.add(located(op.name), op.name, inputs, attrs, types, _effects(op, inputs))
    ports = spans(op.outputs, complete)
    grouped = [
        [outputs[at] for at in ports[arg.name]] if arg.is_list else outputs[ports[arg.name][0]]
        for arg in op.outputs
    ]
    return grouped[0] if len(grouped) == 1 else tuple(grouped) or builder.last_node()


def _input_groups(op: OpDef, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, list[Any]]:
    """Return the values of each input, taking those given by name out of `kwargs`."""
    given = [*args, *(kwargs.pop(arg.name) for arg in op.inputs[len(args) :] if arg.name in kwargs)]
    if len(given) != len(op.inputs):
        names = ", ".join(arg.name for arg in op.inputs)
        raise mistake(f"{op.name} takes the inputs ({names}), but got {len(given)}.", "Attrs go by keyword.")
    return {
        arg.name: list(value) if arg.is_list else [value] for arg, value in zip(op.inputs, given, strict=True)
    }


def _attr(op: OpDef, name: str, value: Any) -> Any:
    types = {attr.name: attr.type for attr in op.attrs}
    if name not in types:
        raise mistake(f"{op.name} has no attr {name!r}.{did_you_mean(name, types)}")
    kind = element_type(types[name])
    is_list = kind != types[name]
    if (is_list or (kind == "shape" and value is not None)) and not isinstance(value, Iterable):
        raise mistake(f"The attr {name!r} of {op.name} takes a list, not {value!r}.")
    return tuple(_attr_value(kind, x) for x in value) if is_list else _attr_value(kind, value)


def _attr_value(kind: str, value: Any) -> Any:
    match kind:
        case "type":
            return dtypes.as_dtype(value)
        case "tensor":
            return constant_array(value)
        case "shape" if value is not None:
            return tuple(None if size in (None, -1) else int(size) for size in value)
        case "func":
            raise mistake("gx.ops takes no functions.", "Use gx.cond, gx.case, gx.while_loop or gx.for_loop.")
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value.item() if is_tensor(value) and not isinstance(value, Symbolic) else value


def _infer_types(op: OpDef, groups: Mapping[str, list[Any]], attrs: dict[str, Any]) -> None:
    """A traced tensor has the first say in a type attr, then a NumPy value, then a Python float."""
    declared = {attr.name for attr in op.attrs}
    typed = [(arg.type, value) for arg in op.inputs if not arg.is_type_list for value in groups[arg.name]]
    for name, value in sorted(typed, key=lambda pair: not isinstance(pair[1], Tensor)):
        if name in declared and is_tensor(value) and type(value) is not Number:
            attrs.setdefault(name, dtype_of(value))
    for name, value in typed:
        if name in declared and (isinstance(value, float) or dtype_of(value).kind == "f"):
            dtype = attrs.setdefault(name, np.dtype(np.float32))
            if dtype.kind in "iu" and not isinstance(value, Symbolic):  # `pixels * 2.0` would wrap.
                raise mistake(
                    f"{op.name} got a float beside {describe_dtype(dtype)}, but tensors are never promoted.",
                    "Cast the tensor with .astype('float32'), or write an integer.",
                )


def _converted(op: OpDef, arg: ArgDef, values: list[Any], attrs: dict[str, Any]) -> list[Any]:
    if arg.is_type_list:
        converted = [value if isinstance(value, PyObject) else as_tensor(value) for value in values]
        attrs[arg.type] = tuple(map(dtype_of, converted))
        return converted
    if arg.count_attr:
        attrs[arg.count_attr] = len(values)
    if arg.type not in (attr.name for attr in op.attrs):
        return [as_tensor(value, dtypes.from_name(arg.type)) for value in values]
    converted = []
    for value in values:
        converted.append(as_tensor(value, attrs.get(arg.type)))
        attrs[arg.type] = dtype_of(converted[-1])
    return converted


def _effects(op: OpDef, inputs: Sequence[Symbolic]) -> Effects:
    writes = op.stateful and any(each.effect is not Effect.READS for each in kernels_for(op.name))
    handles = (value for value in inputs if value._dtype == dtypes.RESOURCE)
    return Effects(writes, {(handle._builder, handle._output): writes for handle in handles})
