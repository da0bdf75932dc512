"""Taking back what a body stored after a call that then failed, since Python would never have got there."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from graphexec.compose import nests
from graphexec.compose.direct.containers import ABSENT, changed_keys, kind_of, set_item
from graphexec.compose.direct.loads import Load, loads_of
from graphexec.compose.direct.loans import variables_in
from graphexec.compose.direct.pending import Pending
from graphexec.compose.direct.reach import resolve
from graphexec.compose.mistakes import is_users_frame
from graphexec.compose.recording import Site
from graphexec.compose.stand_ins import UNKNOWN

_MAX_KEYS = 64  # A larger dict is noted only once.


@dataclass
class _History:
    container: Any
    states: dict[int, Any] = field(default_factory=dict)  # at each call: a list's length, or else the items
    last: Any = None  # as the body left it


class Undo:
    """It knows the lists, dicts and objects that later lines of a body store into by name."""

    def __init__(self) -> None:
        self._histories: dict[int, _History] = {}

    def note(self, index: int, stores: list[tuple[FrameType, list[Load]]]) -> None:
        for frame, loads in stores:
            variables = variables_in(frame)
            for load in loads:
                value = resolve(load, variables)[0]
                if isinstance(value, list):
                    self._history(value).states[index] = len(value)
                elif (
                    (kind := kind_of(value))
                    and kind.put
                    and (isinstance(value, dict) or hasattr(value, "__dict__"))
                ):
                    states = self._history(value).states
                    if not (states and isinstance(value, dict) and len(value) > _MAX_KEYS):
                        states[index] = _items(value)

    def _history(self, container: Any) -> _History:
        if id(container) not in self._histories:
            self._histories[id(container)] = _History(container)
        return self._histories[id(container)]

    def seal(self) -> None:
        for history in self._histories.values():
            first = next(iter(history.states.values()))
            history.last = history.container[first:] if type(first) is int else _items(history.container)

    def revert(self, failed: int | None) -> None:
        """Take back what followed the call that failed, and whatever holds a result that will not come."""
        for history in self._histories.values():
            first = next(iter(history.states.values()))
            then = history.states.get(-1 if failed is None else failed)
            revert = _revert_list if type(first) is int else _revert_keys
            revert(history.container, first, then, history.last)


def stores_after(site: Site) -> list[tuple[FrameType, list[Load]]]:
    found = ((frame, loads_of(frame.f_code).stores_after(at)) for frame, at in site if is_users_frame(frame))
    return [(frame, loads) for frame, loads in found if loads]


def _items(container: Any) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else vars(container))


def _is_void(value: Any) -> bool:
    return nests.holds(value, lambda each: type(each) is Pending and each._call.value is UNKNOWN)


def _revert_list(items: list[Any], first: int, then: int | None, added: list[Any]) -> None:
    """Other calls may have added items of their own since."""
    at = len(items)
    for position, item in reversed(list(enumerate(added, first))):
        if (then is not None and position >= then) or _is_void(item):
            found = next((each for each in reversed(range(at)) if items[each] is item), None)
            if found is not None:
                del items[at := found]


def _revert_keys(container: Any, first: Any, then: Any, last: Any) -> None:
    now = _items(container)
    for key in changed_keys(first, last):
        if now.get(key, ABSENT) is last.get(key, ABSENT):
            states = (each for each in (last if then is None else then, first) if not _is_void(each.get(key)))
            if (value := next(states, {}).get(key, ABSENT)) is not now.get(key, ABSENT):
                set_item(container, key, value)
