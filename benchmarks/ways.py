"""Time each way in, cold and warm, at one size and at ten times that, beside the nearest peer.

    python benchmarks/ways.py [--cpu] [NAME...]

Needs TensorFlow and the `notebook` extra. The size is a perceptron's 10 or 100 layers, or else 100 or 1,000
items or turns. Cold is the first call, with its planning or tracing; warm is the median of later calls, once
compiled. A ratio is our time over the peer's. Growth is our time at the larger size over that at the smaller,
so 10 is in step with the work. The worst of either comes first.
"""

import argparse
import asyncio
import gc
import inspect
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graphexec as gx

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")
import tensorflow as tf

v1 = tf.compat.v1
tf.get_logger().setLevel("ERROR")

LAYERS, ITEMS_PER_LAYER, WARM_SECONDS = 10, 10, 0.15
X = np.linspace(-1, 1, 8 * 32, dtype=np.float32).reshape(8, 32)
W = np.random.default_rng(0).normal(0, 0.3, (32, 32)).astype(np.float32)
FEEDS = {"x:0": X}


class Way(NamedTuple):
    name: str
    ours: Callable
    peer: str = ""
    theirs: Callable | None = None
    compile: Callable | None = None  # returns once our machine code is ready


def export(folder, layers):
    with v1.Session(graph=tf.Graph()) as session:
        y = x = v1.placeholder(tf.float32, [None, 32], name="x")
        for layer in range(layers):
            with tf.name_scope(f"layer_{layer}"):
                y = tf.tanh(y @ tf.Variable(W) + tf.Variable(W[0]))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, folder, {"x": x}, {"y": tf.identity(y, name="y")})
    np.save(f"{folder}/x.npy", X)


def tf_session(folder):
    v1.saved_model.load(session := v1.Session(graph=tf.Graph()), ["serve"], folder)
    return session


def every_tensor(session):
    return [op.outputs[0] for op in session.graph.get_operations() if op.type in ("MatMul", "AddV2", "Tanh")]


async def drain(source):
    return [each async for each in source]


async def streamed(stream):
    async with stream as run:
        await drain(run)


async def increment(x):
    return x + 1


def stack(tanh, layers, x):
    for _ in range(layers):
        x = tanh(x @ W + W[0])
    return x


def chain(op, length, x):
    for _ in range(length):
        x = op(x)
    return x


async def chain_by_hand(length, x):
    for _ in range(length):
        x = await increment(x)


def of_runnable(name, runnable, x, *peer):
    return Way(name, partial(runnable, x), *peer, compile=partial(runnable.warm, x))


def signature(graph):
    return gx.Session(graph).signatures["serving_default"]


def running(folder, layers):
    """Each way has a session of its own, so that each starts cold."""
    graph = gx.load(folder)

    def compiler(session):
        return lambda: session.bind("y:0", ["x:0"]).warm(X)

    for name in ("run", "run_sync"):
        session, theirs = gx.Session(graph), partial(tf_session(folder).run, "y:0", FEEDS)
        yield Way(
            name, partial(getattr(session, name), "y:0", FEEDS), "Session.run", theirs, compiler(session)
        )
    session, peer = gx.Session(graph), tf_session(folder)
    bound, made = (cache(partial(bind, "y:0", ["x:0"])) for bind in (session.bind, peer.make_callable))
    yield Way("bind", lambda: bound()(X), "make_callable", lambda: made()(X), compiler(session))
    model, x = tf.saved_model.load(folder), tf.constant(X)
    yield of_runnable(
        "signature", signature(graph), X, "signature", lambda: model.signatures["serving_default"](x=x)
    )
    watched, fetch_all = signature(graph), partial(peer.run, every_tensor(peer), FEEDS)
    yield Way("stream", lambda: streamed(watched.stream(X)), "fetch every tensor", fetch_all)
    double, rows = gx.function(lambda x: x * 2), np.stack([X] * layers * ITEMS_PER_LAYER)
    dataset = tf.data.Dataset.from_tensor_slices(rows).map(lambda x: x * 2)
    yield Way(
        "map", lambda: drain(double.map(rows)), "tf.data", lambda: list(dataset), partial(double.warm, X)
    )


def composing(folder, layers):
    items, op = layers * ITEMS_PER_LAYER, gx.op(increment)
    ours = partial(stack, np.tanh, layers)

    def theirs():
        return tf.function(lambda x: stack(tf.tanh, layers, x), autograph=False)

    @tf.function(autograph=False)
    def loop(x):
        return tf.while_loop(lambda _: True, lambda x: [tf.tanh(x @ W)], [x], maximum_iterations=items)

    yield of_runnable("function", gx.function(ours), X, "tf.function", partial(theirs(), X))
    yield Way(
        "trace", lambda: gx.function(ours).trace(X), "tf.function", lambda: theirs().get_concrete_function(X)
    )
    looped = gx.function(lambda x: gx.for_loop(0, items, 1, lambda _, x: np.tanh(x @ W), x))
    yield of_runnable("for_loop", looped, X, "tf.while_loop", partial(loop, X))
    chained, fanned = gx.function(partial(chain, op, items)), gx.function(lambda xs: gx.map(op, xs))
    yield Way("chain of ops", partial(chained, 0), "asyncio", partial(chain_by_hand, items, 0))
    yield Way(
        "gx.map",
        partial(fanned, range(items)),
        "asyncio",
        lambda: asyncio.gather(*map(increment, range(items))),
    )


