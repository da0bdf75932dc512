"""A terse way for tests to write GraphDefs.

    g = Builder()
    x = g.placeholder("x", "float32", [None])
    total = g.Sum(g.Mul(x, 2), 0, name="total", keep_dims=True, after=[g.NoOp()])
    [count] = g.While([0], cond=lambda f, i: f.Less(i, 9), body=lambda f, i: f.AddV2(i, 1))
    gx.Session(g.load()).run_sync([total, count], {x: [1, 2]})

Any op is a method. Inputs go by position, as a list where the op takes a list, and attrs by keyword.
A Python value becomes a Const. Type and count attrs are inferred. A func attr is a Python function of
a builder and the arguments. An op gives a Tensor, a list of them, or its node's name if it has no output.
"""

from functools import partial

import numpy as np

import graphexec as gx
from graphexec.graph import attrs as attr_values
from graphexec.graph import dtypes, proto, tensors
from graphexec.graph.attrs import FunctionRef
from graphexec.graph.op_table import find_op

_PYTHON_DEFAULTS = {"float64": "float32", "int64": "int32"}


class Tensor(str):
    """A tensor's name, which knows its node and dtype."""

    def __new__(cls, name, node, dtype):
        tensor = super().__new__(cls, name)
        tensor.node, tensor.dtype = node, dtype
        return tensor


class Builder:
    def __init__(self, parent=None):
        self.message = proto.GraphDef(versions={"producer": 1000}) if parent is None else parent.message
        self.definition = None if parent is None else self.message.library.function.add()
        self.nodes = self.message.node if parent is None else self.definition.node_def

    def __getattr__(self, op):
        if find_op(op) is None:
            raise AttributeError(op)
        return partial(self.op, op)

    def load(self):
        return gx.load(self.message)

    def saved_model(self, inputs, outputs):
        """Return it as a SavedModel, whose "serving_default" has these two dicts of tensors."""
        named = [{key: {"name": name} for key, name in each.items()} for each in (inputs, outputs)]
        signatures = {"serving_default": {"inputs": named[0], "outputs": named[1]}}
        return proto.SavedModel(meta_graphs=[{"graph_def": self.message, "signature_def": signatures}])

    def placeholder(self, name, dtype="float32", shape=None):
        return self.Placeholder(name=name, dtype=dtype, shape=shape)

    def const(self, value, dtype=None, name=None):
        """Python floats and ints become float32 and int32, unless `dtype` says otherwise."""
        if dtype is None:
            dtype = dtypes.name_of(np.asarray(value).dtype)
            dtype = dtype if hasattr(value, "dtype") else _PYTHON_DEFAULTS.get(dtype, dtype)
        dtype = dtypes.as_dtype(dtype)
        return self.Const(name=name, value=tensors.convert(value, dtype), dtype=dtype)

    def node(self, name, op, *inputs):
        """Add a NodeDef just as it is given, and return it."""
        return self.nodes.add(name=name, op=op, input=inputs)

    def function(self, body, *argument_types, name=None):
        """Add `body(builder, *arguments)` to the library. Returns a FunctionRef and the results' dtypes."""
        inner = Builder(self)
        signature = inner.definition.signature
        signature.name = name or f"function_{len(self.message.library.function)}"
        arguments = [Tensor(f"in{i}", f"in{i}", dtypes.as_dtype(t)) for i, t in enumerate(argument_types)]
        for argument in arguments:
            signature.input_arg.add(name=argument, type=dtypes.to_enum(argument.dtype))
        returned = body(inner, *arguments)
        results = list(map(inner._tensor, returned if isinstance(returned, list | tuple) else [returned]))
        for index, result in enumerate(results):
            signature.output_arg.add(name=f"out{index}", type=dtypes.to_enum(result.dtype))
            inner.definition.ret[f"out{index}"] = result
        return FunctionRef(signature.name), tuple(result.dtype for result in results)

    def op(self, op, /, *inputs, name=None, after=(), **attrs):
        signature = find_op(op)
        types = {attr.name: attr.type for attr in signature.attrs}
        attrs = {key: _as_dtypes(value, types.get(key)) for key, value in attrs.items()}
        groups = self._inputs(signature, inputs, attrs)
        self._define_functions(op, types, attrs, groups[-1] if groups else [])
        controls = ["^" + getattr(other, "node", other) for other in after]
        node = self.node(name or f"{op}_{len(self.nodes)}", op, *(t for g in groups for t in g), *controls)
        for key, value in attrs.items():
            node.attr[key].CopyFrom(attr_values.encode(value, types.get(key)))
        return self._outputs(node.name, signature, signature.defaults | attrs)

    def _tensor(self, value, dtype=None):
        return value if isinstance(value, Tensor) else self.const(value, dtype)

    def _inputs(self, signature, inputs, attrs):
        """Return the tensors for each argument, and put into `attrs` what they imply."""
        pairs = zip(signature.inputs, inputs, strict=True)
        given = [(arg, list(values) if arg.is_list else [values]) for arg, values in pairs]
        for arg, values in given:
            for value in values:
                if hasattr(value, "dtype") and not arg.is_type_list and arg.type not in dtypes.NAMES:
                    attrs.setdefault(arg.type, dtypes.as_dtype(value.dtype))
        groups = []
        for arg, values in given:
            dtype = (
                None if arg.is_type_list else arg.type if arg.type in dtypes.NAMES else attrs.get(arg.type)
            )
            groups.append(group := [self._tensor(value, dtype) for value in values])
            if arg.is_type_list:
                attrs.setdefault(arg.type, tuple(tensor.dtype for tensor in group))
            elif group and arg.type not in dtypes.NAMES:
                attrs.setdefault(arg.type, group[0].dtype)
            if arg.count_attr:
                attrs.setdefault(arg.count_attr, len(group))
        return groups

    def _define_functions(self, op, types, attrs, passed):
        def define(body):
            if isinstance(body, FunctionRef):
                return body
            index = ["int32"] if op == "For" else []
            reference, result_types = self.function(body, *index, *(tensor.dtype for tensor in passed))
            if "Tout" in types:
                attrs.setdefault("Tout", result_types)
            return reference

        for key, value in list(attrs.items()):
            if types.get(key) == "func":
                attrs[key] = define(value)
            elif types.get(key) == "list(func)":
                attrs[key] = tuple(map(define, value))

    def _outputs(self, node, signature, attrs):
        outputs = []
        for arg in signature.outputs:
            for index, dtype in enumerate(arg.dtypes(attrs)):
                port = len(outputs) if self.definition is None else f"{arg.name}:{index}"
                outputs.append(Tensor(f"{node}:{port}", node, dtype))
        if not signature.outputs:
            return node
        return outputs[0] if len(signature.outputs) == 1 and not signature.outputs[0].is_list else outputs


def _as_dtypes(value, attr_type):
    if attr_type == "list(type)":
        return tuple(map(dtypes.as_dtype, value))
    return dtypes.as_dtype(value) if attr_type == "type" else value
