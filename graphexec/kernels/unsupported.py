"""The families of ops that graphexec leaves out, and what a model that uses one can do instead."""

from __future__ import annotations

import re
from typing import NamedTuple


class Origin(NamedTuple):
    name: str
    pattern: str
    advice: str


_OUT = "that is out of scope, so "

ORIGINS = (
    Origin(
        "TensorFlow Decision Forests",
        r"SimpleML.*",
        "pip install ydf, and run the forest with ydf.from_tensorflow_decision_forests(folder).predict, "
        "which needs no TensorFlow. That leaves out any preprocessing that the model does first",
    ),
    Origin(
        "ScaNN",
        r"Scann>.*|Addons>.*Scann.*",
        "export the index with TensorFlow Recommenders' BruteForce layer in place of its ScaNN layer. "
        "That search is exact, and scores every candidate",
    ),
    Origin(
        "an add-on library (TensorFlow Addons or I/O)",
        r"(Addons|IO)>.*",
        "run the model with TensorFlow and that library",
    ),
    Origin(
        "tf.data",
        r".*(Dataset|Iterator|StatsAggregator).*|Anonymous.*(SeedGenerator|MemoryCache).*",
        _OUT + "read the data in Python, and feed the outputs of IteratorGetNext. "
        "If a tf.function makes the dataset from its arguments, export it with tf.map_fn instead",
    ),
    Origin(
        "a TF1 input pipeline",
        r".*Reader(V2)?|Reader[A-Z].*|RecordInput",
        _OUT + "read the data in Python, and feed the tensors that leave its last queue",
    ),
    Origin(
        "tf.py_function",
        r"(Eager)?PyFunc(Stateless)?",
        _OUT + "export the model without it: the Python code that it called is not in the file",
    ),
    Origin(
        "TPU support",
        r"(Infeed|Outfeed|XlaSparse).*|.*(TPU|Tpu).*|AllToAll|CrossReplicaSum",
        _OUT + "build the model outside its TPUStrategy, load its weights, and export that",
    ),
    Origin(
        "collective communication",
        r"_?(Collective|Nccl|Horovod).*",
        _OUT + "export the model outside its distribution strategy",
    ),
    Origin(
        "parameter-server plumbing",
        r".*Accumulator.*|Barrier.*|(Ordered)?Map(Stage|Unstage.*|Peek|Size|IncompleteSize|Clear)"
        r"|Stage.*|Unstage|RemoteCall|Rpc.*",
        _OUT + "export the model for inference",
    ),
    Origin("the gradient of cuDNN's RNNs", r"CudnnRNNBackprop.*", _OUT + "export the model for inference"),
)


def origin_of(op: str) -> Origin | None:
    return next((origin for origin in ORIGINS if re.fullmatch(origin.pattern, op)), None)
