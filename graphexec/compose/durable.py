"""What a durable run adds to a function's body and to its ops. The package `journal` does the recording."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, runtime_checkable

from graphexec.compose.recording import current
from graphexec.errors import FailedPreconditionError
from graphexec.framework.current import current_step
from graphexec.runtime.execution.session_state import SessionState
from graphexec.runtime.runnable import Resolved

Status: TypeAlias = Literal["running", "paused", "done", "failed", "interrupted"]


@dataclass(frozen=True)
class Question:
    """What `gx.ask` was given, and the id under which to answer it."""

    id: str
    value: Any


class Paused(Exception):
    """A durable run can do no more until one of its `questions` is answered."""

    def __init__(self, run_id: str, questions: Sequence[Question]) -> None:
        super().__init__(run_id, questions)
        self.run_id, self.questions = run_id, questions

    def __str__(self) -> str:
        return f"the run {self.run_id!r} waits for answers to {len(self.questions):,} of its questions"


class Suspended(BaseException):
    """A call will not end in this process. Unlike a failure, this cancels nothing.

    Each body, map and race lets its other work finish, and then raises one with all of their questions.
    """

    def __init__(self, questions: Iterable[Any] = (), has_failed: bool = False) -> None:
        """One with no question is of a replay, where the call was cancelled, never began or `has_failed`."""
        self.questions, self.has_failed = list(questions), has_failed

    @classmethod
    def joining(cls, parts: dict[int, Suspended]) -> Suspended:
        questions = (each for position in sorted(parts) for each in parts[position].questions)
        return cls(questions, any(each.has_failed for each in parts.values()))


def ask(value: Any) -> Any:
    """Put a question to a person, and return the answer. Until there is one, the run raises `gx.Paused`."""
    return current().call("ask", ask_nobody, (value,), {})


async def ask_nobody(value: Any) -> Any:
    raise FailedPreconditionError(
        "gx.ask needs a durable run: use f.with_options(journal=gx.Journal(...), run_id=...). "
        "It cannot be reached through an op, a static function, or one with a time-out of its own"
    )


@runtime_checkable
class RunStore(Protocol):
    """A `gx.Journal`."""

    def resolve(self, run_id: str, call: DurableCall) -> Resolved: ...


class DurableCall(NamedTuple):
    """A call whose body has not run yet, since the journal may have its result."""

    name: str
    arguments: dict[str, Any]
    session: SessionState
    start: Callable[[], Resolved]


class RecordedCall(NamedTuple):
    step: object
    namespace: uuid.UUID  # of the run
    address: str


recorded_call: ContextVar[RecordedCall | None] = ContextVar("recorded_call", default=None)


def own_recorded_call() -> RecordedCall | None:
    """Return the call that is running, unless it only started the step that this code is in."""
    call = recorded_call.get()
    return call if call is not None and call.step is current_step.get(None) else None


def idempotency_key() -> str:
    """In an op of a durable run, return a UUID that every try of this call gets, and no other call."""
    if (call := own_recorded_call()) is None:
        raise FailedPreconditionError(
            "gx.idempotency_key needs an op that a durable run calls itself, and that has no `batch`"
        )
    return str(uuid.uuid5(call.namespace, call.address))
