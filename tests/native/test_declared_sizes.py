"""A heavy model gets one piece of code for the sizes that its signature leaves open, and so does `warm()`."""

import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import graphexec as gx
from graphexec.arrays.primitives import loop
from graphexec.graph.weights import Weights, whole
from graphexec.native import compile as native
from graphexec.native import target
from graphexec.native.llvm.module import CodeOptions
from graphexec.native.trace.recorder import ShapePolicy
from graphexec.runtime.execution import session_state
from graphexec.runtime.process.runtime import runtime
from graphexec.runtime.tiering.declared import DeclaredSizes
from tests.native.compiling import assert_same, normal
from tests.probes import compiled_for, misses

TF2 = Path(__file__).parents[1] / "fixtures/tf2"


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(session_state, "HEAVY_BYTES", 0)
    with gx.Session(gx.load(TF2)) as session:
        yield session.signatures["serving_default"]


def test_the_first_call_compiles_for_every_batch_and_a_larger_one_widens_that(model):
    for size in 1, 7, 64, 2:
        assert model.sync(x=np.ones(size))["y"].tolist() == [3] * size
    assert (compiled_for(model), misses(model)) == (["float32[], float32[n0], 1 <= n0 <= 64"], [])
    assert model.sync(x=np.ones(65))["y"].tolist() == [3] * 65
    assert compiled_for(model)[1:] == ["float32[], float32[n0], 1 <= n0 <= 1024"]
    assert model.sync(x=[])["y"].tolist() == []


async def test_a_call_with_a_deadline_does_not_wait_for_the_compiler(model, monkeypatch):
    go_on, load = threading.Event(), runtime.jit.load
    monkeypatch.setattr(runtime.jit, "load", lambda *args: go_on.wait(60) and load(*args))
    try:
        assert (await model.with_options(timeout=30)(x=[1, 2]))["y"].tolist() == [3, 5]
        assert not compiled_for(model)
    finally:
        go_on.set()
    assert (await model(x=[1, 2, 3]))["y"].tolist() == [3, 5, 7]
    assert len(compiled_for(model)) == 1


async def test_warm_needs_no_inputs():
    async with gx.Session(gx.load(TF2)) as session:
        model = session.signatures["serving_default"]
        assert await model.batched().warm() is None
        assert compiled_for(model) == ["float32[], float32[n0], 1 <= n0 <= 64"]


async def test_warm_finds_a_length_that_a_strided_model_takes(g):
    x = g.placeholder("x", "float32", [None, 1, None, 2])
    g.Conv2D(x, normal(1, 400, 2, 3), strides=[1, 1, 5, 1], padding="VALID", name="y")
    async with gx.Session(g.load()) as session:
        await (step := session.bind("y", ["x"])).warm()
        refused = misses(step)
        assert step.sync(normal(1, 1, 1000, 2)).shape == (1, 1, 121, 3)
        assert misses(step) == refused


async def test_warm_makes_up_no_inputs_for_a_step_that_changes_state(g):
    total = g.VariableV2(dtype="float32", shape=(), name="total")
    g.Assign(total, g.placeholder("x", "float32", []), name="y")
    async with gx.Session(g.load()) as session:
        with pytest.raises(gx.errors.InvalidArgumentError, match="give warm some real inputs"):
            await session.bind("y", ["x"]).warm()


async def test_memory_follows_the_sizes_that_come(g):
    x = g.placeholder("x", "float32", [None, None, 64])
    scores = g.Softmax(g.BatchMatMulV2(x, x, adj_y=True))
    g.BatchMatMulV2(scores, x, name="y")
    async with gx.Session(g.load()) as session, gx.Session(g.load(), native=False) as plain:
        step = session.bind("y", ["x"])
        await step.warm()
        step.sync(normal(1, 600, 64))  # The top of this range would take 32 GB.
        before = psutil.Process().memory_info().vms
        for shape in (1, 700, 64), (3, 513, 64), (2, 1, 64):
            x = normal(*shape) / 8
            np.testing.assert_allclose(step.sync(x), plain.run_sync("y", {"x": x}), atol=1e-5)
        assert psutil.Process().memory_info().vms - before < 1 << 30
        assert not misses(step)


