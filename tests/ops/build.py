"""From a declared case to a graph, its feeds and its steps."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import graphexec as gx
from graphexec.graph import dtypes, proto, tensors
from graphexec.graph.attrs import FunctionRef
from graphexec.graph.node import Output
from graphexec.graph.op_table import find_op
from graphexec.graph.opdef import flat_dtypes, spans
from tests.ops.declare import Call, Case, Constant, Draw, Function, Port


class Tensor(NamedTuple):
    output: Output
    dtype: np.dtype


class Step(NamedTuple):
    fetches: list[str]
    targets: list[str]


@dataclass(frozen=True)
class Built:
    graph: gx.Graph
    feeds: dict[str, np.ndarray]
    steps: list[Step]
    ops: set[str]
    facts: tuple  # everything that could change the answer

    @property
    def digest(self):
        inputs, *rest = self.facts
        return hashlib.sha256(repr((_plain(inputs), *rest)).encode()).hexdigest()[:12]


def build(case, feed=True):
    """With `feed=False` every input is a constant."""
    header = proto.GraphDef()
    builder = _Builder(header.library, [], feed)
    steps = [builder.step(step) for step in case.steps]
    nodes = [(n.name, n.op, n.inputs, n.control_inputs, n.attrs) for n in builder.log]
    facts = [nodes, builder.feeds], steps, builder.results, case.values
    # An op that TensorFlow has retired still runs in a graph that is old enough.
    retirements = [version for node in builder.log if (version := find_op(node.op).removed_in)]
    header.versions.producer = min(retirements, default=1001) - 1
    graph = gx.Graph(builder.nodes.values(), header)
    return Built(graph, builder.feeds, steps, {node.op for node in builder.log}, facts)


class _Builder:
    """Collects the nodes of a graph or of one function. `log` gathers those of all of them."""

    def __init__(self, library, log, feed):
        self.library, self.log, self.feed = library, log, feed
        self.nodes, self.feeds, self.calls, self.results = {}, {}, {}, []

    def step(self, step):
        fetches, targets = [], []
        for each in step if isinstance(step, tuple) else [step]:
            outputs = self.call(each)[1] if isinstance(each, Call) else [self.tensor(each)]
            visible = [str(tensor.output) for tensor in outputs if not dtypes.is_opaque(tensor.dtype)]
            fetches += visible
            targets += [] if visible else [self.call(each)[0]]
        return Step(fetches, targets)

    def add(self, op, inputs, attrs, controls=()):
        """Return a new node's name and its outputs."""
        node = gx.Node(f"{op.lstrip('_')}_{len(self.nodes)}", op, tuple(inputs), attrs, tuple(controls))
        self.nodes[node.name] = node
        self.log.append(node)
        signature = find_op(op)
        types = flat_dtypes(signature.outputs, signature.with_defaults(attrs))
        return node.name, [Tensor(Output(node.name, port), dtype) for port, dtype in enumerate(types)]

    def call(self, call):
        if call not in self.calls:
            signature = find_op(call.op)
            assert signature, f"there is no op {call.op}"
            types = {attr.name: attr.type for attr in signature.attrs}
            attrs = {name: self.attr(value, types[name]) for name, value in call.attrs.items()}
            pairs = zip(signature.inputs, call.inputs, strict=True)
            inputs = [tensor.output for arg, value in pairs for tensor in self.bind(arg, value, attrs)]
            controls = [self.call(other)[0] for other in call.controls]
            self.calls[call] = self.add(call.op, inputs, attrs, controls)
        return self.calls[call]

    def bind(self, arg, value, attrs):
        """Return an argument's tensors, and add to `attrs` what they imply."""
        is_fixed = dtypes.ALIASES.get(arg.type, arg.type) in dtypes.NAMES
        implied = (
            dtypes.from_name(arg.type) if is_fixed else None if arg.is_type_list else attrs.get(arg.type)
        )
        given = [self.tensor(item, implied) for item in (value if arg.is_list else [value])]
        if arg.count_attr:
            attrs.setdefault(arg.count_attr, len(given))
        if arg.is_type_list:
            attrs.setdefault(arg.type, tuple(tensor.dtype for tensor in given))
        elif given and not is_fixed:
            attrs.setdefault(arg.type, given[0].dtype)
        return given

    def tensor(self, value, implied=None):
        match value:
            case Tensor():
                return value
            case Call():
                return self.call(value)[1][0]
            case Port(call, index):
                return self.call(call)[1][index]
        array = self.array(value, implied)
        # A quantised tensor is a plain integer array, so only its op can say what it is.
        dtype = implied if implied is not None and dtypes.storage(implied) == array.dtype else array.dtype
        if self.feed and isinstance(value, Draw | np.ndarray | np.generic):
            name, [tensor] = self.add("Placeholder", [], {"dtype": dtype})
            self.feeds[f"{name}:0"] = array
            return tensor
        return self.add("Const", [], {"dtype": dtype, "value": array.view(dtype)})[1][0]

    def array(self, value, implied=None):
        match value:
            case Constant():
                return self.array(value.value, implied)
            case Draw():
                return value.array(seed=len(self.log))
            case np.ndarray() | np.generic():
                return np.array(value)
        if implied is None:
            natural = np.asarray(value)
            implied = {"i": "int32", "f": "float32", "c": "complex64"}.get(natural.dtype.kind, natural.dtype)
            implied = dtypes.as_dtype(implied if natural.size else "int32")
        return tensors.convert(value, implied)

    def attr(self, value, attr_type):
        if attr_type.startswith("list("):
            return tuple(self.attr(item, attr_type[5:-1]) for item in value)
        convert = {"type": dtypes.as_dtype, "tensor": self.array, "func": self.function}.get(attr_type)
        return convert(value) if convert else tuple(value) if isinstance(value, list) else value

    def function(self, function):
        inner = _Builder(self.library, self.log, feed=False)
        types = map(dtypes.as_dtype, function.argument_types)
        arguments = [Tensor(Output(f"in{index}"), dtype) for index, dtype in enumerate(types)]
        returned = function.body(*arguments)
        results = [inner.tensor(each) for each in (returned if isinstance(returned, tuple) else [returned])]
        self.results += [inner.results, _plain([arguments, results])]
        message = self.library.function.add()
        message.signature.name = f"function_{len(self.library.function)}"
        for tensor in arguments:
            message.signature.input_arg.add(name=tensor.output.node, type=dtypes.to_enum(tensor.dtype))
        for index, tensor in enumerate(results):
            message.signature.output_arg.add(name=f"out{index}", type=dtypes.to_enum(tensor.dtype))
            message.ret[f"out{index}"] = inner.name_in_function(tensor.output)
        for node in inner.nodes.values():
            message.node_def.append(node.to_proto())
            message.node_def[-1].input[: len(node.inputs)] = map(inner.name_in_function, node.inputs)
        return FunctionRef(message.signature.name)

    def name_in_function(self, output):
        if (node := self.nodes.get(output.node)) is None:
            return output.node
        signature = find_op(node.op)
        places = spans(signature.outputs, signature.with_defaults(node.attrs)).items()
        return next(
            f"{node.name}:{arg}:{span.index(output.port)}" for arg, span in places if output.port in span
        )


