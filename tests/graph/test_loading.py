"""Loading, inspecting and saving graphs."""

import networkx as nx
import numpy as np
import pytest

import graphexec as gx
from graphexec.graph import proto

UNKNOWN_FIELD = b"\xc0\x3e\x07"  # Field 1000 holds 7.


@pytest.fixture
def model(g):
    x = g.placeholder("x", "float32", [None, 2])
    scaled = g.Mul(x, [0.1, -np.inf], name="scaled", after=[g.const([b"\xff\0", b""])])
    g.PartitionedCall([scaled], f=lambda f, x: f.Neg(x), name="y")
    g.nodes[0].device = "/device:CPU:0"
    return g


def test_a_graph_is_a_networkx_dag_of_its_nodes(model):
    graph = model.load()
    assert nx.shortest_path(graph.dag, "x", "y") == ["x", "scaled", "y"]
    assert graph["scaled"].op == "Mul"
    assert graph.inputs == [gx.TensorSpec("x:0", np.dtype("float32"), (None, 2))]
    assert [spec.name for spec in graph.outputs] == ["y:0"]


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt"])
def test_saving_and_loading_loses_nothing(model, tmp_path, name):
    model.load().save(tmp_path / name)
    assert gx.load(tmp_path / name).to_bytes() == model.message.SerializeToString(deterministic=True)


def test_unknown_fields_survive(model):
    for part in (model.message, model.nodes[0], model.nodes[0].attr["dtype"], model.message.library):
        part.MergeFromString(UNKNOWN_FIELD)
    assert model.load().to_bytes() == model.message.SerializeToString(deterministic=True)
    assert model.load().to_bytes().count(UNKNOWN_FIELD) == 4


def test_saving_as_text_refuses_to_drop_unknown_fields(model, tmp_path):
    model.nodes[0].MergeFromString(UNKNOWN_FIELD)
    (path := tmp_path / "model.pbtxt").write_text("earlier")
    with pytest.raises(gx.errors.InvalidArgumentError, match="binary"):
        model.load().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_saving_over_a_private_file_keeps_it_private(model, tmp_path):
    (path := tmp_path / "model.pb").touch(0o600)
    model.load().save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_graph_with_unknown_ops_can_be_inspected_and_partly_run(g):
    y = g.Neg(g.placeholder("x"))
    g.node("odd", "Mystery", y).attr["depth"].i = 3
    graph = gx.load(g.load().to_bytes())
    assert (graph["odd"].op, dict(graph["odd"].attrs)) == ("Mystery", {"depth": 3})
    assert gx.Session(graph).run_sync(y, {"x": 2}) == -2


def test_the_back_edge_of_a_v1_loop_is_saved_but_left_out_of_the_dag(g):
    entered = g.Enter(0, frame_name="loop")
    g.node("merge", "Merge", entered, "next")
    g.node("next", "NextIteration", "merge")
    graph = g.load()
    assert list(graph.dag.predecessors("merge")) == [entered.node]
    assert proto.GraphDef.FromString(graph.to_bytes()) == g.message


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("a", "Neg", "b"), ("b", "Neg", "a")], "cycle: 'a' -> 'b' -> 'a'"),
        ([("a", "NoOp"), ("a", "NoOp")], "2 nodes are called 'a'"),
        ([("input", "NoOp"), ("b", "Neg", "inptu")], "'b'.*'inptu' names no node. Did you mean 'input'"),
    ],
)
def test_bad_wiring_is_refused(g, nodes, message):
    for node in nodes:
        g.node(*node)
    with pytest.raises(gx.errors.InvalidArgumentError, match=message):
        g.load()


@pytest.mark.parametrize("content", [b"\xff\xfe\x00junk", b"node { nome: 'x' }", b"hi", b"\x0a\x20cut off"])
def test_other_bytes_are_not_taken_for_a_graph(content):
    with pytest.raises(gx.errors.DataLossError, match="neither a binary nor a text"):
        gx.load(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.pb") as caught:
        gx.load(tmp_path / "absent.pb")
    assert isinstance(caught.value, gx.errors.NotFoundError)


def test_text_with_a_terminals_colour_codes_is_refused_at_its_line():
    with pytest.raises(gx.errors.DataLossError, match="at line 2"):
        gx.load(b'node { name: "x" op: "NoOp" }\n\x1b[31mnode {}\x1b[0m')


def test_an_array_is_not_a_source():
    with pytest.raises(gx.errors.InvalidArgumentError, match="but got ndarray"):
        gx.load(np.zeros(2))


def test_a_source_of_another_kind_is_refused():
    with pytest.raises(gx.errors.InvalidArgumentError, match="got int"):
        gx.load(3)
