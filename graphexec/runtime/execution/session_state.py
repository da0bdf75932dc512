"""What the steps of a session share."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import Protocol

from graphexec.errors import CancelledError, FailedPreconditionError
from graphexec.framework.resources import Resource, ResourceMgr
from graphexec.runtime.options import SessionOptions
from graphexec.runtime.process.executors import Executor
from graphexec.runtime.process.runtime import MAX_THREADS, runtime
from graphexec.runtime.process.settings import blas_libraries
from graphexec.system import denormals
from graphexec.system.forks import renewed_after_fork

HEAVY_BYTES = 32 << 20


class _Stoppable(Protocol):
    def stop(self) -> None: ...


class SessionState:
    """Its resources close once it has closed and its last step has ended."""

    def __init__(self, options: SessionOptions, weight_bytes: int = 0) -> None:
        self.options, self._weight_bytes = options, weight_bytes
        self.resources = ResourceMgr()
        self.planning = Executor(runtime.threads, 1)
        self.blocking = Executor(runtime.threads, MAX_THREADS)
        self.float_mode = denormals.flushing  # Its kernels are called through this.
        self.closed = False
        self.idle: Future[None] = Future()  # done once its last step has ended and its resources have closed
        self.idle.set_running_or_notify_cancel()
        self._released = False
        self._blas = blas_libraries() if options.threads else ()
        renewed_after_fork(self)._at_fork_reinit()

    def _at_fork_reinit(self) -> None:
        """The steps of the parent's threads will never end in a child, which must not wait for them."""
        self._steps: set[_Stoppable] = set()
        self._lock = threading.RLock()

    def is_heavy(self, constant_bytes: int = 0) -> bool:
        """Say whether its weights are so large that NumPy is slow beside compiling, and copies are dear."""
        return self._weight_bytes + constant_bytes >= HEAVY_BYTES

    def admit(self, step: _Stoppable) -> None:
        """Count a step as running. One that was admitted ahead of its start may start during the grace."""
        with self._lock:
            if self.closed and step not in self._steps:
                self.check_open()
            if self.options.threads and not self._steps:
                runtime.blas.cap(self.options.threads, self._blas)
            self._steps.add(step)

    def release(self, step: _Stoppable | None = None) -> list[Resource]:
        """Forget a step. Whoever leaves a closed session last gets its resources to close."""
        with self._lock:
            if step in self._steps:
                self._forget(step)
            if not self.closed or self._steps or self._released:
                return []
            self._released = True
            return [_Signal(self.idle), *self.resources.take_all()]

    def release_if_open(self, step: _Stoppable) -> bool:
        """As `release`, unless that might leave resources to close. Says whether it did."""
        with self._lock:
            if is_open := not self.closed and step in self._steps:
                self._forget(step)
        return is_open

    def _forget(self, step: _Stoppable) -> None:
        self._steps.remove(step)
        if self.options.threads and not self._steps:
            runtime.blas.lift(self.options.threads)

    def check_open(self) -> None:
        if self.closed:
            raise FailedPreconditionError("the session is closed")

    def check_alive(self) -> None:
        """Stop background work once no step is left that could use it."""
        if self._released:
            raise CancelledError("the session was closed")

    def stop_steps(self) -> None:
        with self._lock:
            for step in self._steps:
                step.stop()


class _Signal(Resource):
    """Placed before other resources, it says when all of them have closed."""

    def __init__(self, future: Future[None]) -> None:
        self._future = future

    def close(self) -> None:
        self._future.set_result(None)
