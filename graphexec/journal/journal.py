"""`gx.Journal`: where durable runs are kept, and the ways to list, read, answer and prune them."""

from __future__ import annotations

import math
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import sqlalchemy as sa

from graphexec.compose.durable import DurableCall, Paused, Question, Status
from graphexec.compose.function import Composed
from graphexec.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError, NotFoundError
from graphexec.journal.codec import Codec, Codecs
from graphexec.journal.database import Database
from graphexec.journal.durable_run import DurableRun
from graphexec.journal.schema import questions, records, runs
from graphexec.runtime.runnable import Resolved

if TYPE_CHECKING:
    from graphexec.views.drawing import Drawing


MAX_ID_LENGTH = 255
_PAGE = 256


@dataclass(frozen=True)
class Run:
    """A run, as its journal last heard of it. One whose process died is "interrupted"."""

    id: str
    function: str
    status: Status
    created: datetime
    updated: datetime
    error: str | None


@dataclass(frozen=True)
class Record:
    """What one call gave. `kind` is "result", or says how it ended instead, as "failed" does."""

    address: str  # such as "map/body#3/fetch"
    kind: str
    seconds: float
    json: str = field(repr=False)  # the value as it is stored
    _codec: Codec = field(repr=False, compare=False)

    @property
    def value(self) -> Any:
        """An argument, or a part of one, that the call returned is not stored again, and is `...` here."""
        return self._codec.loads(self.json)


