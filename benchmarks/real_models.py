"""Time published models beside TensorFlow, warm, through each way of calling them.

    python benchmarks/real_models.py CONFORMANCE_FOLDER [NAME...]

The folder holds the conformance suites. Each model's last step that succeeds is timed, after those before
it have run. TensorFlow is called through a prepared callable, which is its fastest way. A figure is the
median of five rounds, in microseconds a call.
"""

import argparse
import asyncio
import importlib
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

import uvloop

SUITES = ("models_frozen", "models_saved", "models_stateful", "saved_models")
ROUNDS, ROUND_SECONDS = 5, 0.01


def microseconds(call):
    def one_round():
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
            call()
            calls += 1
        return 1e6 * elapsed / calls

    return statistics.median(one_round() for _ in range(ROUNDS))


async def microseconds_awaited(call, expected):
    count, rounds = max(int(1e6 * ROUND_SECONDS / expected), 1), []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(count):
            await call()
        rounds.append(1e6 * (time.perf_counter() - start) / count)
    return statistics.median(rounds)


def time_graphexec(session, step, feeds):
    """Return the times of a signature or a bound step, of `run_sync` (by name), and of `await`."""
    targets = step.get("targets", [])
    if "signature" in step:
        function, values = session.signatures[step["signature"]], [feeds]
    else:
        function, values = session.bind(step["fetches"], list(feeds), targets=targets), list(feeds.values())
    for _ in range(3):  # A region that splits, or a variable that changes, needs another turn.
        asyncio.run(function.warm(*values))
    prepared = by_name = microseconds(lambda: function.sync(*values))
    if "signature" not in step:
        by_name = microseconds(lambda: session.run_sync(step["fetches"], feeds, targets=targets))
    return prepared, by_name, uvloop.run(microseconds_awaited(lambda: function(*values), prepared))


def time_tensorflow(engine, step, feeds):
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    fetches = step["fetches"]
    if "signature" in step:
        signature = engine.signatures[step["signature"]]
        feeds = {signature.inputs[key].name: value for key, value in feeds.items()}
        fetches = [signature.outputs[key].name for key in fetches]
    options = CallableOptions(feed=list(feeds), fetch=dict.fromkeys(fetches), target=step.get("targets", []))
    call, values = engine.session._make_callable_from_options(options), list(feeds.values())
    for _ in range(5):
        call(*values)
    return microseconds(lambda: call(*values))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[""])
    arguments = parser.parse_args()
    sys.path.insert(0, str(arguments.folder))
    casefile, engines = importlib.import_module("casefile"), importlib.import_module("engines")

    def timed(engine, steps, measure):
        with closing(engine):
            for step in steps:
                feeds = {name: casefile.decode(tensor) for name, tensor in step["feeds"].items()}
                engine.run(step, feeds)
            time.sleep(0.03)  # The other engine's threads stop spinning.
            return measure(engine, steps[-1], feeds)

    ratios = {}
    print(f"{'':34}{'prepared':>10}{'run_sync':>10}{'await':>10}{'tensorflow':>12}")
    for case in (
        case for suite in SUITES for case in casefile.read(arguments.folder / f"cases/{suite}.jsonl.xz")
    ):
        steps = [step for step in case["steps"] if "error" not in step]
        if not (steps and "model" in case and case["name"].startswith(tuple(arguments.names))):
            continue
        path = arguments.folder / case["model"]
        ours = timed(
            engines.Graphexec(path), steps, lambda engine, *rest: time_graphexec(engine.session, *rest)
        )
        theirs = timed(engines.TensorFlow(path), steps, time_tensorflow)
        ratios[case["name"]] = ratio = theirs / ours[0]
        print(
            f"{case['name']:34}",
            *(f"{each:9.1f}" for each in ours),
            f"{theirs:11.1f} {ratio:7.2f}x",
            flush=True,
        )
    mean = statistics.geometric_mean(ratios.values())
    worst = sorted(ratios, key=ratios.get)[:10]
    print(f"tensorflow / graphexec: geometric mean {mean:.2f}x over {len(ratios)} models")
    print("worst:", ", ".join(f"{name} {ratios[name]:.2f}x" for name in worst))


if __name__ == "__main__":
    main()
