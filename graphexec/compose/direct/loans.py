"""The real objects that a body lends to its calls, which run only once the body has ended.

If the body changes one afterwards, the call gets a copy. If the call changes one that a later line may have
read, or if the body goes on to use one that cannot be seen into, the function is refused. So it is if either
would miss the other's change to a variable that both name: see `outer_state.py`.
"""

from __future__ import annotations

import logging
import threading
from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from graphexec.compose import bytecode
from graphexec.compose.direct import tracebacks
from graphexec.compose.direct.containers import INSTANCE, Change, Entry, kind_of
from graphexec.compose.direct.loads import Load, loads_of
from graphexec.compose.direct.outer_state import OuterState, Uses, shared_uses
from graphexec.compose.direct.outer_variables import OuterVariables
from graphexec.compose.direct.pending import Call
from graphexec.compose.direct.purity import is_read_only, only_reads
from graphexec.compose.direct.reach import Search, Variables, resolve
from graphexec.compose.direct.snapshot import Snapshot
from graphexec.compose.mistakes import is_library, is_users_frame, mistake, quoted
from graphexec.graph.attrs import listed

_RUNS_LATER = "but that call only runs once the function's body has ended."
_RETURN_IT = "Have the op return the object, and use that result instead."


class Position(NamedTuple):
    """A frame in the middle of a call, with its variables as they were then."""

    frame: FrameType
    offset: int
    variables: Variables


class Loans:
    def __init__(self, function: Any, clean: dict[int, Any]) -> None:
        self._function, self._clean = function, clean
        self._calls: list[Call] = []
        self._variables: OuterVariables | None = None  # the body's own
        self._shared: list[tuple[Call, OuterState]] = []
        self._spoiled: set[Call] = set()  # the calls that would see what a later line did to outer state
        self._reaches: dict[int, Any] = {}
        self._first_calls: dict[FrameType, int] = {}
        self._given: defaultdict[tuple[FrameType, int], set[int]] = defaultdict(set)  # by each helper's call

    def lend(self, call: Call) -> None:
        """Take a snapshot of a call's arguments. It is exact if the body may touch large data in them."""
        call.snapshot = Snapshot(call.args, self._clean)
        if not (call.snapshot.objects or call.snapshot.mutable()):
            return
        self._note_positions(call)
        if large := call.snapshot.large():
            search = Search(large, None)
            loads = self._later_loads(call) if only_reads(self._function) else _all_loads(call.positions)
            if any(search.load(frame.f_code, load, known, may_return=True) for frame, load, known in loads):
                call.snapshot = Snapshot(call.args, exact=True)
        if call.snapshot.objects:
            _refuse_use_of_opaque_objects(call)

    def share(self, call: Call, variables: OuterVariables) -> None:
        """Watch those of a call's outer variables that the body reaches too."""
        if self._variables is None:
            self._variables = OuterVariables([self._function], into_ops=False)
        frames = (frame for frame, _ in call.site if is_users_frame(frame))
        local_values = (value for frame in frames for value in frame.f_locals.values())
        by_call, by_body = shared_uses(variables, self._variables, local_values)
        if any(use for _, use in by_call + by_body):
            call.snapshot = call.snapshot or Snapshot(call.args)
            self._note_positions(call)
            call.outer_state = self._state(call, by_call)
            self._shared.append((call, self._state(call, by_body)))

    def _state(self, call: Call, uses: Uses) -> OuterState:
        """Noting all of some large data at each call is worth it only if a later line may touch that."""
        state = OuterState.changed_by(uses, call.snapshot.entries)
        if (large := state.large()) and self._later_touch(call, large, is_deep=False):
            return OuterState.changed_by(uses, call.snapshot.entries, exact=True)
        return state

    def _note_positions(self, call: Call) -> None:
        if not call.positions:
            self._calls.append(call)
            call.positions = [
                Position(frame, at, variables_in(frame)) for frame, at in call.site if is_users_frame(frame)
            ]

    def seal(self, calls: Sequence[Call]) -> None:
        """Find what the body has changed."""
        for call in calls if self._calls else ():
            for depth, (frame, offset) in enumerate(call.site):
                self._first_calls.setdefault(frame, call.index)
                if depth and call.snapshot is not None:
                    self._given[frame, bytecode.instruction_at(frame.f_code, offset).offset] |= {
                        *call.snapshot.entries
                    }
        lent, self._calls = self._calls, []
        for call in lent:
            for entry in call.snapshot.mutable():
                if (changes := entry.changes()) and None in changes[0] and self._is_the_bodys(call, changes):
                    call.snapshot.stale[id(entry.value)] = changes
        while self._shared:
            call, state = self._shared.pop()
            changes = state.changes()
            if changes and self._is_the_bodys(call, changes) and self.may_touch(call, changes):
                self._spoiled.add(call)

    def _is_the_bodys(self, call: Call, changes: Sequence[Change]) -> bool:
        """Where there are other threads, one of those may have made a change."""
        is_rebinding = changes[0][0] is None
        return is_rebinding or threading.active_count() == 1 or bool(self._later_touch(call, changes))

    def check_outer_state(self, call: Call) -> None:
        """Refuse the function if a later line has changed a variable that a call is about to use."""
        if call in self._spoiled:
            raise mistake(
                f"A later line changes a variable that {call.name!r} uses, {_RUNS_LATER}",
                "Pass the value as an argument, or make the later change inside a @gx.op.",
                tracebacks.place_of(call.site),
            )

    def check_reads(self, call: Call, changes: Collection[Change], is_deep: bool = True) -> None:
        """Refuse the function if a later line may have read what a call has changed."""
        if place := self._later_touch(call, changes, is_deep):
            raise mistake(
                f"This reads an object that {call.name!r} changes, {_RUNS_LATER}", _RETURN_IT, place
            )

    def may_touch(self, call: Call, changes: Collection[Change], sets: bool = False) -> bool:
        """Say whether a call's own code may read these, or with `sets` may have been what changed them."""
        search = Search(changes, self._reaches, True, sets)
        if call.op != "PyCall":
            return any(search.value(x) for each in call.args for x in listed(each))
        keywords = zip(reversed(call.keywords), reversed(call.args), strict=False)
        return search.call(*call.python(), dict(keywords))

    def _later_touch(self, call: Call, changes: Collection[Change], is_deep: bool = True) -> str | None:
        """Return the place of a later line that may touch these."""
        for frame, load, variables in self._later_loads(call):
            # A helper that was given the object for an op is searched through its own frame.
            given = () if load.is_indexed else self._given.get((frame, load.consumer.offset), ())
            search = Search(
                [each for each in changes if each[0] not in given], self._reaches, is_deep=is_deep
            )
            if search.load(frame.f_code, load, variables, may_return=True):
                return _place(frame, load)
        return None

    def _later_loads(self, call: Call) -> Iterator[tuple[FrameType, Load, Variables]]:
        for frame, offset, then in call.positions:
            now = variables_in(frame)
            for load, is_same in loads_of(frame.f_code).after(offset):
                # Of the variables that are bound later, only a function can reach an object unseen.
                if is_same or type(now.get(load.name)) is FunctionType:
                    yield frame, load, then if is_same and then.get(load.name) is not None else now
        later = (frame for frame, first in self._first_calls.items() if first > call.index)
        yield from _all_loads(
            Position(frame, 0, variables_in(frame)) for frame in later if is_users_frame(frame)
        )


