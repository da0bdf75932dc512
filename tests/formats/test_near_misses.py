"""What is nearly a model gets one line that names the cause."""

import gzip
import io
import shutil
import zipfile

import pytest

import graphexec as gx
from tests.fixtures import TF2, TRAINING, copy

MODEL = (TF2 / "saved_model.pb").read_bytes()


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, "{}")
    return file.getvalue()


CONTENTS = {
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html></html>",
    "is empty": b"",
    "cut off": MODEL[:-100],
    "unpack it": gzip.compress(MODEL),
    "archive": zipped("saved_model.pb"),
    "Keras model": zipped("metadata.json"),
    "Keras HDF5": b"\x89HDF\r\n\x1a\n\0\0",
    "TFLite": b"\x1c\0\0\0TFL3\x14\0",
    "ONNX": b"\x08\x07\x12\x07pytorch\x3a\x00",
    "TensorFlow.js": b'{"format": "graph-model", "modelTopology": {}}',
    "holds weights but no graph": (TRAINING / "new-7.index").read_bytes(),
    "at line 3: there is no field 'atr'. Did you mean 'attr'": b'node {\nname: "a" op: "MatMul"\natr {} }',
    "no field 'inptu'": b'meta_graphs { graph_def { node: [{ name: "a" op: "NoOp" }, < inptu: "^a" >] } }',
    "at line 2": b'node { name: "a" op: "NoOp" }\nnode { name: 3 }',
}


@pytest.mark.parametrize("message", CONTENTS)
def test_a_file_is_known_by_its_content(tmp_path, message):
    (tmp_path / "saved_model.pb").write_bytes(CONTENTS[message])
    with pytest.raises(gx.errors.OpError, match=message) as caught:
        gx.load(tmp_path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["", "variables", "variables.index", "variables.data-00000-of-00001"])
def test_a_checkpoint_is_not_a_graph(name):
    with pytest.raises(gx.errors.InvalidArgumentError, match="holds weights but no graph"):
        gx.load(TF2 / "variables" / name)


def test_a_model_copied_without_its_variables_says_so(tmp_path):
    shutil.rmtree(copy(TF2, tmp_path) / "variables")
    with pytest.raises(gx.errors.NotFoundError, match="needs its variables"):
        gx.load(tmp_path / "model")


def test_the_folder_above_a_model_points_to_it(tmp_path):
    copy(TF2, tmp_path, "export")
    with pytest.raises(gx.errors.NotFoundError, match=r"Did you mean '.*export'"):
        gx.load(tmp_path)


@pytest.mark.parametrize(
    ("op", "origin"),
    [
        ("SimpleMLCreateModelResource", "Decision Forests; pip install ydf"),
        ("Scann>ScannSearchBatched", "ScaNN; .*BruteForce"),
        ("Addons>ScannSearch", "ScaNN; .*BruteForce"),
        ("Addons>Resampler", "TensorFlow Addons"),
        ("IteratorGetNext", "tf.data; that is out of scope"),
        ("EagerPyFunc", "not in the file"),
        ("CollectiveReduceV2", "out of scope"),
        ("TPUReplicateMetadata", "outside its TPUStrategy"),
        ("CudnnRNNBackpropV3", "export the model for inference"),
    ],
)
def test_a_missing_op_says_where_it_comes_from(g, op, origin):
    g.node("odd", op)
    with pytest.raises(gx.errors.UnimplementedError, match=origin):
        gx.Session(g.load()).run_sync(targets=["odd"])


def test_an_input_queue_that_nothing_fills_is_refused_until_it_is_fed_round(g):
    [batch] = g.QueueDequeueV2(
        g.FIFOQueueV2(name="input", component_types=["int32"]), component_types=["int32"]
    )
    y = g.Neg(batch)
    session = gx.Session(g.load())
    with pytest.raises(
        gx.errors.FailedPreconditionError, match=f"nothing in the graph fills the queue 'input'.*'{batch}'"
    ):
        session.run_sync(y, timeout=5)
    assert session.run_sync(y, {batch: 2}) == -2


def test_an_unknown_field_that_is_no_misspelling_is_skipped():
    graph = gx.load(b"""
        meta_info_def { tensorflow_git_version: "v1" }  # atr: 1
        graph_def { node { name: "} atr: {" op: "NoOp" novelty { nmae: "x" } device: 'inptu: ' } }
    """)
    assert [node.name for node in graph] == ["} atr: {"]
