"""The two settings of the whole process that a session touches are put back."""

import asyncio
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
