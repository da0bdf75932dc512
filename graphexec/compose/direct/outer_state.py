"""The state that a call and its body both reach by name, and that one of them may change.

The call runs after the body has ended. So neither may change what the other was to see: a later line of the
body would miss the call's change, and the call would see a later line's. Most ops share nothing with their
body, and then nothing is watched.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

from graphexec.compose.direct.containers import Change, Entry
from graphexec.compose.direct.outer_variables import OuterVariable, OuterVariables, Use
from graphexec.compose.direct.pending import ATOMS
from graphexec.compose.direct.snapshot import Snapshot, large_among

Uses: TypeAlias = list[tuple[OuterVariable, Use]]

_CHANGES_VALUE = Use.STORES | Use.MAY_CHANGE


class OuterState:
    """Some variables, and the containers in their values, as they were at one moment."""

    def __init__(self, variables: Collection[OuterVariable], entries: Iterable[Entry]) -> None:
        self._values, self._entries = [(each, each.value) for each in variables], list(entries)

    @classmethod
    def changed_by(cls, uses: Uses, lent: Collection[int], exact: bool = False) -> OuterState:
        """Note all that these uses may change, but for the containers that are `lent` as arguments.

        Large data is known only by its length, unless this is `exact` and some code stores into it by name.
        """
        entries: dict[int, Entry] = {}
        for variable, use in uses:
            if use & _CHANGES_VALUE:
                entries |= Snapshot([variable.value], exact=exact and Use.STORES in use).entries
        rebound = [each for each, use in uses if Use.REBINDS in use and id(each.holder) not in lent]
        return cls(rebound, (x for key, x in entries.items() if x.kind.is_mutable and key not in lent))

    def large(self) -> list[Change]:
        return large_among(self._entries)

    def __bool__(self) -> bool:
        return bool(self._values or self._entries)

    def refreshed(self) -> OuterState:
        return OuterState([each for each, _ in self._values], (each.refreshed() for each in self._entries))

    def changes(self) -> list[Change]:
        rebound = [each for each, value in self._values if each.value is not value]
        changes: list[Change] = [(at, each.name) for each in rebound for at in (None, id(each.owner))]
        return changes + [change for entry in self._entries for change in entry.changes()]


def shared_uses(
    of_call: OuterVariables, of_body: OuterVariables, local_values: Iterable[Any]
) -> tuple[Uses, Uses]:
    """Return the call's variables that the body reaches too, with the call's uses and with the body's."""
    by_value = dict.fromkeys(map(id, local_values), Use.MAY_CHANGE)
    for each in of_body.values():
        by_value[id(each.value)] = by_value.get(id(each.value), Use.READS) | (each.use & _CHANGES_VALUE)
    by_body = []
    for key, variable in of_call.items():
        use = None if type(value := variable.value) in ATOMS else by_value.get(id(value))
        if use is not None or key in of_body:
            by_body.append((variable, (use or Use.READS) | of_body.use_of(key)))
    return [(variable, variable.use) for variable, _ in by_body], by_body