def _all_loads(positions: Any) -> Iterator[tuple[FrameType, Load, Variables]]:
    return ((frame, load, known) for frame, _, known in positions for load in loads_of(frame.f_code).every)


def variables_in(frame: FrameType) -> Variables:
    return ChainMap(dict.fromkeys(frame.f_code.co_varnames) | frame.f_locals, frame.f_globals)


def _place(frame: FrameType, load: Load) -> str:
    return quoted(frame.f_code.co_filename, bytecode.line_at(frame.f_code, load.offset))


def _refuse_use_of_opaque_objects(call: Call) -> None:
    """A connection, a file or a DataFrame may change with nothing to show for it."""
    lent = set(map(id, call.snapshot.objects))
    for frame, offset, variables in call.positions:
        for load in loads_of(frame.f_code).uses_after(offset):
            value, keys = resolve(load, variables)
            if id(value) in lent and _is_opaque(value, frame) and _may_change(value, keys, load, frame):
                raise mistake(
                    f"This uses a {type(value).__name__} after giving it to {call.name!r}, {_RUNS_LATER}",
                    _RETURN_IT,
                    _place(frame, load),
                )


def _is_opaque(value: Any, frame: FrameType) -> bool:
    hashing: Any = type(value).__hash__
    is_inert = isinstance(value, ModuleType | type | FunctionType | logging.Logger)
    return hashing in (None, object.__hash__) and not is_inert and is_library(type(value).__module__, frame)


def _may_change(value: Any, keys: Sequence[Any], load: Load, frame: FrameType) -> bool:
    if not load.consumer.opname.startswith("CALL"):
        return bool(keys) or load.consumer.opname != "STORE_ATTR" or kind_of(value) is not INSTANCE
    if hasattr(type(value), "__array__"):  # The methods of tables and tensors make new ones, unless told.
        return any("inplace" in each for each in frame.f_code.co_consts if type(each) is tuple)
    return bool(keys) and not is_read_only(keys[-1])


def changed_twice(call: Call) -> Exception:
    return mistake(
        f"The function changes an argument of this call afterwards, {_RUNS_LATER}",
        "Make the later change inside a @gx.op, or on the object as this call's op returns it.",
        tracebacks.place_of(call.site),
    )


def originals(call: Call) -> list[Entry]:
    """Return, as they now are, the containers that a call is about to get as themselves."""
    lent = call.snapshot.mutable() if call.positions else ()
    return [entry.refreshed() for entry in lent if id(entry.value) not in call.snapshot.stale]
