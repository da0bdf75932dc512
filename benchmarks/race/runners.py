"""Each engine's fastest way to call a frozen graph: (path, feeds) -> a call with no arguments."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
Call = Callable[[], Any]
OUTPUT = "output:0"


def graphexec(path: Path, feeds: Feeds) -> Call:
    import graphexec as gx

    step, values = gx.Session(gx.load(path)).bind(OUTPUT, list(feeds)), list(feeds.values())
    return lambda: step.sync(*values)


def tensorflow(path: Path, feeds: Feeds) -> Call:
    import tensorflow.compat.v1 as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    with tf.Graph().as_default():
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
        session = tf.Session()
    # Private, but several times cheaper than Session.run.
    step = session._make_callable_from_options(CallableOptions(feed=list(feeds), fetch=[OUTPUT]))
    values = list(feeds.values())
    return lambda: step(*values)[0]


def xla(path: Path, feeds: Feeds) -> Call:
    import tensorflow as tf
    from tensorflow.python.eager import context

    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    context.ensure_initialized()
    for function in graph_def.library.function:
        context.context().add_function_def(function)

    @tf.function(jit_compile=True, autograph=False)
    def imported(*values: Any) -> Any:
        return tf.import_graph_def(graph_def, dict(zip(feeds, values, strict=True)), [OUTPUT])[0]

    values = [tf.constant(value) for value in feeds.values()]
    step = imported.get_concrete_function(*values)
    return lambda: step(*values).numpy()


def onnxruntime(path: Path, feeds: Feeds) -> Call:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    converted = path.with_suffix(".onnx")
    if not converted.exists():
        import tensorflow.compat.v1 as tf
        import tf2onnx

        graph_def = tf.GraphDef.FromString(path.read_bytes())
        tf2onnx.convert.from_graph_def(
            graph_def, input_names=list(feeds), output_names=[OUTPUT], output_path=str(converted)
        )
    session = onnxruntime.InferenceSession(converted)
    return lambda: session.run(None, feeds)[0]


def openvino(path: Path, feeds: Feeds) -> Call:
    sys.modules["openvino.tools.ovc"] = None  # importing the converter would send telemetry
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = model.create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True)[0]


RUNNERS = {runner.__name__: runner for runner in (graphexec, tensorflow, xla, onnxruntime, openvino)}
