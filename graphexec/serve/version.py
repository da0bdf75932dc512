"""One version of a model, loaded: its session, and how each of its signatures is called."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import Any, TypeAlias

import graphexec as gx
from graphexec.compiler.unused_seeds import find_writes
from graphexec.errors import InvalidArgumentError, NotFoundError, OpError, PathNotFoundError
from graphexec.formats import messages, meta_graph
from graphexec.formats.load import SAVED_MODEL_NAMES
from graphexec.graph import dtypes, proto, shapes
from graphexec.graph.node import Output
from graphexec.graph.op_groups import PLACEHOLDERS
from graphexec.graph.specs import Spec, tensor_names
from graphexec.runtime.batching import taking_turns
from graphexec.runtime.tiering.specializations import put_newest
from graphexec.serve.admission import Admission
from graphexec.serve.config import Batching
from graphexec.serve.metrics import Metrics
from graphexec.serve.options import Options
from graphexec.serve.status import message_of
from graphexec.system.cgroups import cores

log = logging.getLogger(__name__)

DEFAULT_SIGNATURE = "serving_default"
_SHORT_SECONDS = 0.0005
_MAX_RECENT, _MAX_RECENT_BYTES = 32, 1 << 20

Tensors: TypeAlias = Mapping[str, Any]


@dataclass
class Endpoint:
    """A signature that can be served. `call` runs it, alone or in a batch.

    Long runs take `turns`, in order, since more of them than there are cores only slow each other down. One
    that changes state does not: it may be waiting for the next request.
    """

    signature: gx.Signature
    call: Callable[[Tensors], Awaitable[dict[str, Any]]]
    method: str
    turns: asyncio.Semaphore | None
    batching: Batching | None = None
    is_short: bool = False  # as its last run was
    recent: dict[Hashable, Tensors] = field(default_factory=dict)  # inputs of long runs, by their shapes

    @property
    def changes_state(self) -> bool:
        return self.turns is None

    def batch(self, batching: Batching) -> None:
        try:
            if self.turns is None:
                raise InvalidArgumentError("it changes state or draws random numbers")
            self.call, self.batching = taking_turns(self.signature.batched(*batching), self.turns), batching
        except InvalidArgumentError as error:
            self.run_alone(error)

    def run_alone(self, reason: OpError) -> None:
        self.call, self.batching = self.signature, None
        log.info("The signature %r is not batched: %s.", self.signature.name, message_of(reason))

    def remember(self, inputs: Tensors) -> None:
        """Keep a few small requests, for the next version to warm up on."""
        sizes = (x.nbytes + (sum(map(len, x.flat)) if x.dtype.hasobject else 0) for x in inputs.values())
        if sum(x.size for x in inputs.values()) <= _MAX_RECENT_BYTES and sum(sizes) <= _MAX_RECENT_BYTES:
            put_newest(self.recent, tuple(x.shape for x in inputs.values()), inputs, _MAX_RECENT)

    def misfit(self, inputs: Tensors) -> str | None:
        """Describe an input whose shape is not the one that the signature states."""
        for key, value in inputs.items():
            if not shapes.compatible(value.shape, (spec := self.signature.inputs[key]).shape):
                return f"{key!r} is {dtypes.describe(value)}, but the signature takes {spec}"
        return None


@dataclass
class Version:
    model: str
    number: int
    session: gx.Session
    signature_defs: proto.Message
    options: Options
    metrics: Metrics
    endpoints: dict[str, Endpoint] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)  # why the other signatures cannot be served

    def __str__(self) -> str:
        return f"version {self.number} of {self.model!r}"

    def endpoint(self, name: str, absent: type[OpError] = InvalidArgumentError) -> Endpoint:
        if endpoint := self.endpoints.get(name := name or DEFAULT_SIGNATURE):
            return endpoint
        if name in self.refusals:
            raise absent(f"the signature {name!r} cannot be served: {self.refusals[name]}")
        known = ", ".join(map(repr, self.endpoints))
        raise absent(f"Serving signature name {name!r:.100} not found. The model has {known}")

    async def run(self, endpoint: Endpoint, inputs: Tensors, api: str) -> dict[str, Any]:
        if turns := None if endpoint.is_short or endpoint.batching else endpoint.turns:
            await turns.acquire()
        start = perf_counter()
        # In an input of another shape, the first axis may not be rows.
        call = endpoint.signature if endpoint.batching and endpoint.misfit(inputs) else endpoint.call
        try:
            outputs: dict[str, Any] = await call(inputs)
        except InvalidArgumentError as error:
            if misfit := endpoint.misfit(inputs):
                raise InvalidArgumentError(f"{misfit}. {error}") from None
            raise
        finally:
            endpoint.is_short = (seconds := perf_counter() - start) < _SHORT_SECONDS
            if turns:
                turns.release()
        self.metrics.runtime_latency[self.model, api, "TF1"].add(seconds * 1e6)
        if not endpoint.is_short:
            endpoint.remember(inputs)
        return outputs

    async def plan(self, batching: Batching | None) -> None:
        """Make the endpoints. Raises if the default signature cannot run, or if none can."""
        for name, signature in self.session.signatures.items():
            try:
                self.endpoints[name] = endpoint = await _planned(signature, self.session)
            except OpError as error:
                if name == DEFAULT_SIGNATURE:
                    raise
                self.refusals[name] = message_of(error)
                log.warning("The signature %r of %s cannot be served: %s", name, self, self.refusals[name])
            else:
                if batching is not None:
                    endpoint.batch(batching)
        if not self.endpoints:
            raise NotFoundError("the model has no signature that can be served")

    async def close(self, admission: Admission) -> None:
        """Let the requests that run on it end, for a while."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.options.drain_seconds):
                    while any(ticket.version is self for ticket in admission.tickets):
                        await asyncio.sleep(0.01)
        finally:
            await self.session.aclose()


