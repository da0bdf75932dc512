"""The walk over a module, and the `Site` through which a rule translates one operation."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphexec.compiler.stablehlo.scope import (
    FEW_ELEMENTS,
    INDEX,
    Broadcast,
    Constant,
    Scope,
    Tensor,
    shaped,
)
from graphexec.errors import InvalidArgumentError, OpError, ResourceExhaustedError, UnimplementedError
from graphexec.formats.stablehlo.ir import (
    TOKEN,
    Element,
    Operation,
    Region,
    Sizes,
    TensorType,
    Value,
    leaves_of,
)
from graphexec.graph.attrs import FunctionRef
from graphexec.graph.dtypes import DType, name_of
from graphexec.graph.function import Function
from graphexec.graph.names import UniqueNames
from graphexec.graph.tensors import MAX_RANK
from graphexec.limits import check_nesting
from graphexec.system.polling import poll

# A rule takes a Site, the operands by position and attributes by keyword. It returns a tensor or a list.
Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)
RULES: dict[str, Rule] = {}

# Operations, with their operands and results, once calls are inlined.
MAX_SIZE = 2_000_000
_LONGEST_NAME, _LONGEST_LIST = 200, 2 * MAX_RANK
_TOKEN_TYPE = TensorType(Element("bool", 1), ())
_NOT_IN_NAMES = re.compile(r"\[.*|\bp?jit\(\w*\)/|\bp?jit\(|[^\w/-]", re.ASCII | re.DOTALL)
_ROLE = re.compile(r"^(body|cond|branch_\d+_fun)/")


def rule(*names: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def tensor_types(values: Iterable[Value]) -> list[TensorType]:
    """Flatten tuples. A token only orders effects, which a Scope does itself, so any scalar stands for it."""
    kinds = [_TOKEN_TYPE if leaf is TOKEN else leaf for value in values for leaf in leaves_of(value.type)]
    if not all(isinstance(kind, TensorType) for kind in kinds):
        raise UnimplementedError("a value is not a tensor of numbers with a known rank")
    return kinds


@lru_cache(256)
def carrier(element: Element) -> DType:
    """Return the dtype that holds an element type. A narrow or a quantized type is held in a wider one."""
    if element.quantization:
        return element.quantization.expressed
    if element.name.startswith("float") and element.bits <= 8:
        return np.dtype(np.float32)
    return np.dtype(f"{element.name[:-1]}8") if element.bits in (2, 4) else element.dtype


def is_carried(element: Element) -> bool:
    return name_of(carrier(element)) != element.name


@dataclass
class Module:
    functions: Mapping[str, Operation]
    tf_functions: Sequence[FunctionRef]  # those of the graph that it may call back
    checks_shapes: bool
    names: UniqueNames = field(default_factory=UniqueNames)
    _sizes: dict[str, int] = field(default_factory=dict)

    def body(self, name: str) -> Region:
        if name not in self.functions or len(regions := self.functions[name].regions) != 1:
            raise InvalidArgumentError(f"the module has no function {name!r:.100}")
        return regions[0]

    def check_size(self, name: str, depth: int = 0) -> int:
        """Return a function's size once its calls are inlined, which a small module can make vast."""
        if name not in self._sizes:
            check_nesting(depth)
            size = 0
            for operation in self.body(name).walk():
                size += 1 + sum(
                    [len(leaves_of(each.type)) for each in operation.operands + operation.results]
                )
                size += sum([self.check_size(callee, depth + 1) for callee in self._callees(operation)])
                if size > MAX_SIZE:
                    raise ResourceExhaustedError(f"the module has over {MAX_SIZE:,} operations and operands")
            self._sizes[name] = size
        return self._sizes[name]

    def _callees(self, operation: Operation) -> list[str]:
        key = {"call": "callee", "composite": "decomposition", "custom_call": "called_computations"}
        named = operation.attrs.get(key[operation.name]) if operation.name in key else ()
        return [
            name for name in (named[:1] if isinstance(named, tuple) else [named]) if isinstance(name, str)
        ]


