"""Time a fresh process that loads a small SavedModel and gets its first answer, beside TensorFlow.

    python benchmarks/cold_start.py [--runs 5]

Needs TensorFlow, which also exports the model: a Keras classifier of 28 x 28 images. The engines take
turns, and one unmeasured turn first fills the file and bytecode caches.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

EXPORT = """
import keras
from keras import layers
model = keras.Sequential([
    keras.Input((28, 28, 1), name="image"),
    layers.Conv2D(16, 3, activation="relu"), layers.MaxPool2D(), layers.BatchNormalization(),
    layers.Flatten(), layers.Dense(64, activation="relu"), layers.Dense(10, activation="softmax"),
])
model.export(sys.argv[1], verbose=False)
"""
PRELUDE = """
import sys
import numpy as np
image = np.linspace(0, 1, 784, dtype=np.float32).reshape(1, 28, 28, 1)
"""
ENGINES = {
    "graphexec": """
import graphexec as gx
[y] = gx.Session(gx.load(sys.argv[1])).signatures["serving_default"].sync(image=image).values()
print(y[0].tolist())
""",
    "TensorFlow": """
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
[y] = model.signatures["serving_default"](image=tf.constant(image)).values()
print(y.numpy()[0].tolist())
""",
}
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(code: str, model: str) -> Run:
    """The time runs until the answer is printed, so a slow exit does not count."""
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-u", "-c", PRELUDE + code, model]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.readline()
        seconds = time.perf_counter() - start
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"this failed:{code}")
    return Run(seconds, usage.ru_maxrss * RSS_UNIT / 1e6, output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    count = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as model:
        run(EXPORT, model)
        first, *turns = ([run(code, model) for code in ENGINES.values()] for _ in range(count + 1))
    answers = [json.loads(each.output) for each in first]
    if not all(math.isclose(*pair, rel_tol=1e-3) for pair in zip(*answers, strict=True)):
        sys.exit(f"the answers differ: {answers}")
    print(f"| median of {count} | seconds to the first answer | peak MB |\n|---|---|---|")
    medians = []
    for name, runs in zip(ENGINES, zip(*turns, strict=True), strict=True):
        medians.append([statistics.median(each[field] for each in runs) for field in range(2)])
        print("| {} | {:.2f} | {:.0f} |".format(name, *medians[-1]))
    print(
        "| ratio | {:.1f}x | {:.1f}x |".format(
            *(theirs / ours for ours, theirs in zip(*medians, strict=True))
        )
    )


if __name__ == "__main__":
    main()
