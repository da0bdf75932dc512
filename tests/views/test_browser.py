"""The explorer in real Chromium: as a page of its own, and as a widget in JupyterLab."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import graphexec as gx
from tests.views.test_kernel import needs
from tests.views.test_pictures import AWKWARD, FEEDS, observed

pytestmark = pytest.mark.slow


def box(page, name):
    return page.locator(f".gx-stage .item:has(> title:text-is({json.dumps(name)}))")


def find(page, text):
    page.locator(".gx-explorer input").fill(text)
    page.locator(".gx-hits button").first.click()


def panel_says(page, text):
    page.locator(".gx-explorer aside", has_text=text).wait_for()


def paper(page):
    return page.locator(".gx-stage .paper").first.evaluate("paper => getComputedStyle(paper).fill")


@pytest.fixture
def visit(page, tmp_path):
    """Open a drawing's page. It must ask for nothing else, open no dialog and raise no error."""
    surprises, path = [], tmp_path / "page.html"
    page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request.url))
    page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: surprises.append(error))

    def open_page(drawing):
        drawing.save(path)
        page.goto(path.as_uri())

    yield open_page
    assert not surprises


def test_dragging_pans_and_the_wheel_zooms(page, visit, model):
    visit(gx.draw(model))
    before = box(page, "x").bounding_box()
    page.mouse.move(50, 300)
    page.mouse.down()
    page.mouse.move(150, 340)
    page.mouse.up()
    after = box(page, "x").bounding_box()
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((100, 40), abs=1)
    page.locator(".gx-stage").dispatch_event("wheel", {"deltaY": -100, "ctrlKey": True})
    assert box(page, "x").bounding_box()["width"] > before["width"] * 1.2
    page.get_by_text("Fit").click()
    assert box(page, "x").bounding_box() == pytest.approx(before, abs=1)


def test_a_click_shows_attrs_values_and_time(page, visit, model):
    visit(gx.draw(model, observed(model)))
    box(page, "log").click()
    for text in ("choice/then_branch/log", "float32[8,8]", "24 NaN, 1 inf", "time"):
        panel_says(page, text)
    assert page.locator("aside [aria-label=histogram]").is_visible()
    page.wait_for_function("document.querySelector('aside img').naturalWidth === 8")


def test_a_page_goes_into_a_scope_and_back(page, visit, model):
    visit(gx.draw(model, depth=0))
    box(page, "dense").dblclick()
    box(page, "dense/relu").wait_for()
    page.get_by_text("Back").click()
    box(page, "loop").wait_for()


def test_search_reaches_into_functions_and_finds_tucked_constants(page, visit, model):
    visit(gx.draw(model, depth=0))
    find(page, "lower")
    panel_says(page, "loop/body/lower")
    find(page, "weights")
    panel_says(page, "0 to 1")
    assert "selected" in box(page, "dense/product").get_attribute("class")


def test_the_page_follows_the_browsers_theme(page, visit, model):
    visit(gx.draw(model))
    light = paper(page)
    page.emulate_media(color_scheme="dark")
    assert (light, paper(page)) == ("rgb(255, 255, 255)", "rgb(20, 23, 29)")


def test_names_and_values_stay_text(page, visit, g):
    names = [*AWKWARD[:3], "<img src=x onerror=alert(1)>"]
    g.IdentityN([g.Identity(g.const(name, "string"), name=name) for name in names], name="y")
    visit(gx.draw(g.load(), observed(g.load(), feeds={})))
    for name in names:
        find(page, name)
        panel_says(page, name)
    assert page.locator("script, img").count() == 1


@pytest.fixture
def lab(tmp_path):
    """Start JupyterLab on the loopback interface, with settings of its own. Returns a notebook's address."""
    needs("jupyterlab")
    folders = (
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_RUNTIME_DIR",
        "JUPYTERLAB_SETTINGS_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
    )
    token = secrets.token_hex()
    environment = os.environ | {name: str(tmp_path / name) for name in folders} | {"JUPYTER_TOKEN": token}
    options = ["--no-browser", "--ip=127.0.0.1", "--port=0", "--allow-root", "--expose-app-in-browser"]
    options += [
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment
    ) as server:
        try:
            yield f"http://127.0.0.1:{port_of(server, tmp_path)}/lab/tree/explore.ipynb?token={token}"
        finally:
            server.terminate()


def port_of(server, folder):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(FileNotFoundError, ValueError):
            return json.loads((folder / f"JUPYTER_RUNTIME_DIR/jpserver-{server.pid}.json").read_text())[
                "port"
            ]
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start")


def test_the_widget_works_inside_jupyterlab(page, lab, model, tmp_path):
    nbformat = needs("nbformat")
    model.save(tmp_path / "model.pb")
    cell = f"""import graphexec as gx
session = gx.Session(gx.load("model.pb"))
gx.explore(session, gx.observe(session, "y", dict(x={FEEDS["x"].tolist()}, flag=True)), depth=0)"""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)], metadata=kernel)
    nbformat.write(notebook, tmp_path / "explore.ipynb")
    page.goto(lab)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")

    box(page, "dense").dblclick()
    box(page, "dense/product").click()
    panel_says(page, "float32[8,8]")
    assert "3 turns" in box(page, "loop").text_content()  # The scope opened in place, beside the loop.

    page.locator(".gx-explorer input").press_sequentially("negate")  # "a" and "t" are also commands.
    page.keyboard.press("Enter")
    panel_says(page, "choice/else_branch/negate")
    assert page.locator(".gx-stage .idle", has_text="not taken").count() == 1

    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    page.locator(".gx-explorer.dark").wait_for()
    assert paper(page) == "rgb(20, 23, 29)"
