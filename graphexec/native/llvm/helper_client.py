"""The client of the helper process in which LLVM runs. Every wait for it can time out."""

from __future__ import annotations

import logging
import os
import pickle
import selectors
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from graphexec.native.target import Target
from graphexec.system.forks import renewed_after_fork
from graphexec.system.polling import POLL_SECONDS, holding, poll

logger = logging.getLogger(__name__)

HELPER_SCRIPT = Path(__file__).with_name("helper.py")
# The helper leaks a little with each module, so it is replaced after this many, or one that is large.
_MODULES_PER_HELPER, _LARGE_MODULE = 500, 300_000
_GREETING = b"graphexec-llvm"
_START_SECONDS, _COMPILE_SECONDS = 60, 1200
# Set for the helper. If `sys.executable` is the application itself, that copy must not start another.
_IS_HELPER = "GRAPHEXEC_IS_HELPER"


class CompileError(Exception):
    """LLVM refused the IR."""


class CompilerLostError(Exception):
    """The helper died or stalled. Another try starts a new one."""


class CompilerUnavailableError(Exception):
    """This process cannot have machine code."""


class HelperClient:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._lock = renewed_after_fork(threading.Lock())
        self._served = 0
        self._obstacle: str | None = None
        renewed_after_fork(self)

    def _at_fork_reinit(self) -> None:
        """Leave the helper to the parent."""
        if self.process is not None:
            self.process.returncode = 0
        self.stop()

    def check_available(self) -> None:
        if getattr(sys, "frozen", False) or not sys.executable or _IS_HELPER in os.environ:
            self.give_up("sys.executable is not a Python in which LLVM can run")
        if self._obstacle is not None:
            raise CompilerUnavailableError(self._obstacle)

    def give_up(self, obstacle: str) -> None:
        if self._obstacle is None:
            logger.warning("Graphs will run on NumPy, with no machine code: %s.", obstacle)
        self._obstacle = obstacle

    def compile(self, text: str, target: Target) -> bytes:
        """Return the object code for a module of LLVM IR."""
        with holding(self._lock):
            self.check_available()
            try:
                if (
                    self.process is None
                    or self.process.poll() is not None
                    or self._served >= _MODULES_PER_HELPER
                ):
                    self._start()
                reply = self._ask((text, target.triple, target.cpu, target.features))
            except BaseException:
                self.stop()  # A late answer would be mistaken for the next request's.
                raise
            if len(text) > _LARGE_MODULE:
                self.stop()
        if isinstance(reply, str):
            raise CompileError(reply)
        return reply

    def stop(self) -> None:
        process, self.process = self.process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()

    def _start(self) -> None:
        self.stop()
        path = os.pathsep.join(filter(os.path.isabs, map(str, sys.path)))
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(HELPER_SCRIPT), _GREETING.decode()],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": path, _IS_HELPER: "1"},
                start_new_session=True,  # The helper must not get the terminal's Ctrl-C.
            )
        except (FileNotFoundError, PermissionError) as error:
            self.give_up(f"sys.executable cannot be run ({error})")
        except OSError as error:
            raise CompilerLostError(f"LLVM's process could not start ({error})") from error
        if self.process is not None and not self._greets(self.process):
            self.give_up("sys.executable is not a Python in which LLVM can run")
        self.check_available()
        self._served = 0

    def _greets(self, process: subprocess.Popen[bytes]) -> bool:
        heard, deadline = b"", time.monotonic() + _START_SECONDS
        try:
            while not heard.endswith(_GREETING):  # A sitecustomize module may print first.
                heard = heard[-len(_GREETING) :] + _read(process.stdout, 1, deadline)
        except CompilerLostError:
            with suppress(subprocess.TimeoutExpired):
                if process.wait(1) < 0:  # Killed by a signal, it may still have been the real helper.
                    raise
            return False
        return True

    def _ask(self, request: tuple[str, ...]) -> bytes | str:
        assert self.process is not None
        self._served, deadline = self._served + 1, time.monotonic() + _COMPILE_SECONDS
        _write(self.process.stdin, pickle.dumps(request), deadline)
        length = int.from_bytes(_read(self.process.stdout, 8, deadline))
        reply: bytes | str = pickle.loads(_read(self.process.stdout, length, deadline))
        return reply


def _write(pipe: IO[bytes] | None, message: bytes, deadline: float) -> None:
    assert pipe is not None
    os.set_blocking(pipe.fileno(), False)
    unsent = memoryview(message)
    while unsent:
        _wait_for(pipe, selectors.EVENT_WRITE, deadline)
        try:
            unsent = unsent[pipe.write(unsent) or 0 :]
        except BrokenPipeError:
            raise CompilerLostError("LLVM's process ended") from None


def _read(pipe: IO[bytes] | None, count: int, deadline: float) -> bytes:
    assert pipe is not None
    received = bytearray()
    while len(received) < count:
        _wait_for(pipe, selectors.EVENT_READ, deadline)
        if not (piece := pipe.read(count - len(received))):
            raise CompilerLostError("LLVM's process ended")
        received += piece
    return bytes(received)


def _wait_for(pipe: IO[bytes], event: int, deadline: float) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, event)
        while time.monotonic() < deadline:  # It holds for a process that never stops printing, too.
            if selector.select(POLL_SECONDS):
                return
            poll()
    raise CompilerLostError("LLVM's process stopped answering")
