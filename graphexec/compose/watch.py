"""Watching a body run, an instruction at a time, for the things that a stand-in cannot intercept.

- `x is None`, `type(x)` and `match x` look at the stand-in itself, and would silently get the wrong answer.
- An `except` may hide the error with which other code refused a stand-in.
- A coroutine that is dropped would have had an effect.

This is slow, so a body is watched on its first run, and again only if its code has such a test or a `try`,
or names a function or a method that has such a test.
A debugger or a coverage tool has the trace function to itself, so under one nothing is watched.
"""

from __future__ import annotations

import gc
import inspect
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from graphexec.compose import bytecode
from graphexec.compose.mistakes import is_library, is_users, is_users_frame, not_awaited, quoted, users_frame
from graphexec.compose.stand_ins import (
    NAME_IN_ERRORS,
    TEST_INSIDE,
    UNKNOWN,
    is_stand_in,
    needed_by,
    needs_value,
)
from graphexec.compose.wrapper import unwrapped

_TESTS = ("IS_OP", "MATCH_SEQUENCE", "MATCH_MAPPING")
_BLIND_BUILTINS = ("type", "id", "callable")
_MAX_DEPTH = 4
_MAX_PROBES = 16  # for one test in one run, since each takes time in the number of stand-ins


@dataclass
class History:
    """What watching one body has found."""

    is_new: bool = True
    has_tests: bool = False
    names_tests: bool | None = None  # itself, or through the globals and methods that it names


history_of = bytecode.per_code(lambda code: History())


class _Probe(NamedTuple):
    references: int  # to all stand-ins, before a test
    collections: object  # A garbage collection may drop references too.
    instructions: int  # how many more belong to the test
    place: tuple[str, int]


class Watch:
    def __init__(self, history: History, stand_ins: list[Any]) -> None:
        self._stand_ins = stand_ins  # all that the body has been given so far
        self._history = history
        self._outermost: FrameType | None = None
        self._probe: _Probe | None = None
        self._probes: Counter[tuple[int, int]] = Counter()

    @classmethod
    def if_needed(cls, history: History, stand_ins: list[Any], given: Iterable[Any] = ()) -> Watch | None:
        """`given` are the body and its arguments."""
        is_needed = history.is_new or history.has_tests or any(map(_leads_to_tests, given))
        return cls(history, stand_ins) if is_needed and sys.gettrace() is None else None

    def __enter__(self) -> None:
        sys._getframe().f_trace_opcodes = True  # Python 3.12 must know beforehand that some frame wants this.
        sys.settrace(self._on_call)

    def __exit__(self, kind: object, *exception: object) -> None:
        if sys.gettrace() == self._on_call:  # Else a breakpoint has taken over.
            sys.settrace(None)
        self._history.is_new &= kind is not None
        self._stand_ins, self._outermost = [], None

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if not is_users_frame(frame):
            if code.co_name == "_warn_unawaited_coroutine":
                not_awaited(frame.f_locals[code.co_varnames[0]])
            return None
        self._outermost = self._outermost or frame
        has_tests = bool(_tests(code))
        if not (has_tests or "POP_EXCEPT" in bytecode.opnames(code)):
            return None
        if not is_library(frame.f_globals.get("__name__"), self._outermost):
            self._history.has_tests = True
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = self._on_event, False, has_tests
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if (probe := self._probe) is not None:
            self._probe = (
                probe._replace(instructions=probe.instructions - 1) if probe.instructions > 1 else None
            )
            if probe.collections == gc.get_count()[1:] and probe.references != self._references():
                raise _blind(quoted(*probe.place))
        if event == "opcode" and frame.f_lasti in _tests(frame.f_code):
            self._check_test(frame)
        elif event == "exception" and self._stand_ins and NAME_IN_ERRORS in str(argument[1]):
            needed_by(argument[1], quoted((own := users_frame()).f_code.co_filename, own.f_lineno))
        return self._on_event

    def _check_test(self, frame: FrameType) -> None:
        """An operand that is not a plain variable is a stand-in if the test lets go of a reference to one."""
        test = id(frame.f_code), frame.f_lasti
        names, is_plain = _tests(frame.f_code)[frame.f_lasti]
        if not self._stand_ins:
            return
        if any(is_stand_in(value := _variable(frame, name)) and value._known() is UNKNOWN for name in names):
            raise _blind()
        if not is_plain and self._probes[test] < _MAX_PROBES:
            self._probes[test] += 1
            # A pattern leaves its subject on the stack. If it fails, a jump and a pop follow.
            length = 3 if bytecode.running(frame).opname.startswith("MATCH") else 1
            place = (own := users_frame()).f_code.co_filename, own.f_lineno
            self._probe = _Probe(self._references(), gc.get_count()[1:], length, place)

    def _references(self) -> int:
        return sum(map(sys.getrefcount, self._stand_ins))