def analysing(folder, layers):
    graph, peer, tools = gx.load(folder), tf_session(folder), v1.graph_util
    session, tensors, definition = gx.Session(graph), every_tensor(peer), peer.graph_def
    with peer.graph.as_default():
        checks = tf.group(*(tf.debugging.check_numerics(each, "") for each in tensors))
    tracing = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)

    def summarize():
        return [(x.min(), x.max(), x.mean(), np.histogram(x, 24)) for x in peer.run(tensors, FEEDS)]

    for tool, *nearest in (
        (gx.observe, "fetch and summarise", summarize),
        (gx.first_nonfinite, "check_numerics", partial(peer.run, checks, FEEDS)),
        (gx.profile, "FULL_TRACE", lambda: peer.run("y:0", FEEDS, tracing, v1.RunMetadata())),
    ):
        yield Way(tool.__name__, partial(tool, signature(graph), X), *nearest)
    freeze = partial(tools.convert_variables_to_constants, peer, definition, ["y"])
    yield Way("freeze", partial(gx.freeze, session), "graph_util", freeze)
    extract = partial(tools.extract_sub_graph, definition, ["y"])
    yield Way("extract", partial(gx.extract, graph, "x", "y"), "graph_util", extract)
    yield Way("try_out", partial(gx.try_out, graph))
    yield Way("diff", partial(gx.diff, graph, gx.load(folder), {"x": X}))
    run = gx.observe(session, "y", FEEDS)
    yield Way("draw", lambda: gx.draw(graph).svg())
    yield Way("draw a run", lambda: gx.draw(graph, run).svg())
    yield Way("explorer page", lambda: gx.draw(graph).html())


def commands(folder, layers):
    def command(*words):
        return partial(subprocess.run, words, check=True, capture_output=True)

    ours, theirs = (sys.executable, "-m", "graphexec"), Path(sys.executable).with_name("saved_model_cli")
    where = "--dir", folder, "--tag_set", "serve", "--signature_def", "serving_default"
    feed = f"x={folder}/x.npy"
    run, show = command(theirs, "run", *where, "--inputs", feed), command(theirs, "show", *where)
    yield Way("graphexec run", command(*ours, "run", folder, "--feed", feed), theirs.name, run)
    yield Way("graphexec inspect", command(*ours, "inspect", folder), theirs.name, show)


IN_PROCESS = running, composing, analysing


def cpu_time():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


async def timed(call, clock):
    start = clock()
    if inspect.isawaitable(result := call()):
        await result
    return clock() - start


async def cold_and_warm(call, clock, compile=None):
    if call is None:
        return math.nan, math.nan
    gc.collect()
    cold, times = await timed(call, clock), []
    if getattr(call, "func", None) is subprocess.run:  # A command starts cold every time.
        return cold, math.nan
    if compile:
        await compile()
    while sum(times) < WARM_SECONDS or len(times) < 3:
        times.append(await timed(call, clock))
    return cold, statistics.median(times)


async def measure(groups, layers, names, clock):
    """Return our time and the peer's, by way, state and peer."""
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        export(folder := f"{scratch}/model", layers)
        for way in (way for group in groups for way in group(folder, layers)):
            if not names or way.name in names:
                gc.freeze()  # Neither side pays for collecting the other's objects.
                ours, theirs = (
                    await cold_and_warm(way.ours, clock, way.compile),
                    await cold_and_warm(way.theirs, clock),
                )
                for state, *times in zip(("cold", "warm"), ours, theirs, strict=True):
                    found[way.name, state, way.peer] = times
    return found


def report(small, large):
    rows = []
    for key, (ours, theirs) in small.items():
        if not math.isnan(ours):
            ours_large, theirs_large = large[key]
            ratios, growth = (ours / theirs, ours_large / theirs_large), ours_large / ours
            figures = ours * 1e3, ours_large * 1e3, *ratios, growth
            cells = ["" if math.isnan(x) else f"{float(f'{x:.3g}'):,g}" for x in figures]
            rows.append((np.nanmax([*ratios, growth / 10]), " | ".join([*key, *cells])))
    print("| way | state | peer | ms | ms at 10x | ratio | ratio at 10x | growth |\n" + "|---" * 8 + "|")
    for _, row in sorted(rows, reverse=True):
        print(f"| {row} |")


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="the ways to time; by default, all")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    options = parser.parse_args()
    run = partial(measure, names=options.names, clock=cpu_time if options.cpu else time.perf_counter)
    await run(IN_PROCESS, 1)  # This pays for imports, which would otherwise flatter the growth.
    report(*[await run([*IN_PROCESS, commands], layers) for layers in (LAYERS, 10 * LAYERS)])


if __name__ == "__main__":
    asyncio.run(main())
