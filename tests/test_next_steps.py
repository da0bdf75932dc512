"""Errors, and descriptions of inputs, that tell the user what to do next."""

import pickle

import numpy as np
import pytest

import graphexec as gx
from graphexec.errors import FailedPreconditionError, InvalidArgumentError
from tests.fixtures import TF2


def table_with_lookup(g):
    table = g.HashTableV2(key_dtype="string", value_dtype="int32", shared_name="words")
    return table, g.LookupTableFindV2(table, ["a"], -1)


def test_an_empty_table_names_its_initializer(g, open_session):
    table, found = table_with_lookup(g)
    g.NoOp(name="init_all_tables", after=[g.LookupTableImportV2(table, ["a"], [1], name="fill")])
    session = open_session(g)
    with pytest.raises(FailedPreconditionError, match=r"run 'fill' as a target \(or 'init_all_tables'\)"):
        session.run_sync(found)
    session.run_sync(targets=["fill"])
    assert session.run_sync(found) == [1]


def test_an_initializer_may_be_a_call(g, open_session):
    def fill(f, table):
        f.LookupTableImportV2(table, ["a"], [1])
        return []

    table, found = table_with_lookup(g)
    g.StatefulPartitionedCall([table], f=lambda f, table: f.LookupTableFindV2(table, ["b"], -1))
    g.StatefulPartitionedCall([table], f=fill, name="fill")
    with pytest.raises(FailedPreconditionError, match="run 'fill' as a target"):
        open_session(g).run_sync(found)


def test_a_table_that_nothing_fills_speaks_of_freezing(g, open_session):
    _, found = table_with_lookup(g)
    with pytest.raises(FailedPreconditionError, match="freeze the graph again"):
        open_session(g).run_sync(found)


@pytest.mark.parametrize("is_ref", [False, True])
def test_a_variable_names_its_initializer_and_no_other_assignment(g, open_session, is_ref):
    w = (g.VariableV2 if is_ref else g.VarHandleOp)(dtype="float32", shape=[], shared_name="w")
    value = g.Neg(w if is_ref else g.ReadVariableOp(w, dtype="float32"))
    assign = g.Assign if is_ref else g.AssignVariableOp
    [restored] = g.RestoreV2("model", ["w"], [""], dtypes=["float32"])
    for other in value, restored, g.placeholder("new"):
        assign(w, other)
    g.NoOp(name="init", after=[assign(w, 1.0, name="w/Assign"), g.NoOp()])
    with pytest.raises(
        FailedPreconditionError, match=r"'w/Assign' as a target \(or 'init', which also runs 1"
    ):
        open_session(g).run_sync(value)


@pytest.mark.parametrize("update", ["AssignSub", "ScatterUpdate"])
def test_a_frozen_graph_runs_unless_it_takes_its_training_branch(g, open_session, update):
    x, training, mean = g.placeholder("x"), g.placeholder("training", "bool"), g.const([1.0, 2.0])
    x_if_not, x_if_training = g.Switch(x, training)
    indices = [[0, 1]] * (update == "ScatterUpdate")
    updated = g.op(update, g.RefSwitch(mean, training)[1], *indices, x_if_training, name="update")
    y, _ = g.Merge([g.Sub(x_if_not, mean), g.Identity(x_if_training, after=[updated])])
    session = open_session(g)
    with pytest.raises(InvalidArgumentError, match=r"'update'.*freezing.*training flag"):
        session.run_sync(y, {x: [5, 5], training: True})
    assert session.run_sync(y, {x: [5, 5], training: False}).tolist() == [4, 3]


def test_a_frozen_variable_may_be_read_through_a_ref(g, open_session):
    is_set = g.IsVariableInitialized(weights := g.const([1.0, 2.0]))
    y = g.Neg(g.RefIdentity(weights))
    np.testing.assert_equal(open_session(g).run_sync([y, is_set]), [[-1, -2], True])


def test_a_frozen_graph_that_always_trains_is_refused_when_it_is_planned(g, open_session):
    y = g.AssignAdd(g.const(1.0), g.placeholder("x"))
    with pytest.raises(InvalidArgumentError, match="freeze a graph that was built for inference"):
        open_session(g).bind(y, ["x"])


def test_text_in_place_of_an_example_is_told_the_features():
    listing = r"gx.example.*'age' \(int64\), 'point' \(float32\), 'tags' \(string\)"
    with gx.Session(gx.load(TF2)) as session, pytest.raises(InvalidArgumentError, match=listing):
        session.signatures["parse"].sync([gx.example({"age": 1}), "hello there"])


def test_text_in_place_of_a_sequence_example_is_told_both_kinds_of_feature(g, open_session):
    none = np.array([], object)
    parsed = g.ParseSingleSequenceExample(
        "hello there",
        none,
        ["user"],
        [],
        ["clicks"],
        [],
        [],
        "",
        context_sparse_types=["string"],
        feature_list_sparse_types=["int64"],
    )
    listing = r"context features: 'user' \(string\). Its feature lists: 'clicks' \(int64\)"
    with pytest.raises(InvalidArgumentError, match=listing):
        open_session(g).run_sync(parsed[0])


def test_an_input_with_a_default_says_so(g):
    g.placeholder("x"), g.PlaceholderWithDefault(False, shape=[], name="training")
    assert {spec.name: spec.has_default for spec in g.load().inputs} == {"x:0": False, "training:0": True}


def test_a_spec_that_was_pickled_without_that_mark_still_loads():
    spec = gx.TensorSpec("x:0", np.dtype("float32"), (2,))
    del vars(spec)["has_default"]
    loaded = pickle.loads(pickle.dumps(spec))
    assert (loaded, loaded.has_default) == (gx.TensorSpec("x:0", np.dtype("float32"), (2,)), False)


def python_call(g, x):
    return g.PyFuncStateless([x], token="gone", Tout=["float32"], name="python")[0]


def test_a_missing_ops_output_can_be_fed_as_advised(g):
    y = g.Neg(python_call(g, g.const(1.0)))
    with pytest.raises(gx.errors.UnimplementedError, match="or feed 'python:0' by name"):
        gx.Session(g.load()).run_sync(y)
    assert gx.Session(g.load()).run_sync(y, {"python:0": 2}) == -2


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.If(True, [x], then_branch=python_call, else_branch=lambda f, x: x)[0],
        lambda g, x: g.Exit(python_call(g, g.Enter(x, frame_name="loop"))),
        lambda g, x: g.Neg(x, after=[python_call(g, x)]),
        lambda g, x: g.node("unknown", "NoSuchOp", x) and g.node("y", "Identity", "unknown").name,
    ],
    ids=["in a branch", "in a TF1 loop", "awaited", "of no known dtype"],
)
def test_feeding_is_not_advised_where_it_cannot_work(g, build):
    y = build(g, g.const(1.0))
    with pytest.raises(gx.errors.UnimplementedError, match="no kernel for") as caught:
        gx.Session(g.load()).run_sync(targets=[y])
    assert "feed" not in str(caught.value)
