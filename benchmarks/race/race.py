#!/usr/bin/env python3
"""Time graphexec beside its peers on the same graphs, in one run.

    pip install -r requirements.txt      into the environment that holds graphexec
    python race.py                       every workload (the first run also builds them)
    python race.py loop model_mlp        the workloads whose names start so
    python race.py --engines graphexec tensorflow

Each engine has a process of its own, must match TensorFlow's result, warms up, and is then
timed in turn with the others. A figure is the median over the rounds, in microseconds a call.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import multiprocessing
import os
import pickle
import runpy
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
from runners import OUTPUT, RUNNERS, Call

ROUNDS, ROUND_SECONDS, REST_SECONDS = 5, 0.15, 0.1
loaded: Call  # in each engine's process: the workload now being timed


def build(source: Path, folder: Path) -> None:
    import tensorflow.compat.v1 as tf

    folder.mkdir(parents=True, exist_ok=True)
    for name, builder in runpy.run_path(str(source)).items():
        if not name.startswith(("dispatch_", "loop_", "model_")):
            continue
        feeds = {}

        def feed(example: Any, feeds: dict[str, Any] = feeds) -> Any:
            example = np.asarray(example)
            placeholder = tf.placeholder(example.dtype, example.shape, "input")
            feeds[placeholder.name] = example
            return placeholder

        with tf.Graph().as_default() as graph:
            tf.identity(builder(feed), "output")
            (folder / f"{name}.pb").write_bytes(graph.as_graph_def().SerializeToString())
            (folder / f"{name}.pickle").write_bytes(pickle.dumps((feeds, tf.Session().run(OUTPUT, feeds))))
    (folder / "complete").touch()


def load(engine: str, path: Path, warm_seconds: float) -> str | None:
    """Make this process ready to time a workload, or say why it cannot be."""
    global loaded
    feeds, expected = pickle.loads(path.with_suffix(".pickle").read_bytes())
    try:
        loaded = RUNNERS[engine](path, feeds)
        for seconds in (warm_seconds, 0):  # checked cold, then warm
            np.testing.assert_allclose(loaded(), expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max())
            seconds_per_call(seconds)
    except Exception as error:
        return repr(error)
    return None


def seconds_per_call(seconds: float) -> float:
    calls, batch, start = 0, 1, time.perf_counter()
    while True:
        for _ in range(batch):
            loaded()
        calls += batch
        if (elapsed := time.perf_counter() - start) >= seconds:
            return elapsed / calls
        batch = max(calls // 4, 1)


def quiet() -> None:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), quiet)


def race(path: Path, processes: dict[str, ProcessPoolExecutor], warm_seconds: float) -> dict[str, float]:
    times: dict[str, list[float]] = {}
    for engine in processes:
        try:
            failure = (
                processes[engine]
                .submit(load, engine, path, warm_seconds if engine == "graphexec" else 0.3)
                .result()
            )
        except BrokenProcessPool:
            failure, processes[engine] = "its process died", new_process()
        if failure is None:
            times[engine] = []
        elif engine == "graphexec":
            print(f"graphexec failed on {path.stem}: {failure}"[:400])
    for _ in range(ROUNDS):
        for engine in times:
            time.sleep(REST_SECONDS)  # the last engine's threads stop spinning
            times[engine].append(processes[engine].submit(seconds_per_call, ROUND_SECONDS).result())
    return {engine: 1e6 * statistics.median(seconds) for engine, seconds in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--engines", nargs="+", choices=RUNNERS, default=list(RUNNERS))
    parser.add_argument("--workloads", type=Path, default=Path(__file__).with_name("workloads.py"))
    parser.add_argument("--warm", type=float, default=5.0, metavar="SECONDS", help="graphexec's warm-up")
    parser.add_argument("--require", type=float, default=0.0, metavar="RATIO", help="least geometric mean")
    args = parser.parse_args()

    folder = Path(
        tempfile.gettempdir(), "graphexec-race", hashlib.sha256(args.workloads.read_bytes()).hexdigest()[:12]
    )
    if not (folder / "complete").exists():
        with new_process() as builder:
            builder.submit(build, args.workloads, folder).result()

    processes = {engine: new_process() for engine in args.engines}
    ratios = []
    print(f"{'':26}", *(f"{engine:>12}" for engine in args.engines), "  best peer / graphexec")
    for path in sorted(folder.glob("*.pb")):
        if path.stem.startswith(tuple(args.names)):
            times = race(path, processes, args.warm)
            best_peer = min((t for engine, t in times.items() if engine != "graphexec"), default=0.0)
            ratios.append(best_peer / times.get("graphexec", np.inf))
            cells = (
                f"{times[engine]:12.1f}" if engine in times else f"{'fails':>12}" for engine in args.engines
            )
            print(f"{path.stem:26}", *cells, f"{ratios[-1]:8.2f}x", flush=True)
    mean = 0.0
    with contextlib.suppress(statistics.StatisticsError):
        mean = statistics.geometric_mean(ratios)
    print(f"best peer / graphexec: geometric mean {mean:.2f}x, worst {min(ratios, default=0):.2f}x")
    return 0 if mean >= args.require else 1


if __name__ == "__main__":
    sys.exit(main())
