import shutil

import numpy as np
import pytest

from tests.graphs import Builder


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("there is no Chromium on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="the test-slow extra is not installed")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with (
        api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=offline) as it,
    ):
        yield it


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(60_000)
        yield context.new_page()


@pytest.fixture
def model():
    """A layer in a scope, a loop of three turns, and a branch that takes logs of negative numbers."""
    g = Builder()
    x = g.placeholder("x", "float32", [None, 8])
    weights = g.const(np.eye(8, dtype=np.float32), name="dense/weights")
    hidden = g.Relu(g.MatMul(x, weights, name="dense/product"), name="dense/relu")
    _, lowered = g.While(
        [0, hidden],
        cond=lambda f, i, h: f.Less(i, 3),
        body=lambda f, i, h: [f.AddV2(i, 1), f.Sub(h, 1, name="lower")],
        name="loop",
    )
    [chosen] = g.If(
        g.placeholder("flag", "bool", []),
        [lowered],
        then_branch=lambda f, h: f.Log(h, name="log"),
        else_branch=lambda f, h: f.Neg(h, name="negate"),
        name="choice",
    )
    g.Identity(chosen, name="y", after=[g.NoOp(name="ready", after=[x])])
    return g.load()
