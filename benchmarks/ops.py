"""Time single ops beside TensorFlow, at a small and a large size, having checked their answers.

    python -m benchmarks.ops [--one-thread] [PREFIX...]

A prefix selects ops or families of op_workloads.py. Each engine is called in its fastest way: a bound step,
once warm, and a prepared callable. The columns "default" and "numpy" (`native=False`) are our time divided
by TensorFlow's, so less is better. A star marks the ops that published models use.

`--one-thread` gives both engines one thread and counts CPU time, which a busy machine disturbs less.
"""

import argparse
import asyncio
import os
import sys
import time
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import graphexec as gx
from benchmarks.op_workloads import FAMILIES, LARGE, SMALL, workloads
from tests.ops.build import build
from tests.ops.declare import case, op
from tests.ops.outcomes import difference

ROUNDS, ROUND_SECONDS = 3, 0.002
TOLERANCE = 2e-3  # Long sums of float32 differ with their order.
HEADER = f"{'':38}" + f"{'TensorFlow':>14}{'default':>9}{'numpy':>8}" * 2


class Timing(NamedTuple):
    tensorflow: float  # seconds
    default: float  # as a multiple of that
    numpy: float

    def __str__(self):
        return f"{self.tensorflow * 1e6:11,.0f} us{self.default:9.2f}{self.numpy:8.2f}"


class Row(NamedTuple):
    name: str
    is_used: bool
    small: Timing
    large: Timing

    def __str__(self):
        return f"{'*' if self.is_used else ' '} {self.name:36}{self.small}{self.large}"


def seconds(call, clock):
    """Return the time of a call in the best of a few rounds."""

    def one_round():
        calls, start, end = 0, clock(), time.perf_counter() + ROUND_SECONDS
        while not calls or time.perf_counter() < end:
            call()
            calls += 1
        return (clock() - start) / calls

    return min(one_round() for _ in range(ROUNDS))


def aligned(array):
    """TensorFlow would spend most of its time copying a feed that did not start at a multiple of 64."""
    if array.dtype == object:
        return array
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 64)
    copy[...] = array
    return copy


@contextmanager
def on_tensorflow(built, threads):
    """Give the answers of a workload's steps, and a call that repeats the timed one."""
    import tensorflow.compat.v1 as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    config = tf.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads)
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        tf.import_graph_def(tf.GraphDef.FromString(built.graph.to_bytes()), name="")

        def prepare(step, feeds):
            options = CallableOptions(feed=list(feeds), fetch=step.fetches, target=step.targets)
            return partial(session._make_callable_from_options(options), *feeds.values())

        before, timed, after = built.steps
        if any(before):
            prepare(before, {})()
        call = prepare(timed, built.feeds)
        # Copies, as a result may share a variable's memory.
        yield [deepcopy(call()), deepcopy(prepare(after, {})()) if any(after) else []], call


@contextmanager
def on_graphexec(built, runner, **options):
    before, timed, after = built.steps
    with gx.Session(built.graph, **options) as session:
        session.run_sync(before.fetches, targets=before.targets)
        step, values = session.bind(timed.fetches, built.feeds, targets=timed.targets), built.feeds.values()
        answers = [runner.run(step.warm(*values)), session.run_sync(after.fetches)]
        runner.run(
            step.warm(*values)
        )  # A region that splits, or a variable that changes, needs another turn.
        yield answers, partial(step.sync, *values)


def measure(workload, runner, threads):
    timed = op.NoOp().after(workload.timed) if workload.after else workload.timed
    steps = case(workload.before, timed, workload.after, tolerance=TOLERANCE)
    built, clock = build(steps), time.process_time if threads else time.perf_counter
    built.feeds.update({name: aligned(array) for name, array in built.feeds.items()})
    with on_tensorflow(built, threads) as (expected, call):
        theirs = seconds(call, clock)
    ratios = []
    for native in (None, False):
        with on_graphexec(built, runner, native=native, threads=threads) as (answers, call):
            if problem := difference(steps, answers, expected):
                raise AssertionError(problem.splitlines()[-1].strip())
            ratios.append(seconds(call, clock) / theirs)
    return Timing(theirs, *ratios)


def time_family(family, prefixes, runner, threads):
    """Return its rows and the names of the workloads that failed, printing each as it comes."""
    rows, failed = [], []
    for pair in zip(workloads(family, SMALL), workloads(family, LARGE), strict=True):
        name = pair[0].name
        if not (name.startswith(prefixes) or family.startswith(prefixes)):
            continue
        try:
            rows.append(Row(name, pair[0].is_used, *(measure(each, runner, threads) for each in pair)))
            print(rows[-1], flush=True)
        except Exception as error:  # The other workloads are still worth timing.
            failed.append(name)
            print(f"  {name} failed: {type(error).__name__}: {error!s:.300}", flush=True)
    return rows, failed


def summarize(families):
    print(f"\nGeometric means\n{HEADER}")
    for family, rows in families.items():
        sizes = zip(*((row.small, row.large) for row in rows), strict=True)
        means = (Timing(*map(geometric_mean, zip(*timings, strict=True))) for timings in sizes)
        print(Row(f"{family} ({len(rows)})", False, *means))
    print(f"\nThe worst on large inputs\n{HEADER}")
    every = [row for rows in families.values() for row in rows]
    print(*sorted(every, key=lambda row: -row.large.default)[:10], sep="\n")
    used = [row for row in every if row.is_used]
    slow = [row.name for row in used if row.large.default > 3]
    print(f"\nOver 3x on large inputs, of {len(used)} that models use: {', '.join(slow) or 'none'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--one-thread", dest="threads", action="store_const", const=1)
    arguments = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    families, failures = {}, []
    print(f"{'':38}{'small':>31}{'large':>31}\n{HEADER}")
    with asyncio.Runner() as runner, threadpool_limits(arguments.threads):
        for family in FAMILIES:
            rows, failed = time_family(family, tuple(arguments.prefixes), runner, arguments.threads)
            families |= {family: rows} if rows else {}
            failures += failed
    summarize(families)
    return f"Failed: {', '.join(failures)}" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