@dataclass
class Site:
    """One operation, at one place where its function is inlined. Its nodes are given its `name`."""

    module: Module
    scope: Scope
    operation: Operation
    name: str
    values: dict[Value, Sequence[Tensor]]  # what the function's values have become, with tuples flattened
    prefix: str = ""
    depth: int = 0

    @property
    def types(self) -> list[TensorType]:
        return tensor_types(self.operation.results)

    @property
    def dtype(self) -> DType:
        return carrier(self.types[0].element)

    @property
    def shape(self) -> Sizes:
        return self.types[0].shape

    def emit(self, op: str, /, *inputs: Any, **attrs: Any) -> Tensor:
        """Add a node, and return its one output."""
        return self.scope.add(self.name, op, inputs, attrs)[0]

    def emit_many(self, op: str, /, *inputs: Any, has_effect: bool = False, **attrs: Any) -> list[Tensor]:
        return self.scope.add(self.name, op, inputs, attrs, has_effect)

    def elementwise(self, op: str, /, *operands: Tensor, **attrs: Any) -> Tensor:
        """As `emit`, but a Broadcast stays deferred. If no operand is at full size, nor is the result."""
        compacts = [x.compact if isinstance(x, Broadcast) else x for x in operands]
        result = self.emit(op, *([compacts] if op == "HloElementwise" else compacts), **attrs)
        widest = max(operands, key=lambda x: (len(x.shape), not isinstance(x, Broadcast)))
        if not isinstance(widest, Broadcast):
            return shaped(result, widest.shape)
        return widest._replace(compact=shaped(result, _broadcast_shape([x.shape for x in compacts])))

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        """Convert as XLA does, where a float that is out of an integer's range saturates."""
        if x.dtype == dtype:
            return x
        if (
            isinstance(x, Constant)
            and x.array.size <= FEW_ELEMENTS
            and {x.dtype.kind, dtype.kind} <= {*"biu"}
        ):
            return Constant(x.array.astype(dtype))
        if x.dtype.kind == "c" and dtype.kind != "c":
            return self.cast(self.elementwise("Real", x, Tout=np.finfo(x.dtype).dtype), dtype)
        if x.dtype.kind in "fV" and dtype.kind in "iu":
            return self.elementwise("HloElementwise", x, function="convert", Tout=dtype)
        return self.elementwise("Cast", x, DstT=dtype)

    def sizes(self, x: Tensor) -> Tensor:
        return self.cast(x, INDEX)

    def inline(self, name: str, operands: Sequence[Tensor], prefix: str | None = None) -> list[Tensor]:
        """Translate one of the module's functions here, and return its results."""
        prefix = f"{self.name}/" if prefix is None else prefix
        return self._walk(self.module.body(name), operands, self.scope, {}, prefix)

    def enter(self, region: Region, operands: Sequence[Tensor], scope: Scope | None = None) -> list[Tensor]:
        """Translate one of the operation's regions, here or in another function, and return its results."""
        if scope is None:
            return self._walk(region, operands, self.scope, self.values, self.prefix)
        return self._walk(region, operands, scope, self.values, "", within=_path_of(self.operation))

    def computation(self, region: Region, role: str) -> Function:
        """Translate a function of scalars."""
        scope = Scope(self.module.names)
        arguments = [
            scope.argument(carrier(kind.element), kind.shape) for kind in tensor_types(region.arguments)
        ]
        results = scope.outputs(self.enter(region, arguments, scope))
        if scope.captured:
            raise UnimplementedError(f"its {role} uses a value that is computed outside it")
        return scope.function(role, results)

    def _walk(
        self,
        region: Region,
        operands: Sequence[Tensor],
        scope: Scope,
        values: dict[Value, Sequence[Tensor]],
        prefix: str,
        within: str = "",
    ) -> list[Tensor]:
        """Names start with `prefix`, and leave out the path of the loop or branch that they are `within`."""
        check_nesting(self.depth)
        _bind(region.arguments, operands, values)
        for operation in region.operations[:-1]:
            poll()
            path = _ROLE.sub("", _path_of(operation).removeprefix(f"{within}/"))
            name = (prefix + path)[-_LONGEST_NAME:].lstrip("/")
            site = Site(self.module, scope, operation, name, values, prefix, self.depth + 1)
            _bind(operation.results, site._translated(), values)
        return [x for value in region.results for x in values[value]]

    def _translated(self) -> Sequence[Tensor]:
        """A rule, like a kernel, trusts its operation to be well formed, and fails in Python's way if not."""
        operation = self.operation
        try:
            if operation.name not in RULES:
                raise UnimplementedError("graphexec cannot run this op")
            results = apply(
                RULES[operation.name],
                self,
                [x for each in operation.operands for x in self.values[each]],
                operation.attrs,
            )
            if "." in operation.name:  # Another dialect's types mean nothing to us.
                return results
            return [self._typed(x, kind) for x, kind in zip(results, self.types, strict=True)]
        except OpError as error:
            if error.node is None:
                error.node, error.op = self.name, f"StableHLO's {operation.name}"
            raise
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            problem = f"the operation is malformed ({type(error).__name__}: {error!s:.200})"
            raise InvalidArgumentError(problem, self.name, f"StableHLO's {operation.name}") from error

    def _typed(self, x: Tensor, kind: TensorType) -> Tensor:
        """Give a result its declared shape, and round it to its declared type."""
        if x.dtype != carrier(kind.element):
            raise InvalidArgumentError(f"it gives {name_of(x.dtype)}, but declares {kind.element.name}")
        x = shaped(x, kind.shape)
        if not is_carried(kind.element):
            return x
        if kind.element.quantization:
            return shaped(self.dequantized(self.quantized(x, kind), kind), kind.shape)
        return self.elementwise("HloNarrow", x, type=kind.element.name, bits=kind.element.bits)

    def quantized(self, x: Tensor, kind: TensorType) -> Tensor:
        """Return the integers that a quantized type stores, as floats."""
        scales, zeros, low, high = _quantization(kind)
        steps = self.emit("AddV2", self.emit("Rint", self.emit("RealDiv", x, scales)), zeros)
        return shaped(self.emit("Minimum", self.emit("Maximum", steps, low), high), kind.shape)

    def dequantized(self, steps: Tensor, kind: TensorType) -> Tensor:
        scales, zeros, _, _ = _quantization(kind)
        return self.emit("Mul", self.emit("Sub", self.cast(steps, scales.dtype), zeros), scales)