def _plain(value):
    """Return it as plain Python values, whose repr no library's version can change."""
    match value:
        case np.ndarray():
            return value.dtype.name, value.shape, value.tolist() if value.dtype == object else value.tobytes()
        case np.dtype():
            return dtypes.name_of(value)
        case np.generic():
            return value.item()
        case FunctionRef():
            return value.name
        case dict():
            return _plain(sorted(value.items()))
        case list() | tuple():
            return [_plain(item) for item in value]
    return value


def describe(value):
    """Write a case, or a part of one, much as it was declared."""
    match value:
        case Call():
            attrs = (f"{name}={describe(attr)}" for name, attr in value.attrs.items())
            return f"{value.op}({', '.join([*map(describe, value.inputs), *attrs])})"
        case Port():
            return f"{describe(value.call)}[{value.index}]"
        case Constant():
            return describe(value.value)
        case Draw():
            return f"{dtypes.name_of(dtypes.as_dtype(value.dtype))}{list(value.shape)}"
        case np.ndarray() | np.generic():
            return f"{dtypes.name_of(value.dtype)}({value.tolist()!s:.80})"
        case list() | tuple():
            return f"[{', '.join(map(describe, value))}]"
        case Case():
            return f"{value.origin} {'; '.join(map(describe, value.steps))}"
    return "function" if isinstance(value, Function) else repr(value)
