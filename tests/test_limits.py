"""What a small file can ask for, and how it is refused."""

import asyncio
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import graphexec as gx
from tests import greedy_graphs
from tests.probes import custom, endless_loop


@pytest.mark.slow
def test_greedy_graphs_end_quickly_within_a_cap_on_memory():
    run = subprocess.run(
        [sys.executable, "-m", "tests.greedy_graphs"],
        cwd=Path(__file__).parent.parent,
        # BLAS's buffers and debug mode's tracebacks would count against the caps.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONASYNCIODEBUG": ""},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert dict(line.split()[:2] for line in run.stdout.splitlines()) == {
        **{build.__name__: "ResourceExhaustedError" for build in greedy_graphs.REFUSED},
        "long_list": "InvalidArgumentError",
        **{build.__name__: "DeadlineExceededError" for build in greedy_graphs.TIMED_OUT},
        "many_folds": "answered",
    }


@pytest.mark.parametrize("build", [greedy_graphs.deep_calls, greedy_graphs.deep_branches])
async def test_nesting_runs_up_to_its_limit(g, build):
    y = build(g, 63)
    async with gx.Session(g.load()) as session:
        assert session.run_sync(y) == await session.run(y) == -1


@pytest.mark.parametrize("build", [greedy_graphs.deep_calls, greedy_graphs.deep_branches])
def test_deeper_nesting_is_refused(g, build):
    y = build(g, 70)
    with pytest.raises(gx.errors.ResourceExhaustedError, match="more than 64 deep"):
        gx.Session(g.load()).run_sync(y)


async def test_opening_a_model_whose_initialiser_never_ends_can_be_cancelled(g, mode):
    entered = threading.Event()
    y = endless_loop(g, custom(g, lambda x: entered.set() or x))
    model = g.saved_model({}, {})
    model.meta_graphs[0].collection_def["legacy_init_op"].node_list.value.append(y.node)
    opening = asyncio.create_task(gx.Session.open(model, **mode))
    assert await asyncio.to_thread(entered.wait, 60)
    opening.cancel()
    with pytest.raises(asyncio.CancelledError):
        await opening
