"""`graphexec runs`."""

from __future__ import annotations

import asyncio
import json as json_text
import os
import pkgutil
import sys
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from cyclopts import App, Parameter
from rich.text import Text

import graphexec as gx
from graphexec.cli.options import Flag
from graphexec.cli.terminal import show, show_json
from graphexec.compose.durable import Status
from graphexec.errors import InvalidArgumentError, PathNotFoundError

app = App(name="runs", help="List, read, answer, draw and prune the durable runs in a journal.")

Location: TypeAlias = Annotated[str, Parameter(help="An SQLite file, or a postgresql:// URL.")]

_MAX_SHOWN = 100


@app.command(name="list")
def list_runs(journal: Location, /, *, status: Status | None = None, json: Flag = False) -> None:
    """List runs, the most recently active first."""
    runs = asyncio.run(_opened(journal).runs(status))
    if json:
        show_json(list(map(_as_json, runs)))
    elif runs:
        show(Text("\n".join(map(_line, runs))))


@app.command(name="show")
def show_run(journal: Location, run_id: str, /, *, json: Flag = False) -> None:
    """Print a run's records and open questions, with their values as they are stored."""

    async def read(opened: gx.Journal) -> tuple[gx.Run, list[gx.Record], Any]:
        records = [record async for record in opened.records(run_id)]
        return await opened.run(run_id), records, await opened._open_questions(run_id)

    run, records, questions = asyncio.run(read(_opened(journal)))
    if json:
        recorded = [{"address": x.address, "kind": x.kind, "value": json_text.loads(x.json)} for x in records]
        asked = [{"id": question, "value": json_text.loads(text)} for question, text in questions]
        return show_json(_as_json(run) | {"records": recorded, "questions": asked})
    lines = [f"  {each.kind} of {each.address}: {each.json:.{_MAX_SHOWN}}" for each in records]
    lines += [f"  question {question}: {text}" for question, text in questions]
    return show(Text("\n".join([_line(run), *lines])))


@app.command
def answer(journal: Location, run_id: str, question_id: str, value: str, /) -> None:
    """Answer a question with a value in JSON. The run goes on when its function is next called."""
    try:
        parsed = json_text.loads(value)
    except ValueError as error:
        raise InvalidArgumentError(f"an answer is JSON, such as true or '\"yes\"': {error}") from None
    asyncio.run(_opened(journal).answer(run_id, question_id, parsed))


@app.command
def draw(
    journal: Location, run_id: str, function: str, /, *, output: Annotated[Path, Parameter(alias="-o")]
) -> None:
    """Draw a run as .svg or .html. FUNCTION is MODULE:NAME, which is imported as `python -m` would."""
    sys.path.insert(0, os.getcwd())
    try:
        found = pkgutil.resolve_name(function)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidArgumentError(f"the function {function!r} cannot be imported: {error}") from error
    asyncio.run(_opened(journal).draw(run_id, found)).save(output)


@app.command
def prune(journal: Location, /, *, days: float, status: Status = "done") -> None:
    """Remove the runs with a status that have been inactive for this many days."""
    count = asyncio.run(_opened(journal).prune(timedelta(days=days), status))
    show(Text(f"Runs removed: {count:,}"))


def _opened(location: str) -> gx.Journal:
    if "://" not in location and not os.path.isfile(location):
        raise PathNotFoundError(f"there is no journal at {location!r}")
    return gx.Journal(location)


def _as_json(run: gx.Run) -> dict[str, Any]:
    return asdict(run) | {"created": run.created.isoformat(), "updated": run.updated.isoformat()}


def _line(run: gx.Run) -> str:
    line = f"{run.updated:%Y-%m-%d %H:%M:%S}Z  {run.status:11}  {run.function}  {run.id}"
    return f"{line}  {run.error}" if run.error else line
