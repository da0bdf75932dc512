"""The threads that share large loops, in machine code so that handing over a job takes a microsecond.

A job is a function over a range of tasks, cut into chunks. The caller claims chunks from the front and
workers from the back, so each core tends to keep its own rows from one job to the next. The caller
waits only for chunks that a worker has claimed: with no workers, as in a forked child, it does everything
itself. While the pool has another caller's job, it does a chunk and asks again.
A worker spins for about 0.1 ms after its last job, then sleeps.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from graphexec.native.ir.types import BOOL, INT64
from graphexec.native.llvm.builder import Code, Linkage, Local, Reg
from graphexec.native.target import host
from graphexec.system.cgroups import cores

# Positions in the shared state, in words. Those that different cores write have cache lines to themselves.
_BUSY, _DONE, _WORKERS = 0, 32, 48
_UNCLAIMED, _FUNCTION, _TABLE, _START, _TASKS, _CHUNKS, _THREADS = range(16, 23)
# _UNCLAIMED holds the first unclaimed chunk in its low half, and the end of them in its high half.
_HALF = 32
_SPINS = 4000
_CHUNKS_PER_THREAD = 8


class ThreadPool:
    """`share` is the address of `void share(function, table, i64 start, i64 stop, i64 threads)`."""

    def __init__(self, load: Callable[[str, Linkage], Any]) -> None:
        self.workers = cores() - 1
        # For each worker, the state also says whether it is asleep, and holds its lock.
        self.state = np.zeros(_WORKERS + 2 * self.workers, np.int64)
        self.engine = load(self._text(linkage := Linkage()), linkage)
        self.share: int = self.engine.get_function_address("share")
        self.start_workers()

    def start_workers(self) -> None:
        allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
        work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self.engine.get_function_address("work"))
        self.state[:] = 0
        for number in range(self.workers):
            self.state[_WORKERS + 2 * number + 1] = allocate_lock()
            # The thread holds the pool, so the code and the state outlive it.
            threading.Thread(
                target=lambda pool, n: work(n), args=(self, number), name="graphexec-pool", daemon=True
            ).start()

    def _text(self, linkage: Linkage) -> str:
        sharing, working = (_Writer(Code(linkage), self.state.ctypes.data) for _ in range(2))
        sharing.write_share(self.workers)
        working.write_work()
        return "\n".join([
            linkage.text(),
            "define void @share(ptr %function, ptr %table, i64 %start, i64 %stop, i64 %threads) nounwind",
            sharing.code.text(),
            f"define void @work(i64 %number) nounwind {working.code.text()}",
        ])  # fmt: skip


class _Writer:
    def __init__(self, code: Code, state: int) -> None:
        self.code, self.state = code, code.pointer_to(state)

    def word(self, at: Any) -> str:
        return f"ptr {self.code.element(self.state, INT64, at)}"

    def get(self, at: Any) -> Reg:
        return self.code.assign(f"load atomic i64, {self.word(at)} acquire, align 8", INT64)

    def get_pointer(self, at: Any) -> str:
        return self.get(at).as_pointer()

    def set(self, at: Any, value: Any) -> None:
        self.code.line(f"store atomic {self.code.index(value)}, {self.word(at)} release, align 8")

    def update(self, operation: str, at: Any, value: int) -> Reg:
        return self.code.assign(f"atomicrmw {operation} {self.word(at)}, i64 {value} seq_cst", INT64)

    def pause(self) -> None:
        if host().is_x86:
            self.code.call("void", "llvm.x86.sse2.pause")
        elif host().is_arm:
            self.code.call("void", "llvm.aarch64.hint", "i32 1")

    def run_chunks(self, from_front: bool) -> None:
        """Claim and run chunks until none is left. The job cannot change while a claim is unfinished."""
        code = self.code
        with code.forever() as end:
            unclaimed = self.get(_UNCLAIMED)
            first, last = unclaimed & (1 << _HALF) - 1, (unclaimed >> _HALF) - 1
            code.leave_unless(first <= last, end)
            rest = unclaimed + (1 if from_front else -1 << _HALF)
            outcome = code.name(f"cmpxchg {self.word(_UNCLAIMED)}, {unclaimed}, {rest} acquire monotonic")
            with code.when(code.assign(f"extractvalue {{i64, i1}} {outcome}, 1", BOOL)):
                chunk, tasks, chunks = first if from_front else last, self.get(_TASKS), self.get(_CHUNKS)
                span = ", ".join(
                    str(self.get(_START) + each * tasks // chunks) for each in (chunk, chunk + 1)
                )
                code.line(f"call void {self.get_pointer(_FUNCTION)}(ptr {self.get_pointer(_TABLE)}, {span})")
                self.update("add", _DONE, 1)

    def write_share(self, workers: int) -> None:
        code = self.code
        start, stop, threads = (Reg(code, name, INT64) for name in ("%start", "%stop", "%threads"))
        start = self.work_until_free(start, stop, threads)
        tasks = stop - start
        chunks = tasks.intrinsic("smin", threads * _CHUNKS_PER_THREAD)
        function, table = (
            code.assign(f"ptrtoint ptr {name} to i64", INT64) for name in ("%function", "%table")
        )
        for at, value in {
            _FUNCTION: function,
            _TABLE: table,
            _START: start,
            _TASKS: tasks,
            _CHUNKS: chunks,
            _THREADS: threads,
            _DONE: 0,
        }.items():
            self.set(at, value)
        self.set(_UNCLAIMED, chunks << _HALF)
        for worker in code.range(0, (threads - 1).intrinsic("smin", workers)):
            with code.when(self.get(asleep := worker * 2 + _WORKERS).differs(0)):
                self.set(asleep, 0)
                code.call("void", "PyThread_release_lock", f"ptr {self.get_pointer(asleep + 1)}")
        self.run_chunks(from_front=True)
        self.wait_for(chunks)
        self.set(_BUSY, 0)
        code.line("ret void")

    def work_until_free(self, start: Reg, stop: Reg, threads: Reg) -> Reg:
        """Take the pool, doing chunks alone until that succeeds. Returns the first task that is left."""
        code, first = self.code, Local(start)
        length = (stop - start) // (threads * _CHUNKS_PER_THREAD) + 1
        with code.forever() as end:
            code.leave_unless(self.update("xchg", _BUSY, 1).differs(0), end)
            last = code.least(first.get() + length, stop)
            code.line(f"call void %function(ptr %table, {first.get()}, {last})")
            first.set(last)
            with code.when(last.equals(stop)):
                code.line("ret void")
                code.start(code.label())
        return first.get()

    def wait_for(self, chunks: Reg) -> None:
        code = self.code
        with code.forever() as end:
            for _ in code.range(0, _SPINS):
                code.leave_unless(self.get(_DONE) < chunks, end)
                self.pause()
            code.call("i32", "sched_yield")  # The worker may be waiting for this very core.

    def write_work(self) -> None:
        code = self.code
        number, idle = Reg(code, "%number", INT64), Local(code.literal(0))
        asleep = number * 2 + _WORKERS
        lock = f"ptr {self.get_pointer(asleep + 1)}"
        code.call("i32", "PyThread_acquire_lock", lock, "i32 1")
        with code.forever():
            unclaimed = self.get(_UNCLAIMED)
            with code.when(
                ((unclaimed & (1 << _HALF) - 1) < unclaimed >> _HALF) & (number + 1 < self.get(_THREADS))
            ):
                self.run_chunks(from_front=False)
                idle.set(code.literal(0))
            self.pause()
            idle.set(idle.get() + 1)
            with code.when(idle.get() > _SPINS):
                self.set(asleep, 1)
                code.call("i32", "PyThread_acquire_lock", lock, "i32 1")
                idle.set(code.literal(0))
        code.line("ret void")