def _leads_to_tests(value: Any, depth: int = 0) -> bool:
    """Say whether a user's function may reach a test on a path that no watched run has taken."""
    function, owner = _python_of(value)
    if function is None or depth > _MAX_DEPTH:
        return False
    history, code = history_of(function.__code__), function.__code__
    cells = [each for cell in function.__closure__ or () for each in gc.get_referents(cell)]
    if history.names_tests is None:
        history.names_tests = False  # It may call itself.
        names = bytecode.names_used(code)
        named = [function.__globals__[name] for name in names if name in function.__globals__]
        members = (inspect.getattr_static(x, name, None) for x in (owner, *cells, *named) for name in names)
        history.names_tests = any(map(_tests, bytecode.with_inner_code(code))) or any(
            _leads_to_tests(each, depth + 1) for each in (*named, *members)
        )
    return history.names_tests or any(_leads_to_tests(x, depth + 1) for x in cells if x is not value)


def _python_of(value: Any) -> tuple[FunctionType | None, Any]:
    """Return the function that a body would run by calling a value, and the object that it is bound to."""
    value, owner = unwrapped(value), None
    if type(value) is MethodType:
        value, owner = value.__func__, value.__self__
    if type(value) is not FunctionType:
        return None, None
    is_own = is_users(value.__globals__.get("__name__")) and "-packages" not in value.__code__.co_filename
    return (value, owner) if is_own else (None, None)


def _blind(place: str = "") -> Exception:
    return needs_value("`is`, `type` or `match`", TEST_INSIDE, place)


def _variable(frame: FrameType, name: str) -> Any:
    variables = frame.f_locals
    return variables[name] if name in variables else frame.f_globals.get(name)


@bytecode.per_code
def _tests(code: CodeType) -> dict[int, tuple[tuple[str, ...], bool]]:
    """Return, for each test, the variables that are its operands, and whether it has no others."""
    is_generated = code.co_name == "__init__" and code.co_filename.startswith("<")  # as a dataclass's is
    may_test = any(map(_is_test, bytecode.opnames(code))) or not set(_BLIND_BUILTINS).isdisjoint(
        code.co_names
    )
    listed, tests = bytecode.instructions(code) if may_test and not is_generated else [], {}
    for at, each in enumerate(listed[2:], 2):
        earlier, last = listed[at - 2 : at]
        if each.opname == "CALL" and earlier.opname == "LOAD_GLOBAL" and earlier.argval in _BLIND_BUILTINS:
            tests[each.offset] = bytecode.variables_loaded(last), True
        elif _is_test(each.opname):
            is_pair = each.opname == "IS_OP" and len(bytecode.variables_loaded(last)) < 2 and _is_plain(last)
            operands = [earlier, last] if is_pair else [last]
            names = [name for operand in operands for name in bytecode.variables_loaded(operand)]
            tests[each.offset] = (
                tuple(names[-2 if each.opname == "IS_OP" else -1 :]),
                all(map(_is_plain, operands)),
            )
    return tests


def _is_test(opname: str) -> bool:
    return opname in _TESTS or opname.endswith("_NONE")


def _is_plain(instruction: Any) -> bool:
    return instruction.opname == "LOAD_CONST" or bool(bytecode.variables_loaded(instruction))
