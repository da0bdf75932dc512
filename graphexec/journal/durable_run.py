"""One call of a function that has a journal: take the run, replay or run its body, and say how it ended."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from graphexec.compose.direct.dispatch import DirectExecutable
from graphexec.compose.durable import DurableCall, Paused, Question, Suspended
from graphexec.compose.resource import closing_on_failure
from graphexec.errors import OpError
from graphexec.journal.arguments import Arguments
from graphexec.journal.codec import Codec, UnstorableError
from graphexec.journal.database import Database
from graphexec.journal.history import History, JournalFailure
from graphexec.journal.lease import Lease
from graphexec.journal.log import Log
from graphexec.journal.replay import Replay
from graphexec.journal.schema import questions
from graphexec.runtime.execution.interceptor import Interceptor, chained
from graphexec.runtime.execution.tasks import uninterrupted

_MAX_ERROR = 2000


class DurableRun(DirectExecutable):
    """It serves one call, and so takes no values."""

    def __init__(self, database: Database, codec: Codec, run_id: str, call: DurableCall) -> None:
        super().__init__(call.session)
        self._database, self._codec, self._call = database, codec, call
        self._lease = Lease(database, run_id)
        self._log = Log(database, self._lease)

    async def results(self, values: Sequence[Any], interceptor: Interceptor | None = None) -> Sequence[Any]:
        inputs = Arguments(self._codec, [dict(self._call.arguments)])
        try:
            run = await self._lease.acquire(self._call.name, inputs.digest)
        except asyncio.CancelledError as error:
            await self._give_up(error)  # The claim may have gone through.
            raise
        if run.status == "done":
            return [inputs.replay(run.value, run.changes)]
        try:
            return [await self._run(uuid.UUID(run.namespace), inputs, interceptor)]
        except BaseException as error:
            inputs.restore()  # The caller can then resume with the same objects.
            if not isinstance(error, Paused) or error.run_id != self._lease.run_id:
                await self._give_up(error)
            raise

    async def _run(self, namespace: uuid.UUID, inputs: Arguments, interceptor: Interceptor | None) -> Any:
        await self._log.open()
        replay = Replay(History(self._log, self._codec), namespace, self._question)
        executable, values = self._call.start()
        try:
            async with closing_on_failure():
                [result] = await replay.run(executable.results(values, chained(interceptor, replay)))
        except JournalFailure as failure:
            raise failure.error from failure.error.__cause__
        except Suspended as suspended:
            await self._release("paused", [each._asdict() for each in suspended.questions])
            asked = [Question(each.id, self._codec.loads(each.value)) for each in suspended.questions]
            raise Paused(self._lease.run_id, asked) from None
        try:
            value, changes = self._codec.dumps(result), inputs.dump(None)[1]
        except UnstorableError as error:
            raise UnstorableError(f"the result of {self._call.name}: {error}") from None
        await self._release("done", [], value=value, changes=changes)
        return result

    async def _question(self, asked: str) -> Any:
        query = questions.select().where(questions.c.run == self._lease.run_id, questions.c.id == asked)
        return await self._database.run(lambda connection: connection.execute(query).first())

    async def _release(self, status: str, asked: Any = None, **values: Any) -> None:
        self._log.flush()
        await uninterrupted(self._lease.release(status, asked, **values))

    async def _give_up(self, error: BaseException) -> None:
        """If even this fails, the lease runs out by itself."""
        with suppress(OpError):
            if isinstance(error, Exception):
                text = f"{type(error).__name__}: {error}"[:_MAX_ERROR]
                await self._release("failed", error="".join(x if x.isprintable() else " " for x in text))
            else:
                await self._release("interrupted")
