"""Two settings of the whole process, each changed only for as long as something of ours needs it."""

from __future__ import annotations

import sys
import threading
import weakref
from typing import Any

from graphexec.framework.forks import renewed_after_fork
from graphexec.framework.resources import Resource

_SWITCH_SECONDS = 0.0005


class _ShortTurns:
    """While any thread is inside this block, Python hands the GIL on ten times as often as by default.

    Parsing, planning and tracing spend their time in libraries that never offer it, and an event loop
    needs it several times for each of its turns.
    """

    def __init__(self) -> None:
        self._inside, self._usual = 0, sys.getswitchinterval()
        self._lock = threading.Lock()
        renewed_after_fork(self)

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._usual = sys.getswitchinterval()
                sys.setswitchinterval(min(self._usual, _SWITCH_SECONDS))
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside = max(self._inside - 1, 0)
            if not self._inside:
                self._restore()

    def _restore(self) -> None:
        sys.setswitchinterval(self._usual + 1e-7)  # Python rounds down to microseconds.

    def _at_fork_reinit(self) -> None:
        if self._inside:
            self._restore()
        self._inside, self._lock = 0, threading.Lock()


short_turns = _ShortTurns()


class BlasCap(Resource):
    """Until it is closed or collected, BLAS uses at most so many threads. The least of all caps holds."""

    def __init__(self, threads: int) -> None:
        _blas.change(added=threads)
        self._lift = weakref.finalize(self, _blas.change, removed=threads)

    def close(self) -> None:
        self._lift()


class _Blas:
    def __init__(self) -> None:
        self._caps: list[int] = []
        self._usual: dict[str, tuple[Any, int]] = {}  # by its file, each library and its own thread count
        self._lock = renewed_after_fork(threading.RLock())

    def change(self, added: int | None = None, removed: int | None = None) -> None:
        with self._lock:
            if added is not None:
                self._find_libraries()
                self._caps.append(added)
            if removed is not None:
                self._caps.remove(removed)
            for library, usual in list(self._usual.values()):
                library.set_num_threads(min([usual, *self._caps]))
            if not self._caps:
                self._usual = {}

    def _find_libraries(self) -> None:
        from threadpoolctl import ThreadpoolController

        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            self._usual.setdefault(library.filepath, (library, library.num_threads))


_blas = _Blas()
