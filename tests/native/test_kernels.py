"""The kernels' recorded cases, on tracers and as machine code."""

import zlib
from pathlib import Path

import pytest

import graphexec as gx
from graphexec.native import compile as native
from tests.ops import outcomes, recordings
from tests.ops.build import build
from tests.ops.declare import families
from tests.ops.outcomes import Failure

TRACEABLE = Path(__file__).with_name("traceable_ops.txt")


@pytest.mark.slow
@pytest.mark.parametrize("family", families())
def test_machine_code_gives_tensorflows_answers(family):
    differences = (
        outcomes.difference(case, outcomes.run(case, native=True), expected)
        for case, expected in recordings.load(family)
    )
    assert not list(filter(None, differences))


def traces_whole(built):
    with gx.Session(built.graph, native=True) as session:
        steps = [session.bind(step.fetches, list(built.feeds), targets=step.targets) for step in built.steps]
        for step in steps:
            step.sync(*built.feeds.values())
        explanation = "".join(step.explain() for step in steps)
    return "Compiled for" in explanation and "stays on NumPy" not in explanation


def test_the_ops_that_can_be_traced_are_those_listed(monkeypatch):
    """An op is listed if one of its cases traces whole. Falling back to NumPy is otherwise silent."""
    no_code = native.Compiled(lambda *_: None, "", zlib.compress(b""), is_brief=False)
    monkeypatch.setattr(native, "compile_trace", lambda *_: no_code)
    traceable = set()
    for case, expected in (pair for family in families() for pair in recordings.load(family)):
        built = build(case)
        succeeds = not any(isinstance(result, Failure) for result in expected)
        if succeeds and not traceable.issuperset(built.ops) and traces_whole(built):
            traceable.update(built.ops)
    listed = set(TRACEABLE.read_text().split())
    assert not listed - traceable, "these ops can no longer be traced"
    assert not traceable - listed, f"add these to {TRACEABLE.name}"
