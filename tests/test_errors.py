"""Errors name the node, what was found and what was expected."""

import pickle
import traceback

import numpy as np
import pytest

import graphexec as gx
from graphexec import errors


@pytest.fixture
def session(g, open_session):
    pixels = g.placeholder("pixels", "float32", [None, 2])
    g.MatMul(pixels, g.placeholder("weights"), name="head/logits")
    g.NoOp(name="done")
    return open_session(g)


@pytest.mark.parametrize(
    ("fetch", "feeds", "status", "message"),
    [
        ("pixels", {"pixel": 1}, errors.NotFoundError, r"'pixel'\. Did you mean 'pixels'"),
        ("pixels", {"pixels": [["a", "b"]]}, errors.InvalidArgumentError, "'pixels'.*float32.*string"),
        ("pixels", {"pixels": [1]}, errors.InvalidArgumentError, r"'pixels'.*float32\[\?,2\].*float32\[1\]"),
        ("pixels", {"pixels": 1, "pixels:0": 1}, errors.InvalidArgumentError, "'pixels:0' is fed twice"),
        ("pixels", [1], errors.InvalidArgumentError, "feeds are a dict"),
        ("head/logits", {}, errors.InvalidArgumentError, r"'pixels' \(float32\[\?,2\]\), 'weights'"),
        ("logits", {}, errors.NotFoundError, "Did you mean 'head/logits'"),
        ("pixels:1", {}, errors.NotFoundError, "'pixels'.*no output 1: it has 1"),
        ("done", {}, errors.NotFoundError, "'done'.*run it as a target"),
        ([["pixels"]], {}, errors.InvalidArgumentError, "given by name"),
        (3, {}, errors.InvalidArgumentError, "fetches are a name"),
    ],
)
def test_a_bad_request_is_explained(session, fetch, feeds, status, message):
    with pytest.raises(status, match=message):
        session.run_sync(fetch, feeds)


def test_a_fault_in_a_kernel_names_its_node_and_the_session_carries_on(session):
    step = session.bind("head/logits", ["pixels", "weights"])
    with pytest.raises(errors.InvalidArgumentError, match=r"MatMul 'head/logits'.*float32\[3,1\]") as caught:
        step.sync([[1, 2]], np.ones((3, 1)))
    assert (caught.value.node, caught.value.op) == ("head/logits", "MatMul")
    assert step.sync([[1, 2]], np.ones((2, 1))).tolist() == [[3]]


def test_one_error_lists_every_missing_op(g):
    gx.register_op("DeclaredOnly", outputs=["y: float32"])
    g.PartitionedCall([], f=lambda f: f.DeclaredOnly(name="inside"), name="call")
    g.node("first", "MatMull", "call")
    g.node("second", "Mystery", "first")
    g.node("unreached", "Elsewhere")
    with pytest.raises(errors.UnimplementedError) as caught:
        gx.Session(g.load()).run_sync("second")
    message = str(caught.value)
    for part in ("DeclaredOnly, used by 'inside'", "MatMull, used by 'first'", "Mystery", "mean 'MatMul'"):
        assert part in message
    assert "Elsewhere" not in message


def test_an_input_of_the_wrong_type_is_refused_before_anything_runs(g):
    g.AddV2(g.const(1.0), g.const(1, name="count"), name="sum")
    with pytest.raises(errors.InvalidArgumentError, match=r"'sum'.*'count:0' is int32, but must be float32"):
        gx.Session(g.load()).bind("sum")


@pytest.mark.parametrize(
    "status",
    [each for each in vars(errors).values() if isinstance(each, type) and issubclass(each, Exception)],
)
def test_errors_pickle(status):
    error = status("it broke", "head", "MatMul")
    error.callers.append("While 'loop'")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (status, "MatMul 'head', in While 'loop': it broke")


def test_memory_limit_caps_an_array_whose_size_is_fed(g, open_session):
    y = g.Fill(g.placeholder("shape", "int32"), 1.0, name="ones")
    step = open_session(g, memory_limit=4000).bind(y, ["shape"])
    assert step.sync([1000]).sum() == 1000
    with pytest.raises(errors.ResourceExhaustedError, match=r"'ones'.*4,004 bytes.*4,000"):
        step.sync([1001])


def test_memory_limit_caps_folding_and_constants(g, open_session):
    folded = g.Fill([2000], 1.0)
    constant = g.const(1.0)
    tensor = g.nodes[-1].attr["value"].tensor
    tensor.ClearField("tensor_content")
    tensor.tensor_shape.dim.add(size=1 << 40)
    session = open_session(g, memory_limit=4000)
    for fetch in (folded, constant):
        with pytest.raises(errors.ResourceExhaustedError, match=fetch.node):
            session.run_sync(fetch)


@pytest.mark.parametrize(
    "name", ["a\nraise SystemExit", "'''\"\"\"\\", "\r1/0", "{x}%s", "lane", "ü\0\u2028"]
)
def test_odd_names_stay_text_in_generated_code(g, open_session, name):
    body, _ = g.function(lambda f, i: f.GatherV2([5, 6], i, 0, name=name), "int32", name=name)
    [y] = g.Case(0, [g.placeholder("i", "int32")], branches=[body], Tout=["int32"], name=name)
    step = open_session(g).bind(y, ["i"])
    assert step.sync(1) == 6
    with pytest.raises(errors.InvalidArgumentError) as caught:
        step.sync(2)
    assert caught.value.node == name


def test_a_traceback_shows_the_generated_line(g):
    y = g.GatherV2([1, 2], g.placeholder("i", "int32"), 0, name="look")
    with pytest.raises(errors.InvalidArgumentError) as caught:
        gx.Session(g.load(), native=False).run_sync(y, {"i": 9})
    assert "# 'look'" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("node", "attr"), [(0, "dtype"), (0, "shape"), (1, "num"), (1, "axis")])
def test_an_attr_of_the_wrong_type_is_refused(g, node, attr):
    parts = g.Unpack(g.placeholder("x"), num=2)
    g.nodes[node].attr[attr].s = b"text"
    with pytest.raises(errors.InvalidArgumentError, match=f"{g.nodes[node].name}.*'{attr}' must be of type"):
        gx.Session(g.load()).run_sync(parts, {"x": [1, 2]})