async def _planned(signature: gx.Signature, session: gx.Session) -> Endpoint:
    _check_dense(signature.inputs)
    executable, _ = signature.resolve([dict.fromkeys(signature.inputs)], {})
    writes = (await executable.planned()).effect is gx.Effect.WRITES
    _check_dense(signature.outputs)  # Only now, since the output of an unknown op looks opaque too.
    if writes:
        writes = bool((await asyncio.to_thread(find_writes, executable.entry, executable.graph)).others)
    turns = None if writes else asyncio.Semaphore(max(cores(), 2))
    return Endpoint(signature, signature, session.graph.signatures[signature.name].method, turns)


def _check_dense(specs: Mapping[str, Spec]) -> None:
    for key, spec in specs.items():
        if not isinstance(spec, gx.TensorSpec) or dtypes.is_opaque(spec.dtype):
            raise InvalidArgumentError(f"the APIs carry only dense tensors, but {key!r} is {spec}")


def read_saved_model(folder: Path, tags: str | None) -> tuple[gx.Graph, proto.Message]:
    """Return a version's graph, and its signatures just as they were saved. This blocks."""
    path = next((folder / name for name in SAVED_MODEL_NAMES if os.path.lexists(folder / name)), None)
    graph = gx.load(path or folder, tags=tags)  # With no such file, this says what the folder holds instead.
    if path is None or graph.model.kind != "SavedModel":
        raise NotFoundError(f"{str(folder)!r} is not a SavedModel, so it has no signatures to serve")
    for asset in graph.model.assets:
        if asset.path not in graph.model.files and Path(asset.path).is_relative_to(folder):
            raise PathNotFoundError(f"the asset {asset.path!r} is missing")
    meta: proto.Message = meta_graph.choose(messages.parse(path.read_bytes(), repr(str(path))), tags)
    return _with_any_input_shapes(graph), proto.SignatureDefMap(signature_def=meta.signature_def)


def _with_any_input_shapes(graph: gx.Graph) -> gx.Graph:
    """TensorFlow Serving never checks a feed's shape. Even its own examples send [n] for [?,1]."""
    fed = {
        Output.parse(name).node for each in graph.signatures.values() for name in tensor_names(each.inputs)
    }
    return graph.with_nodes(
        replace(node, attrs={**node.attrs, "shape": None})
        if node.name in fed and node.op in PLACEHOLDERS
        else node
        for node in graph
    )
