"""`first_nonfinite`: where a NaN or an infinity came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from graphexec.analysis import text
from graphexec.analysis.provenance import Provenance
from graphexec.analysis.summaries import Summary, as_numbers, contents, is_tensor, summarize
from graphexec.analysis.taps import Listener, Ran, Subject, Tap
from graphexec.compose import nests
from graphexec.errors import OpError
from graphexec.framework.current import Effect
from graphexec.framework.registry import traits_of
from graphexec.framework.traits import Trait
from graphexec.graph.function import ARGUMENT
from graphexec.graph.node import Node, Output
from graphexec.graph.tensors import Array
from graphexec.runtime.execution.interceptor import Address, Frame, Instrumentation
from graphexec.runtime.execution.tasks import run_blocking
from graphexec.runtime.runnable import Runnable
from graphexec.runtime.session import Session

Source: TypeAlias = Literal["computed", "feed", "weight", "constant"]


@dataclass(frozen=True)
class NonFinite:
    """A node that made a NaN or an infinity, or a feed, weight or constant that held one from the start."""

    name: str  # as in a NodeReport
    op: str
    source: Source
    path: tuple[Frame, ...]  # the branches and loops around it, outermost first, each with its turn
    port: int
    output: Summary
    inputs: tuple[Summary, ...] = ()
    held: tuple[NonFinite, ...] = ()  # the other feeds, weights and constants that were seen to hold one
    provenance: Provenance | None = field(default=None, repr=False, compare=False, kw_only=True)

    @property
    def turn(self) -> int | None:
        """The turn of the innermost loop, from 0, or None outside loops."""
        return next((frame.turn for frame in text.loops(self.path)), None)

    def __repr__(self) -> str:
        lines = [self.headline]
        lines += [f"  input {at}: {summary!r}" for at, summary in enumerate(self.inputs)]
        lines += [f"  output {self.port}: {self.output!r}"]
        lines += [each.headline for each in self.held[: text.MAX_ROWS]]
        return "\n".join(lines)

    @property
    def headline(self) -> str:
        """What was found and where, in a line."""
        what = "a NaN" if self.output.nans else "an infinity"
        if self.source != "computed":
            return f"The {self.source} {text.label(self.name)!r} already held {what}"
        return f"{text.printable(self.op)} {text.label(self.name)!r} produced {what}{text.turns(self.path)}"


def first_nonfinite(target: Session | Runnable, /, *args: Any, **kwargs: Any) -> NonFinite | None:
    """Run until a node makes a NaN or an infinity of its own, and stop there. It takes what `observe` takes.

    A node that only passes one on is not to blame. If none makes one, the answer is the first feed or weight
    that held one, or a constant that did if one reached the results. Otherwise it is None.
    """
    return run_blocking(afirst_nonfinite(target, *args, **kwargs))


async def afirst_nonfinite(target: Session | Runnable, /, *args: Any, **kwargs: Any) -> NonFinite | None:
    """As `first_nonfinite`, on the caller's event loop."""
    subject = Subject.of(target, args, kwargs)
    found = await _find(subject)
    return found and replace(found, provenance=subject.provenance)


async def _find(subject: Subject) -> NonFinite | None:
    search = _Search()
    try:
        result = await Tap(subject, search).run()
    except _Found as found:
        return replace(found.culprit, held=tuple(search.held.values()))
    except OpError as error:
        if not (search.held and str(error.op).removesuffix("V2") == "CheckNumerics"):
            raise
        result = np.nan
    did_harm = nests.holds(result, lambda each: _nonfinite(each) is not None)
    # A constant may be a mask, so it is the last suspect, and an infinite one only if it did harm.
    suspects = [each for each in search.held.values() if each.source != "constant" or did_harm]
    suspects.sort(key=lambda each: (each.source == "constant", not each.output.nans))
    return replace(suspects[0], held=tuple(suspects[1:])) if suspects else None


class _Found(BaseException):
    """Ends the run. No `gx.catch` or retry takes it for a failure."""

    def __init__(self, culprit: NonFinite) -> None:
        self.culprit = culprit


def _is_suspect(node: Node) -> bool:
    """Handles, shapes and axes are nearly half of a model's nodes. Unwatched, they are folded away."""
    if node.op not in ("Const", "VarHandleOp") or node.control_inputs:
        return True
    return node.op == "Const" and node.attrs["dtype"].kind not in "iub"


class _Search(Listener):
    instrumentation = Instrumentation(watch=_is_suspect, suspends=False)

    def __init__(self) -> None:
        self.held: dict[str, NonFinite] = {}

    def given(self, address: Address, tensor: Output, value: Any) -> None:
        if not address.path and _nonfinite(value) is not None:
            self.held[tensor.node] = NonFinite(
                tensor.node, ARGUMENT, "feed", (), tensor.port, summarize(value)
            )

    def ran(self, ran: Ran) -> None:
        if ran.operation.callees or (self.held and ran.name in self.held):
            return
        for port, value in enumerate(ran.outputs):
            if _nonfinite(value) is not None and (source := self._source(ran, port)):
                found = NonFinite(
                    ran.name, ran.operation.node.op, source, ran.address.path, port, summarize(value)
                )
                if source == "computed":
                    raise _Found(replace(found, inputs=tuple(map(summarize, ran.inputs))))
                self.held[ran.name] = found

    def _source(self, ran: Ran, port: int) -> Source | None:
        traits = traits_of(op := ran.operation.node.op)
        if Trait.CONSTANT in traits:
            return "constant"
        if Trait.LOADS in traits and traits & (Trait.VARIABLE | Trait.TABLE):
            return "weight"
        if any(_nonfinite(value) is not None for value in ran.inputs):
            return "computed" if _makes_its_own(ran, port) else None
        # A list or a queue may be handing back what it was given.
        is_carrier = ran.operation.trusted and op != "PyCall" and not all(map(is_tensor, ran.inputs))
        is_carrier |= bool(traits & (Trait.QUEUE | Trait.STEP_LOCAL))
        return None if is_carrier and self.held else "computed"


def _nonfinite(value: Any) -> Array | None:
    """Return where a value is not finite, or None if that is nowhere."""
    is_plain = type(value) is np.ndarray and value.dtype.char in "fd"
    numbers = value if is_plain else as_numbers(contents(value))
    if numbers is None or numbers.dtype.kind != "f":
        return None
    finite = np.isfinite(numbers)
    return None if np.count_nonzero(finite) == finite.size else ~finite  # `all` takes four times as long.


def _has_nan(values: Sequence[Any]) -> bool:
    return any(numbers is not None and np.isnan(numbers).any() for numbers in map(as_numbers, values))


def _makes_its_own(ran: Ran, port: int) -> bool:
    """Say whether a node that took a NaN or an infinity is still to blame for what it gave.

    It is if it turned infinities into a NaN, or if it gives one in the same place once its inputs are mended.
    """
    if _has_nan([contents(ran.outputs[port])]) and not _has_nan(list(map(contents, ran.inputs))):
        return True
    if ran.operation.effect is not Effect.PURE or ran.operation.awaits:
        return False
    try:
        again = _nonfinite(ran.operation.call(list(map(_mended, ran.inputs)))[port])
    except (OpError, ValueError):
        return False
    before = _nonfinite(ran.outputs[port])
    if again is None or before is None or again.shape != before.shape:
        return False
    return bool((again & before).any())


def _mended(value: Any) -> Any:
    """Put in a number that lies in the domain of most functions."""
    if (where := _nonfinite(value)) is None or not is_tensor(value):
        return value
    return np.where(where, np.asarray(0.5, value.dtype), value)
