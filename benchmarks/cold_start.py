"""Time a fresh process that imports an engine, loads a model and gets its first answer, beside TensorFlow.

    python benchmarks/cold_start.py [CONFORMANCE_FOLDER [NAME...]] [--runs 5]

Needs TensorFlow, which also exports the first model: a Keras classifier of 28 x 28 images. The engines
take turns, and one unmeasured turn first fills the file and bytecode caches.

Given the folder that holds the conformance suites, it goes on to their models, or those whose names start
so. Each gets one process of each engine, which runs its first step that succeeds. All take ten minutes.
"""

import argparse
import importlib
import json
import math
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

SUITES = ("models_frozen", "models_saved", "models_stateful", "saved_models")
MODULES = {"graphexec": "graphexec", "tensorflow": "tensorflow.compat.v1"}

# Whatever an engine imports only when it is first needed counts towards the answer.
TIMED = """
import importlib, json, sys, time
start = time.perf_counter()
importlib.import_module(sys.argv[1])
imported = time.perf_counter()
import numpy as np
answer = None
{}
print(json.dumps([imported - start, time.perf_counter() - imported, answer]))
"""
EXPORT = """
import keras
from keras import layers
model = keras.Sequential([
    keras.Input((28, 28, 1), name="image"),
    layers.Conv2D(16, 3, activation="relu"), layers.MaxPool2D(), layers.BatchNormalization(),
    layers.Flatten(), layers.Dense(64, activation="relu"), layers.Dense(10, activation="softmax"),
])
model.export(sys.argv[2], verbose=False)
"""
IMAGE = "image = np.linspace(0, 1, 784, dtype=np.float32).reshape(1, 28, 28, 1)"
CLASSIFY = {
    "graphexec": """
import graphexec as gx
[y] = gx.Session(gx.load(sys.argv[2])).signatures["serving_default"].sync(image=image).values()
answer = y[0].tolist()
""",
    "tensorflow": """
import tensorflow as tf
model = tf.saved_model.load(sys.argv[2])
[y] = model.signatures["serving_default"](image=tf.constant(image)).values()
answer = y.numpy()[0].tolist()
""",
}
FIRST_STEP = """
import pickle
with open(sys.argv[2], "rb") as file:
    folder, model, step, feeds = pickle.load(file)
sys.path.insert(0, str(folder))
import engines
engines.ENGINES[sys.argv[1].partition(".")[0]](folder / model).run(step, feeds)
"""
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Run(NamedTuple):
    importing: float
    answering: float  # from the end of the import
    seconds: float
    megabytes: float
    answer: Any


def run(engine: str, code: str, argument: str) -> Run:
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", TIMED.format(code), MODULES[engine], argument]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{log.read()}\n{engine} failed on:{code}")
    importing, answering, answer = json.loads(output.splitlines()[-1])
    return Run(importing, answering, importing + answering, usage.ru_maxrss * RSS_UNIT / 1e6, answer)


def print_classifier(count: int) -> None:
    with tempfile.TemporaryDirectory() as model:
        run("tensorflow", EXPORT, model)
        first, *turns = (
            [run(engine, IMAGE + code, model) for engine, code in CLASSIFY.items()] for _ in range(count + 1)
        )
    answers = [each.answer for each in first]
    if not all(math.isclose(*pair, rel_tol=1e-3) for pair in zip(*answers, strict=True)):
        sys.exit(f"the answers differ: {answers}")
    print(f"| median of {count} | import, s | then the first answer, s | both, s | peak MB |\n{'|---' * 5}|")
    medians = []
    for engine, runs in zip(MODULES, zip(*turns, strict=True), strict=True):
        medians.append([statistics.median(each[field] for each in runs) for field in range(4)])
        print("| {} | {:.2f} | {:.2f} | {:.2f} | {:.0f} |".format(engine, *medians[-1]))
    print("| ratio |", *(f"{theirs / ours:.1f}x |" for ours, theirs in zip(*medians, strict=True)))


def first_steps(folder: Path, names: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    """Yield each model's name, and all that a process needs to run its first step."""
    sys.path.insert(0, str(folder))
    casefile = importlib.import_module("casefile")
    for suite in SUITES:
        for case in casefile.read(folder / f"cases/{suite}.jsonl.xz"):
            step = next((step for step in case["steps"] if "error" not in step), None)
            if step and "model" in case and case["name"].startswith(names):
                feeds = {name: casefile.decode(tensor) for name, tensor in step["feeds"].items()}
                request = {key: step[key] for key in ("signature", "fetches", "targets") if key in step}
                yield case["name"], pickle.dumps((folder, case["model"], request, feeds))


def print_models(folder: Path, names: tuple[str, ...]) -> None:
    print(f"\n{'seconds to the first answer':34}{'with the import':^29}{'after the import':^29}")
    print(" " * 34 + f"{'graphexec':>10}{'tensorflow':>11}{'ratio':>8}" * 2)
    ratios = {}
    for name, job in first_steps(folder, names):
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(job)
            ours, theirs = (run(engine, FIRST_STEP, file.name) for engine in MODULES)
        pairs = (ours.seconds, theirs.seconds), (ours.answering, theirs.answering)
        ratios[name] = [other / own for own, other in pairs]
        print(f"{name:34}", *(f"{a:10.2f}{b:11.2f}{b / a:7.1f}x" for a, b in pairs), sep="", flush=True)
    if not ratios:
        sys.exit(f"no model's name starts with {' or '.join(names)}")
    for at, label in enumerate(("with the import", "after the import")):
        mean = statistics.geometric_mean(each[at] for each in ratios.values())
        worst = sorted((each[at], name) for name, each in ratios.items())[:5]
        print(f"{label}: geometric mean {mean:.1f}x; worst", ", ".join(f"{n} {r:.1f}x" for r, n in worst))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    print_classifier(arguments.runs)
    if arguments.folder:
        print_models(arguments.folder, tuple(arguments.names))


if __name__ == "__main__":
    main()
