"""The three settings of the whole process that a session touches are put back."""

import asyncio
import gc
import sys
import time

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import graphexec as gx
from tests.probes import custom


def blas_threads():
    return {each.num_threads for each in ThreadpoolController().select(user_api="blas").lib_controllers}


def test_blas_has_the_least_cap_of_the_open_sessions(g):
    with threadpool_limits(4, "blas"):
        with gx.Session(g.load()), gx.Session(g.load(), threads=8):
            assert blas_threads() <= {4}
        one, two = (gx.Session(g.load(), threads=count) for count in (1, 2))
        assert blas_threads() <= {1}
        one.close()
        assert blas_threads() <= {2}
        two.close()
        assert blas_threads() <= {4}


def test_the_gil_changes_hands_sooner_only_while_a_worker_runs(g):
    y = custom(g, lambda x: x + sys.getswitchinterval())
    with gx.Session(g.load()) as session:
        assert asyncio.run(session.run(y)) < 0.001
    deadline = time.monotonic() + 30  # Other tests may have left something compiling.
    while sys.getswitchinterval() < 0.001 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert sys.getswitchinterval() == pytest.approx(0.005)


@pytest.fixture
def threshold():
    """Give a function for the threshold of full collections, having set that to 7."""
    deadline, usual = time.monotonic() + 30, (*gc.get_threshold()[:2], 10)
    while gc.get_threshold() != usual and time.monotonic() < deadline:  # Something may still be compiling.
        time.sleep(0.01)
    gc.set_threshold(*usual[:2], 7)
    yield lambda: gc.get_threshold()[2]
    gc.set_threshold(*usual)


def planned_with(g, action):
    class Probe(gx.OpKernel):
        def __init__(self, ctx):
            action()

        def compute(self, ctx):
            ctx.set_output(0, ctx.input(0))

    y = custom(g, Probe)
    gx.Session(g.load()).bind(y)


def test_full_collections_are_rarer_only_while_a_step_is_planned(g, threshold):
    seen = []
    planned_with(g, lambda: seen.append((gc.isenabled(), threshold())))
    assert (seen, threshold()) == ([(True, 70)], 7)


def test_a_threshold_that_the_application_sets_meanwhile_stays(g, threshold):
    planned_with(g, lambda: gc.set_threshold(*gc.get_threshold()[:2], 33))
    assert threshold() == 33


async def test_full_collections_are_rarer_only_while_steps_are_a_crowd(g, threshold):
    barrier, seen = asyncio.Barrier(500), []

    async def meet(x):
        seen.append(threshold())
        await barrier.wait()
        return x

    y = custom(g, meet)
    step = gx.Session(g.load(), native=False).bind(y)
    await asyncio.gather(*(step() for _ in range(500)))
    assert (seen[0], seen[-1], threshold()) == (7, 70, 7)
