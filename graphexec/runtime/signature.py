"""A model's signatures, as functions from named inputs to a dict of outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from graphexec.errors import InvalidArgumentError, NotFoundError, did_you_mean
from graphexec.graph.displayed import Displayed
from graphexec.graph.graph import Graph
from graphexec.graph.node import Output
from graphexec.graph.specs import SignatureSpec, Spec, TensorSpec, tensor_names
from graphexec.runtime.batching import Batched, check_batchable
from graphexec.runtime.composites import put_together, take_apart
from graphexec.runtime.engine import Engine, define
from graphexec.runtime.planning.executable import Definition, Executable, Pack
from graphexec.runtime.report import Report
from graphexec.runtime.runnable import Resolved, Runnable

T = TypeVar("T")


class EntryNotFoundError(NotFoundError, KeyError):
    """The model has no signature, or no saved function, of that name."""


class Entries(Mapping[str, T], Displayed):
    """A model's signatures or functions. Asking for one that it lacks says which it has."""

    def __init__(self, noun: str, entries: dict[str, T], advice: str = "") -> None:
        self._noun, self._entries, self._advice = noun, entries, advice

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            known = f"It has {', '.join(map(repr, self)):.400}." if self else f"It has none. {self._advice}"
            raise EntryNotFoundError(f"the model has no {self._noun} called {name!r}. {known}")
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)


class Signature(Runnable, Displayed):
    """Takes its inputs as keywords or as one mapping, and returns a dict. A lone input may go by position.

    `inputs`, `outputs`, `defaults` and `features` describe it.
    """

    def __init__(self, name: str, engine: Engine) -> None:
        self.name, self.engine = name, engine
        self._spec = spec = engine.graph.signatures[name]
        self.inputs, self.outputs = spec.inputs, spec.outputs
        self.defaults, self.features = spec.defaults, spec.features
        self._keys = tuple(spec.inputs)
        self._are_dense = all(isinstance(each, TensorSpec) for each in spec.inputs.values())
        self._one_to_one = self._are_dense and len(set(tensor_names(spec.inputs))) == len(self._keys)
        self._tensors = {key: [(key, name) for name in _tensors(spec, [key])] for key in self._keys}
        self._last_keys = self._keys

    def __repr__(self) -> str:
        return f"<Signature {self.name}{self._spec}>"

    def input_spec(self, key: str) -> Spec:
        """Describe an input, or say which there are."""
        if key not in self.inputs:
            hint = did_you_mean(str(key), self.inputs) or f" It takes {_listing(self._spec, self._keys)}."
            raise InvalidArgumentError(f"the signature {self.name!r} has no input {key!r}.{hint}")
        return self.inputs[key]

    def batched(self, max_size: int = 64, max_wait: float = 0.002) -> Batched:
        """Return a twin whose concurrent callers share runs, and each get their own rows of the outputs.

        The first dimension of every input and output must be rows, which do not affect each other.
        An input may also be a scalar, and then only requests whose scalars are equal share a run.
        A run has at most `max_size` rows, padded to a power of two, and a request waits at most `max_wait`
        seconds for company. A bad row, a time-out or a cancellation touches only its own caller.
        """
        check_batchable(self.inputs, self.outputs)
        return Batched(self, max_size, max_wait).with_options(timeout=self.timeout, watch=self._watch)

    def resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Resolved:
        # The usual call needs one look-up. Every plan feeds the inputs that have defaults, so none is missed.
        given = self._by_key(args, kwargs) if args else kwargs
        if self._one_to_one and (executable := self.engine.cache.get((self.name, *given))):
            return executable, [*given.values()]
        keys, values = self._arguments(given)
        self._last_keys = keys
        return self._executable(keys), values

    def explain(self) -> Report:
        return self._executable(self._last_keys).plan().explain()

    def _needing_inputs(self) -> Sequence[Executable]:
        if not (needed := self.inputs.keys() - self._spec.with_defaults):
            return []
        return [self._executable(tuple(key for key in self._keys if key in needed or key in self.defaults))]

    def _executable(self, keys: tuple[str, ...]) -> Executable:
        cache, key = self.engine.cache, (self.name, *keys)
        return cache.get(key) or cache.add(key, partial(_define, self.engine.graph, self.name, keys))

    def _by_key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Mapping[str, Any]:
        """Return the inputs of a call that gave something by position."""
        if len(args) == 1 and not kwargs:
            if isinstance(args[0], (dict, Mapping)):  # Testing for dict first is far quicker.
                return args[0]
            if len(self._keys) == 1:
                return {self._keys[0]: args[0]}
        raise InvalidArgumentError(f"{self!r} takes its inputs as keywords, or as one mapping")

    def _arguments(self, given: Mapping[str, Any]) -> tuple[tuple[str, ...], list[Any]]:
        if self.defaults:
            given = {**self.defaults, **given}
        keys = self._keys if given.keys() == self.inputs.keys() else self._checked_keys(given)
        if self._are_dense:
            values = [given[key] for key in keys]
        else:
            values = [part for key in keys for part in take_apart(given[key], self.inputs[key])]
        return keys, values if self._one_to_one else self._once_each(keys, values)

    def _once_each(self, keys: Sequence[str], values: Sequence[Any]) -> list[Any]:
        """Return one value for each tensor that these inputs feed. Some models give one tensor two keys."""
        fed: dict[str, Any] = {}
        tensors = [pair for key in keys for pair in self._tensors[key]]
        for (key, name), value in zip(tensors, values, strict=True):
            if fed.setdefault(name, value) is not value and not _are_equal(fed[name], value):
                raise InvalidArgumentError(f"{key!r} and another input both feed {name!r}, and differ")
        return list(fed.values())

    def _checked_keys(self, given: Mapping[str, Any]) -> tuple[str, ...]:
        for key in given:
            self.input_spec(key)
        return tuple(key for key in self._keys if key in given)


