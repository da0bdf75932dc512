"""What a small file can ask for, and how it is refused."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import graphexec as gx
from tests import greedy_graphs


@pytest.mark.slow
def test_greedy_graphs_end_quickly_within_a_cap_on_memory():
    run = subprocess.run(
        [sys.executable, "-m", "tests.greedy_graphs"],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Its threads' buffers would count against the cap.
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert dict(line.split()[:2] for line in run.stdout.splitlines()) == {
        **{build.__name__: "ResourceExhaustedError" for build in greedy_graphs.REFUSED},
        "long_list": "InvalidArgumentError",
        "doubling_calls": "DeadlineExceededError",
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
