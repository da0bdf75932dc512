"""A forked child can use its parent's session, whatever the parent's other threads were doing."""

import asyncio
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphexec as gx
from tests.probes import custom

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning")


def in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(30)
    child.kill()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("busy_with", ["planning", "running", "creating"])
def test_a_child_runs_and_closes_a_session_that_another_thread_was_using(g, busy_with):
    entered, released = threading.Event(), threading.Event()

    def hold(stage):
        if stage == busy_with and not entered.is_set():
            entered.set()
            released.wait(60)
        return gx.Resource()

    class Slow(gx.OpKernel):
        def __init__(self, ctx):
            hold("planning")

        def compute(self, ctx):
            hold("running")
            ctx.resources.lookup_or_create(gx.Resource, "shared", lambda: hold("creating"))
            ctx.set_output(0, ctx.input(0))

    async def use():
        async with session:
            assert await session.run(y) == session.run_sync(y) == 2

    y = custom(g, Slow, 2.0)
    with gx.Session(g.load()) as session, ThreadPoolExecutor(1) as pool:
        parents = pool.submit(session.run_sync, y)
        try:
            assert entered.wait(60)
            in_a_child(lambda: asyncio.run(use()))
        finally:
            released.set()
        assert parents.result() == 2


@pytest.mark.slow
def test_a_child_compiles_though_its_parent_was_compiling_in_the_background(g):
    compiling = threading.Event()

    def double(x):
        if threading.current_thread() is not threading.main_thread() and not compiling.is_set():
            compiling.set()
            time.sleep(0.3)
        return x + x

    def warm():
        assert asyncio.run(step.warm(np.ones(3, np.float32))).tolist() == [2, 2, 2]
        assert "Compiled for (float32[3])" in step.explain()

    y = custom(g, double, g.placeholder("x"), effect=gx.Effect.PURE, trusted=True)
    with gx.Session(g.load()) as session:
        step, deadline = session.bind(y, ["x"]), time.monotonic() + 60
        while not compiling.is_set():
            assert time.monotonic() < deadline
            step.sync(np.ones(100_000, np.float32))
        in_a_child(warm)
