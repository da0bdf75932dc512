"""One model's versions: which to load, which take traffic, and which to let go.

`update` lists the base path, loads what the policy asks for, and only then retires the rest. So a model
that has answered never stops: not for a broken version, a folder that vanishes, or a policy that names
a version that is not there.
"""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graphexec.errors import InvalidArgumentError, NotFoundError, OpError
from graphexec.graph import proto
from graphexec.serve.admission import Admission
from graphexec.serve.config import ModelConfig
from graphexec.serve.status import OK, Status, message_of, status_of
from graphexec.serve.storage import Listing, Storage
from graphexec.serve.version import Version
from graphexec.system import heap

log = logging.getLogger(__name__)

_ENDED_VERSIONS_SHOWN = 16

Load: TypeAlias = Callable[[str, int, Storage, str, Listing], Awaitable[Version]]


@dataclass
class _Attempts:
    """What is known of a folder that has yet to load, for as long as its files stay the same."""

    listing: Listing
    failures: int = 0
    retry_at: float = 0.0


class _Source(NamedTuple):
    """Where a version was loaded from, and the files that were there."""

    base_path: str
    folder: str
    listing: Listing


@dataclass
class _State:
    name: str
    status: Status = OK
    message: str = ""


class Model:
    def __init__(self, config: ModelConfig, admission: Admission, load: Load) -> None:
        self.config, self._admission, self._options, self._load = config, admission, admission.options, load
        self.latest: Version | None = None
        self.problem: OpError | None = None  # what last went wrong
        self._available: dict[int, Version] = {}
        self._sources: dict[int, _Source] = {}  # of each of those
        self._labels: dict[str, int] = {}
        self._states: dict[int, _State] = {}
        self._attempts: dict[str, _Attempts] = {}
        self._draining: set[asyncio.Task[None]] = set()

    def find(self, number: int | None, label: str | None) -> Version | None:
        if label is not None:
            number = self._labelled(label)
        return self.latest if number is None else self._available.get(number)

    def _labelled(self, label: str) -> int:
        if label not in self._labels:
            raise InvalidArgumentError(f"Unrecognized servable version label: {label!r:.100}")
        return self._labels[label]

    def status(self, number: int | None, label: str | None) -> proto.Message:
        """Return a GetModelStatusResponse, for one version or for all, newest first."""
        number = number if label is None else self._labelled(label)
        response = proto.GetModelStatusResponse()
        for each, state in sorted(self._states.items(), reverse=True):
            if number in (None, each):
                status = {"error_code": state.status.code, "error_message": state.message}
                response.model_version_status.add(version=each, state=state.name, status=status)
        if not response.model_version_status:
            what = "any versions" if number is None else f"version {number}"
            raise NotFoundError(f"Could not find {what} of model {self.config.name}")
        return response

    async def update(self, settle: bool) -> None:
        """If `settle`, a folder is loaded only once two updates in a row have seen the same files in it."""
        config, storage = self.config, Storage(self.config.base_path)
        wanted: set[int] = set()
        try:
            folders = await asyncio.to_thread(storage.versions)
            # A folder that goes and comes back may hold another model.
            self._sources = {each: self._sources[each] for each in self._sources.keys() & folders.keys()}
            allowed = folders.keys() if config.specific is None else folders.keys() & config.specific
            if not allowed:
                raise NotFoundError(f"{config.base_path!r} has no SavedModel, and no version to serve")
            self._attempts = {each: self._attempts[each] for each in self._attempts.keys() & folders.values()}
            for number in sorted(allowed, reverse=True):
                if len(wanted) == config.latest:
                    break
                if await self._provide(storage, number, folders[number], settle):
                    wanted.add(number)
        except OpError as error:
            self._note(error, f"Cannot list the versions of {config.name!r}")
        self._move_labels()
        if wanted:
            self._retire(self._available.keys() - wanted - set(self._labels.values()))

    async def _provide(self, storage: Storage, number: int, folder: str, settle: bool) -> bool:
        """Say whether a version is available from this folder, having tried to load it if that is due."""
        source = self._sources.get(number)
        if source and (source.base_path, source.folder) != (storage.base_path, folder):
            source = None
        try:
            if source and not await asyncio.to_thread(storage.assets_have_grown, folder, source.listing):
                return True
            listing = await asyncio.to_thread(storage.listing, folder)
        except OpError as error:
            self._note(error, f"Cannot list version {number} of {self.config.name!r}")
            return source is not None
        return await self._load_if_due(storage, number, folder, listing, settle) or source is not None

    async def _load_if_due(
        self, storage: Storage, number: int, folder: str, listing: Listing, settle: bool
    ) -> bool:
        if (attempts := self._attempts.get(folder)) is None or attempts.listing != listing:
            attempts = self._attempts[folder] = _Attempts(listing)
            if settle:
                return False
        if time.monotonic() < attempts.retry_at:
            return False
        self._show(number, _State("LOADING"))
        try:
            version = await self._load(self.config.name, number, storage, folder, listing)
        except Exception as error:
            self._fail(number, attempts, error)
            return False
        del self._attempts[folder]
        self._retire(self._available.keys() & {number})
        self._available[number], self._sources[number] = version, _Source(storage.base_path, folder, listing)
        self._states[number], self.latest = _State("AVAILABLE"), self._available[max(self._available)]
        self.problem = None
        log.info("Serving %s, from %r.", version, folder)
        return True

    def _fail(self, number: int, attempts: _Attempts, error: Exception) -> None:
        attempts.failures += 1
        gives_up = attempts.failures > self._options.max_num_load_retries
        wait = math.inf if gives_up else self._options.load_retry_interval_micros / 1e6
        attempts.retry_at = time.monotonic() + wait
        self._show(number, _State("END", status_of(error), message_of(error)))
        self._note(error, f"Cannot load version {number} of {self.config.name!r}")

    def _note(self, error: Exception, what: str) -> None:
        """Log a problem once, not at each poll. The copy has no traceback to keep a model's weights alive."""
        problem = (type(error) if isinstance(error, OpError) else OpError)(f"{what}: {message_of(error)}")
        if str(problem) != str(self.problem):
            log.warning("%s", problem)
        self.problem = problem

    def _show(self, number: int, state: _State) -> None:
        """Record the state of a version, unless another of the same number is being served."""
        if number not in self._available:
            self._states[number] = state
        ended = sorted(each for each, state in self._states.items() if state.name == "END")
        for each in ended[:-_ENDED_VERSIONS_SHOWN]:
            del self._states[each]

    def _move_labels(self) -> None:
        """A label stays where it was until its new version is available."""
        self._labels = {
            label: number if number in self._available else self._labels.get(label, number)
            for label, number in self.config.labels.items()
        }

    def _retire(self, numbers: set[int]) -> None:
        for number in numbers:
            self._sources.pop(number, None)
            self._states[number] = _State("UNLOADING")
            self._draining.add(task := asyncio.create_task(self._drain(self._available.pop(number))))
            task.add_done_callback(self._drained)
        self.latest = self._available[max(self._available)] if self._available else None

    async def _drain(self, version: Version) -> None:
        await version.close(self._admission)
        if self._states.get(version.number) == _State("UNLOADING"):
            self._show(version.number, _State("END"))
        log.info("Unloaded %s.", version)

    def _drained(self, task: asyncio.Task[None]) -> None:
        """A graph has cycles, which would hold its weights until the next full collection."""
        self._draining.discard(task)
        if self.latest:  # Else this model has closed, and its owner sees to that.
            heap.release_unused()

    async def close(self) -> None:
        """Take no more requests, and wait for those that are running."""
        self._retire(set(self._available))
        await asyncio.gather(*self._draining)
