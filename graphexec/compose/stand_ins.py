"""What the stand-ins of both recorders have in common: the things that they cannot do."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from itertools import islice
from traceback import walk_tb
from types import FrameType
from typing import Any

import numpy as np

from graphexec.compose import bytecode
from graphexec.compose.mistakes import TraceError, is_library, is_users_frame, mistake, package_of, quoted
from graphexec.runtime.runnable import call_recorder

UNKNOWN: Any = object()
NAME_IN_ERRORS = "<result still to come>"  # Code that refuses a stand-in names its class.

# Python's operators, each with NumPy's name for it.
REFLECTED = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul, "xor": np.bitwise_xor,
    "and": np.bitwise_and, "or": np.bitwise_or, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
UNREFLECTED = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip


def needs_value(what: str, fix: str, place: str = "") -> TraceError:
    return mistake(f"{what} needs a value that is not known until an op has run.", fix, place)


def needed_by(error: BaseException, place: str = "") -> TraceError:
    """Return the refusal for an error that a stand-in caused, and that its value might not have."""
    frames = [each for each in walk_tb(error.__traceback__) if is_users_frame(each[0])]
    own = [each for each in frames if not is_library(each[0].f_globals.get("__name__"), frames[0][0])]
    place = place or (quoted(own[-1][0].f_code.co_filename, own[-1][1]) if own else "")
    return needs_value("This call", "Make it through gx.op(...), or inside a @gx.op.", place)


def _needing_value(function: Callable[..., Any], what: str, fix: str) -> Callable[..., Any]:
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        if (value := self._known()) is UNKNOWN:
            raise needs_value(what, fix)
        return function(value, *args, **kwargs)

    return method


_TEXT = (
    "`str`, `repr` or an f-string",
    'Build the text inside a @gx.op, or with gx.op("Hello {}".format)(value).',
)
_NUMBER = (
    "`int`, `float`, `range` or indexing a list",
    "Use gx.for_loop(0, n, 1, body, state) to count, gx.case to choose, or do it inside a @gx.op.",
)
TEST_INSIDE = "Test it inside a @gx.op, or in a branch or a body that is given the value."


class StandIn:
    """Stands for a result that is still to come."""

    __slots__ = ()

    def _known(self) -> Any:
        """Return the value if it is known after all, and otherwise UNKNOWN."""
        return UNKNOWN

    def _describe(self) -> str:
        return "<a result that is still to come>"

    def _unpack(self, count: int) -> list[Any]:
        raise needs_value("Unpacking", "")

    __bool__ = _needing_value(
        bool,
        "`if`, `while`, `and`, `or` or `not`",
        "Use gx.cond(value, then, otherwise) or gx.while_loop(condition, body, state), "
        "and combine tests with gx.and_, gx.or_ and gx.not_.",
    )
    __str__, __format__ = _needing_value(str, *_TEXT), _needing_value(format, *_TEXT)
    __int__, __float__ = _needing_value(int, *_NUMBER), _needing_value(float, *_NUMBER)
    __index__ = _needing_value(operator.index, *_NUMBER)
    __len__ = _needing_value(len, "`len`", "Use gx.op(len)(value), or value.shape[0] for a tensor.")
    __contains__ = _needing_value(operator.contains, "`in`", TEST_INSIDE)
    __hash__ = _needing_value(hash, "A dict key or a member of a set", "Look it up inside a @gx.op.")
    __array__ = _needing_value(
        np.asarray, "np.array or np.asarray", "Use gx.tensor(value, dtype), or a @gx.op."
    )
    _as_text = _needing_value(repr, *_TEXT)
    _class = _needing_value(type, "`isinstance` or `match`", TEST_INSIDE)
    _iterate = _needing_value(
        iter, "`for` or `*`", "Use gx.map(function, items), or gx.scan(body, state, items) to go in order."
    )

    def __await__(self) -> Any:
        raise mistake(
            "`await` has no place in a gx.function.", "Drop the `await`: each op is awaited for you."
        )

    def __repr__(self) -> str:
        is_recording = call_recorder.get() is not None and not _is_debugger(sys._getframe(1))
        return self._as_text() if is_recording or self._known() is not UNKNOWN else self._describe()

    def __iter__(self) -> Any:
        """Allow `a, b = value`, the one kind of iteration whose length the caller's code states."""
        if (instruction := bytecode.running(sys._getframe(1))).opname == "UNPACK_SEQUENCE":
            return iter(self._unpack(instruction.argval))
        return self._iterate()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance` asks for this where the type itself does not match."""
        caller: Any = sys._getframe(1)
        while caller.f_back and package_of(caller) in sys.stdlib_module_names:
            caller = caller.f_back
        return self._class() if call_recorder.get() is not None and is_users_frame(caller) else type(self)


def _is_debugger(frame: FrameType | None) -> bool:
    while frame is not None and package_of(frame) not in ("bdb", "_pydevd_bundle"):
        frame = frame.f_back
    return frame is not None


def is_stand_in(value: Any) -> bool:
    return issubclass(type(value), StandIn)


def check_attribute_access(name: str, caller: FrameType) -> None:
    """A stand-in seems to have every attribute, so it must not be asked whether it has one."""
    if name.startswith("__"):
        raise AttributeError(name)
    asks = not {"hasattr", "getattr"}.isdisjoint(caller.f_code.co_names) and is_users_frame(caller)
    if asks and not bytecode.is_attribute(bytecode.running(caller)):
        raise needs_value("`hasattr` or `getattr`", "Use gx.op(getattr)(value, name, default).")


def python_operator(name: str) -> Callable[..., Any]:
    return _invert if name == "invert" else getattr(operator, f"__{name}__")


def _invert(value: Any) -> Any:
    if type(value) is bool:
        raise TraceError(f"~{value} is {-1 - value} in Python, which is true. Use gx.not_(value).")
    return ~value


def exactly(count: int, items: Any) -> tuple[Any, ...]:
    """Do what unpacking does."""
    if len(taken := tuple(islice(items, count + 1))) != count:
        raise ValueError(f"expected {count} values, but got {len(taken) if len(taken) < count else 'more'}")
    return taken
