"""The engines of the race. Each imports its library, untimed, and returns a function that opens a model."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from converted import converted_folder, ctranslate2, onnxruntime
from records import Arrays, Model


def graphexec(**options: object) -> Callable[[Path], Model]:
    import graphexec as gx

    return lambda path: gx.Session(gx.load(path), **options).signatures["serving_default"].sync


def tensorflow(jit_compile: bool = False) -> Callable[[Path], Model]:
    import tensorflow as tf

    def open_model(path: Path) -> Model:
        loaded = tf.saved_model.load(str(path))

        def serve(inputs: Arrays) -> dict[str, tf.Tensor]:
            return loaded.signatures["serving_default"](**inputs)

        step = tf.function(serve, jit_compile=True) if jit_compile else serve
        return lambda inputs: {key: value.numpy() for key, value in step(inputs).items()}

    return open_model


def openvino() -> Callable[[Path], Model]:
    sys.modules["openvino.tools.ovc"] = None  # Importing the converter would send telemetry.
    import openvino as ov

    def open_model(path: Path) -> Model:
        request = (
            ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
        )
        return lambda inputs: {
            name: v for port, v in request.infer(inputs).items() for name in port.get_names()
        }

    return open_model


DEFAULT = {
    "graphexec": graphexec,
    "tensorflow": tensorflow,
    "xla": partial(tensorflow, jit_compile=True),
    "openvino": openvino,
}
# These open what convert.py wrote, so they run only some models.
CONVERTED = {
    "ctranslate2": partial(ctranslate2, "float32"),
    "ctranslate2_int8": partial(ctranslate2, "int8"),
    "onnxruntime": onnxruntime,
    "onnxruntime_int8": onnxruntime,
}
ENGINES = DEFAULT | {"graphexec_int8": partial(graphexec, precision="int8")} | CONVERTED


def files_of(path: Path, engine: str) -> Path:
    """Return the folder that an engine opens for the SavedModel at `path`."""
    return converted_folder(path, engine) if engine in CONVERTED else path