def _define(graph: Graph, name: str, keys: Sequence[str]) -> Definition:
    """An input may be left out if no output needs it, or if the graph has a default for it."""
    spec = graph.signatures[name]
    feeds, fetches = list(dict.fromkeys(_tensors(spec, keys))), tensor_names(spec.outputs)
    if absent := [key for key in spec.inputs if key not in keys]:
        needed = graph.between(feeds, [*fetches, *spec.targets])
        wanting = {node.name for node in needed if node.op != "PlaceholderWithDefault"}
        if missing := [key for key in absent if _nodes(_tensors(spec, [key])) & wanting]:
            raise InvalidArgumentError(f"the signature {name!r} needs {_listing(spec, missing)}")
    names = {str(Output.parse(tensor)): key for key in keys for tensor in _tensors(spec, [key])}
    return define(graph, feeds, fetches, spec.targets, _packer(spec))._replace(
        feed_names=names, is_model=True
    )


def _are_equal(a: Any, b: Any) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    return a.shape == b.shape and not np.count_nonzero(a != b)


def _tensors(spec: SignatureSpec, keys: Sequence[str]) -> list[str]:
    return [part.name for key in keys for part in spec.inputs[key].components]


def _listing(spec: SignatureSpec, keys: Sequence[str]) -> str:
    return ", ".join(f"{key!r} ({spec.inputs[key]})" for key in keys) or "nothing"


def _nodes(tensors: Sequence[str]) -> set[str]:
    return {Output.parse(name).node for name in tensors}


def _packer(signature: SignatureSpec) -> Pack:
    def pack(results: Sequence[Any]) -> dict[str, Any]:
        tensors = iter(results)
        return {key: put_together(tensors, spec) for key, spec in signature.outputs.items()}

    keys = tuple(signature.outputs)
    if not all(isinstance(spec, TensorSpec) for spec in signature.outputs.values()):
        return pack
    if len(keys) == 1:
        return lambda results: {keys[0]: results[0]}
    return lambda results: dict(zip(keys, results, strict=True))