@lru_cache(16)
def _quantization(kind: TensorType) -> list[Any]:
    how = kind.element.quantization
    assert how is not None
    shape = [] if how.axis is None else [-1, *[1] * len(kind.shape[how.axis + 1 :])]
    vectors = [np.reshape(each, shape) for each in (how.scales, how.zero_points)]
    return [np.asarray(each).astype(how.expressed) for each in (*vectors, how.low, how.high)]


def apply(function: Rule, site: Site, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Tensor]:
    """Call a rule with the attributes that it names. A tensor of a few integers is given as nested tuples."""
    keywords = {name: _plain(attrs[name]) for name in _keywords(function) if name in attrs}
    results = function(site, *operands, **keywords)
    return [results] if isinstance(results, Tensor) else list(results)


def attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return all of an op's own attributes as a rule's keywords would have them."""
    return {name: _plain(value) for name, value in attrs.items() if "." not in name}


@cache
def _keywords(function: Rule) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value[:_LONGEST_LIST] if isinstance(value, tuple) else value
    if max(value.size, *value.shape, 0) > _LONGEST_LIST or value.dtype.kind not in "biu":
        raise InvalidArgumentError("an attribute is not a list of a few integers")
    return tuple(map(_plain, value)) if value.ndim > 1 else tuple(value.tolist())


def _bind(values: Sequence[Value], tensors: Sequence[Tensor], into: dict[Value, Sequence[Tensor]]) -> None:
    end = 0
    for value in values:
        into[value] = tensors[end : (end := end + len(leaves_of(value.type)))]
    if end != len(tensors):
        raise InvalidArgumentError(f"{len(tensors)} tensors are given where {end} are declared")


def _path_of(operation: Operation) -> str:
    return _cleaned(operation.location()[: 4 * _LONGEST_NAME]) or _cleaned(operation.name)


@lru_cache(4096)
def _cleaned(location: str) -> str:
    """JAX writes a path of scopes, such as "jit(apply)/encoder/dot_general[precision=None]"."""
    return _NOT_IN_NAMES.sub("", location).strip("/")


def _broadcast_shape(shapes: Sequence[Sizes]) -> Sizes:
    sizes: list[int | None] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(sizes) - len(shape)):
            if size != 1 and sizes[axis] in (1, None):
                sizes[axis] = size
    return tuple(sizes)
