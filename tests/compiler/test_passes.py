"""The list of passes: leaving one out, and seeing what each did."""

import logging

import pytest

import graphexec as gx
from graphexec.compiler.pipeline import PASSES
from tests.compiler.test_tf1_control_flow import cond, running_sums

OPTIONAL = [each.name for each in PASSES if each.optimizes]


def scaled(g):
    return g.Mul(g.placeholder("x"), g.AddV2(2.0, 3.0, name="five"), name="y")


@pytest.fixture
def dumps(caplog):
    """Return a function that gives the dumps so far, by the name of the pass."""
    caplog.set_level(logging.DEBUG, "graphexec.compiler.pipeline")
    return lambda: dict(each.partition(" after ")[2].split(":\n", 1) for each in caplog.messages)


@pytest.mark.parametrize("skipped", [*([name] for name in OPTIONAL), OPTIONAL], ids=" ".join)
def test_a_pass_that_is_skipped_does_not_run_and_changes_no_result(g, dumps, skipped):
    def doubled(x):
        return g.PartitionedCall([x], f=lambda f, x: f.AddV2(x, x))[0]

    y = doubled(cond(g, g.placeholder("p", "bool"), g.Neg, g.Square, running_sums(g, scaled(g))))
    with gx.Session(g.load(), native=False, skip_passes=skipped) as session:
        results = [session.run_sync(y, {"x": [1, 0, 1, -2], "p": p}).tolist() for p in (True, False)]
    assert results == [[-10, -10, -20, 0], [50, 50, 200, 0]]
    assert dumps().keys().isdisjoint(skipped)


@pytest.mark.parametrize(("skipped", "nodes"), [((), ["y"]), ("simplify", ["five", "y"])])
def test_constants_are_folded_unless_that_pass_is_skipped(g, skipped, nodes):
    y = scaled(g)
    with gx.Session(g.load(), skip_passes=skipped) as session:
        [region] = session.bind(y, ["x"]).explain().regions
    assert [name for name in region.nodes if not name.startswith("Const")] == nodes


@pytest.mark.parametrize(
    ("name", "hint"), [("simplfy", "Did you mean 'simplify'"), ("bind", "Those are .*simplify")]
)
def test_a_pass_that_is_unknown_or_needed_cannot_be_skipped(g, name, hint):
    with pytest.raises(
        gx.errors.InvalidArgumentError, match=f"'{name}' is not a pass that can be skipped. {hint}"
    ):
        gx.Session(g.load(), skip_passes=[name])


def test_the_debug_log_shows_the_graph_after_each_pass_that_changed_it(g, dumps):
    [y] = g.PartitionedCall([scaled(g)], f=lambda f, x: f.Neg(x, name="inside"), name="call")
    gx.Session(g.load()).bind(y, ["x"])
    after = dumps()
    assert list(after) == [each.name for each in PASSES if each.name in after]
    assert ["'call/inside' = Neg" in after[name] for name in ("prune", "inline")] == [False, True]
    assert ["'five' = AddV2" in after[name] for name in ("bind", "simplify")] == [True, False]
    assert after.keys().isdisjoint(["collapse_frames", "bind_python", "split_stages"])
    assert "T=float32" in after["prune"] and "5." in after["simplify"]


def test_nodes_that_differ_only_in_which_equal_constant_they_read_run_once(g):
    x = g.placeholder("x")
    first, second, negative = (g.Mul(x, g.const(zero)) for zero in (0.0, 0.0, -0.0))
    vector = g.Mul(x, g.const([0.0]))
    step = gx.Session(g.load(), native=False).bind([first, second, negative, vector], [x])
    assert [str(each) for each in step.sync(1)] == ["0.0", "0.0", "-0.0", "[0.]"]
    assert len(step.explain().regions[0].nodes) == 3