class Journal:
    """Keeps durable runs in an SQLite file, or at a postgresql:// URL. It connects when it is first used.

    codecs: for a class, the functions to and from a value that a journal can hold; or None if it is a handle.
    lease: seconds after which a run whose process has died can be taken over.
    """

    def __init__(
        self, location: str | os.PathLike[str], *, codecs: Codecs | None = None, lease: float = 5.0
    ) -> None:
        if not 0.1 <= lease < math.inf:
            raise InvalidArgumentError(f"lease is at least 0.1 seconds, not {lease!r}")
        self._database, self._codecs = Database(location, lease), dict(codecs or {})
        for cls, functions in self._codecs.items():
            is_pair = isinstance(functions, Sequence) and [*map(callable, functions)] == [True, True]
            if not (isinstance(cls, type) and (is_pair or functions is None)):
                raise InvalidArgumentError(f"codecs maps a class to (encode, decode), but has {cls!r}")
        is_lapsed = (runs.c.status == "running") & (runs.c.expires < self._database.dialect.now)
        self._status = sa.case((is_lapsed, "interrupted"), else_=runs.c.status)

    def __repr__(self) -> str:
        return f"<Journal {str(self._database)!r}>"

    def resolve(self, run_id: str, call: DurableCall) -> Resolved:
        """`with_options(journal=...)` calls this."""
        return DurableRun(self._database, Codec(self._codecs), _checked(run_id), call), ()

    async def answer(self, run_id: str, question_id: str, value: Any) -> None:
        """Record the answer to a question. Calling the function again then resumes the run."""
        text, c = Codec(self._codecs).dumps(value), questions.c
        is_it = (c.run == _checked(run_id)) & (c.id == _checked(question_id))

        def work(connection: sa.Connection) -> Any:
            connection.execute(questions.update().where(is_it, c.answer.is_(None)).values(answer=text))
            return connection.scalar(sa.select(c.answer).where(is_it))

        if (stored := await self._database.run(work)) is None:
            await self.run(run_id)
            raise NotFoundError(f"the run {run_id!r} has no open question {question_id!r}")
        if stored != text:
            raise AlreadyExistsError(f"the question {question_id!r} of {run_id!r} has another answer already")

    async def runs(self, status: Status | None = None, limit: int | None = None) -> list[Run]:
        """List the runs, or those with one status. The most recently active come first."""
        return await self._runs(sa.true() if status is None else self._has(status), limit)

    async def run(self, run_id: str) -> Run:
        """Look one run up."""
        if not (found := await self._runs(runs.c.id == _checked(run_id))):
            raise NotFoundError(f"the journal has no run {run_id!r}")
        return found[0]

    async def result(self, run_id: str) -> Any:
        """Return what a run that is done returned."""
        if (status := (await self.run(run_id)).status) != "done":
            raise FailedPreconditionError(f"the run {run_id!r} has no result, since its status is {status!r}")
        [[text]] = await self._rows(sa.select(runs.c.value).where(runs.c.id == run_id))
        return Codec(self._codecs).loads(text)

    async def questions(self, run_id: str) -> list[Question]:
        """Return a run's open questions."""
        codec = Codec(self._codecs)
        return [Question(asked, codec.loads(text)) for asked, text in await self._open_questions(run_id)]

    async def records(self, run_id: str) -> AsyncIterator[Record]:
        """Yield a run's records to `async for`, in the order that they were written."""
        await self.run(run_id)
        codec, number = Codec(self._codecs), 0
        query = records.select().where(records.c.run == run_id).order_by(records.c.number).limit(_PAGE)
        while rows := await self._rows(query.where(records.c.number > number)):
            for row in rows:
                yield Record(row.address, row.kind, row.seconds, row.value, codec)
            number = rows[-1].number

    async def draw(self, run_id: str, function: Composed[Any, Any]) -> Drawing:
        """Draw a run on its function's picture: what each op gave, its time, and where it waits."""
        from graphexec.journal.observing import Observer  # The views take long to import.
        from graphexec.views.drawing import draw

        run, observer = await self.run(run_id), Observer()
        if not isinstance(function, Composed) or function.name != run.function:
            raise InvalidArgumentError(f"the run {run_id!r} is of {run.function!r}, not of {function!r}")
        async for record in self.records(run_id):
            observer.add(record.address, record.json, record.seconds)
        for row in await self._rows(questions.select().where(questions.c.run == run_id)):
            waiting = None if row.answer else Paused(run_id, [Question(row.id, row.value)])
            observer.add(row.address, row.answer or row.value, error=waiting)
        picture = function.sketch().function.pruned()
        return draw(picture, observer.observation(picture))

    async def delete(self, run_id: str) -> None:
        """Remove a run and all that it recorded, unless it is running."""
        if not await self._database.run(partial(self._delete, runs.c.id == _checked(run_id))):
            await self.run(run_id)
            raise FailedPreconditionError(f"the run {run_id!r} is running")

    async def prune(self, older_than: timedelta, status: Status = "done") -> int:
        """Remove the runs with a status that have been inactive for this long. Returns how many."""
        if not isinstance(older_than, timedelta):
            raise InvalidArgumentError(f"older_than is a datetime.timedelta, not {older_than!r}")
        is_old = runs.c.updated <= self._database.dialect.now - older_than.total_seconds()
        work, total = partial(self._delete, self._has(status) & is_old), 0
        while count := await self._database.run(work):  # A few at a time, so that live runs go on.
            total += count
        return total

    def _delete(self, condition: Any, connection: sa.Connection) -> int:
        condition &= self._status != "running"
        some = sa.select(runs.c.id).where(condition).limit(_PAGE).correlate(None)
        gone = connection.scalars(
            runs.delete().where(runs.c.id.in_(some), condition).returning(runs.c.id)
        ).all()
        for table in records, questions:
            connection.execute(table.delete().where(table.c.run.in_(gone)))
        return len(gone)

    def _has(self, status: Status) -> Any:
        if status not in get_args(Status):
            raise InvalidArgumentError(f"a status is one of {', '.join(get_args(Status))}, not {status!r}")
        return self._status == status

    async def _runs(self, condition: Any, limit: int | None = None) -> list[Run]:
        c = runs.c
        query = sa.select(c.id, c.function, self._status, c.created, c.updated, c.error).where(condition)
        rows = await self._rows(query.order_by(c.updated.desc(), c.id).limit(limit))
        return [
            Run(row.id, row.function, row[2], _time(row.created), _time(row.updated), row.error)
            for row in rows
        ]

    async def _open_questions(self, run_id: str) -> Sequence[Any]:
        await self.run(run_id)
        c = questions.c
        query = sa.select(c.id, c.value).where(c.run == run_id, c.answer.is_(None))
        return await self._rows(query.order_by(c.number))

    async def _rows(self, query: Any) -> Sequence[Any]:
        return await self._database.run(lambda connection: connection.execute(query).all())


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _checked(name: str) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_ID_LENGTH):
        raise InvalidArgumentError(f"an id is 1 to {MAX_ID_LENGTH} printable characters, not {name!r:.300}")
    return name
