"""Measure a Pool on a local Ray cluster of two one-CPU nodes. Needs two idle cores and Linux.

    pip install -e '.[ray]'
    python -m benchmarks.cluster [--seconds 2] [--rows 10000000]

It prints the tables of docs/scaling.md. Contestants take turns, and each figure is the median turn.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

import graphexec as gx
from tests.cluster.local import two_nodes
from tests.graphs import Builder

ROUNDS = 5
FEATURES, WIDTH, BATCH = 32, 1024, 750
MEMORY_BATCH = 5000  # Over 100 kB, so it goes through the object store.
NODES, CORES, ESTIMATED_ROWS = 100, 16, 50_000_000


@cache
def model():
    """A perceptron of four hidden layers for `x`, and next to nothing for `tiny`."""
    rng = np.random.default_rng(0)
    sizes = itertools.pairwise([FEATURES, *[WIDTH] * 4, 1])
    *hidden, last = (np.float32(rng.normal(0, size[0] ** -0.5, size)) for size in sizes)
    g = Builder()
    x = g.placeholder("x")
    for weights in hidden:
        x = g.Relu(g.MatMul(x, weights))
    g.MatMul(x, last, name="y")
    g.Neg(g.placeholder("tiny"), name="negated")
    return g.load()


@cache
def batch():
    return np.random.default_rng(1).random((BATCH, FEATURES), np.float32)


@cache
def local_step():
    step = gx.Session(model(), threads=1).bind("y", ["x"])
    asyncio.run(step.warm(batch()))
    return step


def bare_rate(barrier, seconds):
    step, x, count = local_step(), batch(), 0
    barrier.wait()
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        step.sync(x)
        count += 1
    return count * BATCH / elapsed


async def pool_rate(step, seconds):
    """Count from the first batch sent to the last result, so the ramps at both ends are paid for.

    Return the rows a second, and the caller's CPU seconds for each batch.
    """
    start, cpu, count = time.perf_counter(), time.process_time(), 0
    inputs = itertools.takewhile(lambda _: time.perf_counter() - start < seconds, itertools.repeat(batch()))
    async for _ in step.map(inputs):
        count += 1
    return count * BATCH / (time.perf_counter() - start), (time.process_time() - cpu) / count


async def scaling(step, seconds):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as processes:
        barrier, turns = manager.Barrier(2), []
        for _ in range(ROUNDS):
            bare = sum(processes.map(bare_rate, [barrier] * 2, [seconds] * 2))
            turns.append((bare, *await pool_rate(step, seconds)))
    return map(statistics.median, zip(*turns, strict=True))


async def latency(call, seconds):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        await call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


async def overhead(step, seconds):
    """The bare actors, like the replicas, are async and sit one on each node."""
    import ray

    @ray.remote(num_cpus=0)
    class Bare:
        async def negate(self, x):
            return -x

    x = np.ones(4, np.float32)
    actors = [Bare.options(resources={name: 0.1}).remote() for name in ("first", "second")]
    turn = itertools.cycle(actors)
    calls = [lambda: next(turn).negate.remote(x), lambda: step(x)]
    for call in calls * 2:
        np.testing.assert_array_equal(await call(), -x)
    turns = [[await latency(call, seconds / 4) for call in calls] for _ in range(ROUNDS)]
    for actor in actors:
        ray.kill(actor)
    return map(statistics.median, zip(*turns, strict=True))


def private_megabytes(pid):
    """Leaves out the object store, which is shared and of a fixed size."""
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def replica_pids():
    """Ray names a worker after its actor's class, and this process started its node."""
    found = []
    for path in Path(f"/proc/{os.getpid()}/task").glob("*/children"):
        for node in path.read_text().split():
            for workers in Path(f"/proc/{node}/task").glob("*/children"):
                found += workers.read_text().split()
    return [pid for pid in found if Path(f"/proc/{pid}/cmdline").read_text().startswith("ray::Replica")]


async def memory(step, rows):
    """Return megabytes after each tenth of the rows."""
    count, pids = rows // MEMORY_BATCH, replica_pids()
    assert len(pids) == 2, pids
    samples, done, x = [], 0, np.zeros((MEMORY_BATCH, FEATURES), np.float32)
    async for result in step.map(x + index for index in range(count)):
        assert result[0, 0] == -done
        done += 1
        if done % (count // 10) == 0:
            samples.append((private_megabytes(os.getpid()), sum(map(private_megabytes, pids))))
    return samples


async def measure(seconds, rows):
    import graphexec.cluster

    async with graphexec.cluster.Pool(model(), replicas=2) as pool:
        heavy, light = pool.bind("y", ["x"]), pool.bind("negated", ["tiny"])
        np.testing.assert_allclose(
            await heavy.warm(batch()), gx.Session(model()).run_sync("y", {"x": batch()}), atol=1e-4
        )
        bare, pooled, caller_seconds = await scaling(heavy, seconds)
        actor, remote = await overhead(light, seconds)
        samples = await memory(light, rows)
    rates = f"{bare:,.0f}", f"{pooled:,.0f}", f"{pooled / bare:.0%}"
    times = f"{actor * 1e6:,.0f} µs", f"{remote * 1e6:,.0f} µs", f"{remote / actor:.2f}x"
    table(
        ("Measure", "Baseline", "Pool", "Ratio", "Goal"),
        ("Rows a second, beside two bare processes", *rates, "at least 90%"),
        ("A tiny step, beside a bare actor call", *times, "at most 1.5x"),
    )
    table(
        ("Private memory after", "Caller", "Both replicas"),
        *((f"{rows * n // 10:,} rows", *(f"{size:.0f} MB" for size in samples[n - 1])) for n in (1, 5, 10)),
    )
    estimate(pooled / 2, caller_seconds)


def estimate(replica_rate, caller_seconds):
    compute, caller = replica_rate * NODES * CORES, BATCH / caller_seconds
    rows = {
        "One replica (measured)": f"{replica_rate:,.0f} rows/s",
        "The caller's CPU time for a batch (measured)": f"{caller_seconds * 1e3:.2f} ms",
        f"{NODES * CORES:,} replicas could score": f"{compute:,.0f} rows/s",
        "One caller could feed": f"{caller:,.0f} rows/s, or {caller / replica_rate:,.0f} replicas",
        f"{ESTIMATED_ROWS:,} rows through one `Pool`": f"{ESTIMATED_ROWS / min(compute, caller):,.1f} s",
        f"{ESTIMATED_ROWS:,} rows if each node reads its own": f"{ESTIMATED_ROWS / compute:,.1f} s",
    }
    table((f"Estimate for {NODES} nodes of {CORES} cores", ""), *rows.items())


def table(header, *rows):
    print(*(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), "", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=2.0, help="the length of one turn")
    parser.add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    with two_nodes():
        asyncio.run(measure(arguments.seconds, arguments.rows))
