"""What each of a body's calls is to a journal, which learns it from an attr of the call's node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from graphexec.compose.direct import tracebacks
from graphexec.compose.direct.pending import Call
from graphexec.compose.direct.sharing import Sharing
from graphexec.compose.durable import ask_nobody
from graphexec.compose.mistakes import mistake
from graphexec.compose.op import call_on_loop
from graphexec.compose.recording import close_scope
from graphexec.compose.resource import enter_resource, new_scope

TERMS = "_terms"


class Role(Enum):
    OP = auto()  # also a model, or one of TensorFlow's ops that is not pure
    METHOD = auto()  # a call of a stand-in
    ASK = auto()
    ENTER = auto()  # a resource
    CLOSE = auto()  # the resources of a block
    READ = auto()  # an operator, an item or an attribute
    WRITE = auto()  # an assignment to an item or an attribute, or an operator in place
    FLOW = auto()


@dataclass
class ResourceBlock:
    """The calls from a `gx.resource` to the end of its scope. A journal holds their records until then."""

    place: str
    sharing: Sharing
    records: list[Any] = field(default_factory=list)
    has_acted: bool = False
    _handles: list[int] = field(default_factory=list)

    def add_handle(self, value: Any) -> None:
        if id(value) not in self.sharing.handles:
            self.sharing.handles[id(value)] = value
            self._handles.append(id(value))

    def close(self) -> list[Any]:
        """Forget its handles, and give up its records."""
        while self._handles:
            del self.sharing.handles[self._handles.pop()]
        records, self.records, self.has_acted = self.records, [], False
        return records

    def check_may_pause(self) -> None:
        if self.has_acted:
            raise mistake(
                "The run cannot pause while this resource is open: the ops that follow it would run again.",
                "Move it and its ops into a gx.function of their own, or open it outside the run.",
                self.place,
            )


class Terms(NamedTuple):
    role: Role
    name: str
    sharing: Sharing
    block: ResourceBlock | None
    keywords: Sequence[str]  # the names of its last inputs
    is_local: bool  # Its first input is its own function, which was made in a body.


_ROLES = {id(call_on_loop): Role.METHOD, id(ask_nobody): Role.ASK, id(enter_resource): Role.ENTER}


def describe(calls: Iterable[Call], sharing: Sharing) -> Iterator[Terms]:
    """Yield the terms of each call. Of nested blocks only the outermost counts."""
    block, depth = None, 0
    for call in calls:
        role = _ROLES.get(id(call.function)) or _role_of(call)
        if call.function is new_scope:
            block = block if depth else ResourceBlock(tracebacks.place_of(call.site), sharing)
            depth += 1
        elif call.function is close_scope and not (depth := depth - 1):
            role = Role.CLOSE
        inside = block if depth or role is Role.CLOSE else None
        yield Terms(role, call.name, sharing, inside, call.keywords, call.is_local_op)


def _role_of(call: Call) -> Role:
    if call.op != "PyCall":
        return Role.FLOW
    if call.reports or (call.has_effect and call.awaits):
        return Role.OP
    return Role.WRITE if call.has_effect else Role.READ
