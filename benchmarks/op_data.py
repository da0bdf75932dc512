"""Inputs for op_workloads.py. Arrays are shared between workloads, which never change them."""

import io
import wave
from functools import cache

import numpy as np
from PIL import Image

from graphexec.graph import proto
from tests.ops.declare import strings


@cache
def real(*shape, low=-2, high=2, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def positive(*shape):
    return real(*shape, low=0.1)


@cache
def ids(*shape, below, dtype="int32", seed=0):
    return np.random.default_rng([seed, *shape]).integers(below, size=shape).astype(dtype)


@cache
def vocabulary(size=30_000):
    letters = ids(size, 5, below=26, dtype="uint8") + ord("a")
    return strings([b"%s%x" % (row[: 1 + at % 5].tobytes(), at) for at, row in enumerate(letters)])


@cache
def words(*shape):
    """Copies, as a request would bring: Python remembers the hash of a string that it has seen."""
    chosen = vocabulary()[ids(*shape, below=len(vocabulary()))]
    return strings([bytes(bytearray(word)) for word in chosen.flat]).reshape(shape)


@cache
def sentences(count):
    return strings([b" ".join(row).capitalize().replace(b" ", b", ", 1) + b"." for row in words(count, 16)])


@cache
def sparse(rows, columns=64):
    """Return the indices and the shape of a matrix that is a quarter full, with some rows empty."""
    is_set = (real(rows, columns) > 1) & (np.arange(rows)[:, None] % 8 != 3)
    return np.ascontiguousarray(np.argwhere(is_set)), np.int64([rows, columns])


def splits(rows):
    return np.searchsorted(sparse(rows)[0][:, 0], np.arange(rows + 1))


def boxes(*shape):
    corners = real(*shape, 2, low=0, high=0.8)
    return np.concatenate([corners, corners + real(*shape, 2, low=0.05, high=0.2)], -1)


def picture(side, format):
    coarse = Image.fromarray(ids(side // 8, side // 8, 3, below=256, dtype="uint8"))
    coarse.resize((side, side)).save(file := io.BytesIO(), format)
    return strings(file.getvalue())


def recording(samples):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(ids(samples, below=9000, dtype="int16").tobytes())
    return strings(file.getvalue())


NUMBERS, COUNTS, TAGS = (
    [f"{kind}_{at}" for at in range(n)] for kind, n in [("x", 10), ("id", 5), ("tag", 5)]
)


@cache
def examples(count):
    """Each has 20 features: ten floats, five integers and five lists of up to three words."""

    def example(numbers, counts, tags):
        features = {key: {"float_list": {"value": [x]}} for key, x in zip(NUMBERS, numbers, strict=True)}
        features |= {key: {"int64_list": {"value": [x]}} for key, x in zip(COUNTS, counts, strict=True)}
        for key, row, x in zip(TAGS, tags, counts, strict=True):
            features[key] = {"bytes_list": {"value": row[: 1 + x % 3]}}
        return proto.Example(features={"feature": features}).SerializeToString()

    columns = real(count, 10), ids(count, 5, below=10**5), words(count, 5, 3)
    return strings(list(map(example, *(column.tolist() for column in columns))))


def sequence_example(steps):
    frames = [{"float_list": {"value": row}} for row in real(steps, 16).tolist()]
    lists = {"feature_list": {"frames": {"feature": frames}}}
    return strings(proto.SequenceExample(feature_lists=lists).SerializeToString())
