"""The cluster that a pool starts where there is none."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPT = """
from tests.cluster.local import confined
import ray, psutil
import graphexec as gx

with confined():
    try:
        with gx.cluster.Pool(gx.function(lambda x: x + 1)) as pool:
            print("answer", pool.sync(1))
            for child in psutil.Process().children():
                print("process", *child.cmdline())
    finally:
        ray.shutdown()
"""


@pytest.mark.slow
@pytest.mark.skipif(find_spec("ray") is None, reason="needs Ray: pip install '.[ray]'")
def test_it_lacks_the_process_that_reports_usage_and_asks_metadata_servers():
    root = Path(__file__).parents[2]
    run = subprocess.run([sys.executable, "-c", SCRIPT], cwd=root, capture_output=True, text=True)
    assert "answer 2\n" in run.stdout, run.stderr
    assert "gcs_server" in run.stdout
    assert "dashboard/dashboard.py" not in run.stdout