@pytest.mark.parametrize("options", [{"precision": "int4"}, {"precision": "int8", "native": False}])
def test_a_precision_that_cannot_be_had_is_refused(g, options):
    with pytest.raises(gx.errors.InvalidArgumentError, match="precision"):
        gx.Session(g.load(), **options)


def test_int8_is_used_only_when_asked_for(g):
    weights, x = normal(128, 64), normal(5, 128)
    g.MatMul(g.placeholder("x", "float32", [None, 128]), weights, name="y")
    errors = [
        np.abs(gx.Session(g.load(), native=True, **options).run_sync("y", {"x": x}) - x @ weights).max()
        for options in ({}, {"precision": "int8"})
    ]
    assert errors[0] < 1e-4 < errors[1] < 1


def test_an_empty_first_call_is_no_example_to_compile_from(model):
    assert model.sync(x=[])["y"].tolist() == []
    assert not compiled_for(model)
    assert model.sync(x=[1])["y"].tolist() == [3]
    assert compiled_for(model) == ["float32[], float32[n0], 1 <= n0 <= 64"]


@pytest.mark.parametrize("resized", [False, True])
async def test_a_list_as_long_as_an_input_is_no_bug_of_the_compiler(g, caplog, resized):
    x = g.placeholder("x", "float32", [None])
    none, length = np.zeros(0, np.int32), g.Size(x)
    items = g.TensorListReserve(none, 30 if resized else length, element_dtype="float32")
    items = g.TensorListSetItem(items, 0, g.Sum(x, 0))
    items = g.TensorListResize(items, length) if resized else items
    g.TensorListStack(items, none, element_dtype="float32", name="y")
    async with gx.Session(g.load()) as session:
        await (step := session.bind("y", ["x"])).warm()
        assert step.sync([1, 2, 3]).tolist() == [6, 0, 0]
    assert not caplog.records


@pytest.mark.parametrize("length", [3, 3000])
def test_a_loop_may_end_with_any_size_that_its_turns_may_have(length):
    def grow(x):
        return loop(lambda i, _: i < 3, lambda i, y: [i + 1, np.concatenate([y, y[:1]])], [np.int32(0), x])[
            1:
        ]

    x, shapes = normal(length), ShapePolicy(slack=2048, has_ample_slack=True)
    code = native.compile_trace(native.trace(grow, [x], target.host(), shapes), runtime.jit, CodeOptions())
    assert_same(code.run(x), grow(x))


def test_an_invalid_first_call_does_not_cost_later_ones_their_code(g):
    g.Reshape(g.Tanh(g.placeholder("x", "float32", [None])), [-1, 3], name="y")
    with gx.Session(g.load()) as session:
        step = session.bind("y", ["x"])
        step.executable.plan().region.declared = DeclaredSizes(step.executable.feeds)
        with pytest.raises(gx.errors.InvalidArgumentError):
            step.sync(normal(4))
        assert step.sync(normal(6)).shape == (2, 3)
        assert len(compiled_for(step)) == 1


def test_new_weights_replace_those_that_the_code_was_made_for(monkeypatch):
    monkeypatch.setattr(session_state, "HEAVY_BYTES", 0)
    with gx.Session(gx.load(TF2)) as session:
        model = session.signatures["serving_default"]
        assert model.sync(x=[1, 2])["y"].tolist() == [3, 5]
        doubled = Weights()
        for name, x in session.engine.snapshot().items():
            x = np.asarray(2 * x if x.dtype == np.float32 else x)
            doubled.add(name, x.dtype, x.shape, whole(x.shape), x)
        session.engine.restore(doubled)
        assert model.sync(x=[1, 2])["y"].tolist() == [5, 9]  # 2x + 1 has become 4x + 1.
