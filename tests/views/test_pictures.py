import asyncio
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import graphexec as gx
from graphexec.cli import main
from graphexec.graph.node import Output
from graphexec.views.display import bundle
from tests.graphs import Tensor

FEEDS = {"x": np.arange(64).reshape(8, 8) / 8, "flag": True}
FIXTURES = Path(__file__).parents[1] / "fixtures"
AWKWARD = ["<script>alert(1)</script>", '"]; a -> b', "&amp;\\N", "\x1b[2J\x00"]


def shown(subject, kind="image/svg+xml"):
    return subject._repr_mimebundle_()[kind]


def having(svg, name):
    return [each for each in ElementTree.fromstring(svg).iter() if name in each.get("class", "").split()]


def texts(element):
    root = ElementTree.fromstring(element) if isinstance(element, str) else element
    return [each.text for each in root.iter() if each.tag.endswith("}text")]


def observed(graph, fetch="y", feeds=FEEDS):
    with gx.Session(graph) as session:
        return gx.observe(session, fetch, feeds)


def test_a_graph_shows_the_bodies_of_its_loops_and_branches(model):
    assert {"While", "cond", "Less", "body", "Sub", "If", "Log", "Neg"} <= set(texts(shown(model)))


def test_a_constant_is_written_on_its_user(model):
    assert "Const" not in texts(shown(model))
    assert ["MatMul", "product", "float32[8,8]"] in map(texts, having(shown(model), "layer"))


def test_only_control_edges_are_dotted(model):
    assert len(having(shown(model), "order")) == 2 < len(having(shown(model), "wire"))


def test_depth_says_what_is_folded(model):
    folded = [texts(each)[0] for each in having(gx.draw(model, depth=0).svg(), "folded")]
    assert folded == ["dense  +", "While  +", "If  +"]
    assert not having(gx.draw(model, depth=1).svg(), "folded")


def test_a_run_shows_shapes_turns_branches_and_nans(model):
    svg = gx.draw(model, observed(model)).svg()
    assert {"8\N{MULTIPLICATION SIGN}8", "taken 1 time", "not taken"} <= set(texts(svg))
    assert any(text.startswith("3 turns") for text in texts(svg))
    assert {texts(each)[0] for each in having(svg, "faulty")} == {"If", "Log"}
    assert [texts(each)[0] for each in having(svg, "tainted")] == ["Identity"]
    assert "Neg" in texts(having(svg, "idle")[0])


def test_the_way_to_the_first_nan_is_opened(model):
    with gx.Session(model) as session:
        found = gx.first_nonfinite(session, "y", FEEDS)
    [culprit] = having(gx.draw(model, found, depth=0).svg(), "faulty")
    assert texts(culprit) == ["Log", "NaN"]


def test_a_diff_colours_what_changed(model):
    changed = model.with_nodes(replace(node, op="Elu") if node.op == "Relu" else node for node in model)
    svg = gx.draw(changed, gx.diff(model, changed)).svg()
    assert [texts(each)[0] for each in having(svg, "changed")] == ["Elu"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["n{0}", "block{1}/layer{2}/n{0}", "layer{2}/n{0}"])
def test_ten_thousand_nodes_first_appear_folded_and_quickly(name):
    names = [name.format(at, at // 1000, at // 10) for at in range(10_000)]
    sources = np.random.default_rng(0).random(len(names))
    nodes = [
        gx.Node(name, "AddV2", (Output(names[at - 1]), Output(names[int(sources[at] * at)])) * bool(at))
        for at, name in enumerate(names)
    ]
    graph, start = gx.Graph(nodes), time.process_time()
    svg = shown(graph)
    assert time.process_time() - start < 2
    assert 5 <= len(having(svg, "folded")) <= 100


def test_edges_that_are_too_many_to_lay_out_are_counted():
    nodes = [gx.Node(f"n{at}", "AddN", tuple(Output(f"n{i}") for i in range(at))) for at in range(50)]
    svg = shown(gx.Graph(nodes))
    left_out = int(re.search(r"([\d,]+) long edges not drawn", svg)[1].replace(",", ""))
    assert left_out + len(having(svg, "wire")) == 50 * 49 // 2


def test_a_recursive_function_unfolds_only_so_far(g):
    def body(f, x):
        f.node("again", "forever", x)
        return Tensor("again:out0:0", "again", x.dtype)

    g.function(body, "float32", name="forever")
    g.node("call", "forever", g.placeholder("x"))
    assert 1 < texts(gx.draw(g.load(), depth=1000).svg()).count("forever") < 50


def test_a_graph_that_cannot_run_can_be_drawn(g):
    g.node("mystery", "NoSuchOp", g.placeholder("x"))
    g.node("call", "PartitionedCall", "mystery").attr["f"].func.name = "missing"
    assert {"NoSuchOp", "Call"} <= set(texts(shown(g.load())))
    assert texts(shown(gx.Graph())) == ["an empty graph"]


@pytest.mark.parametrize("text", AWKWARD)
def test_names_and_strings_stay_text(g, text):
    g.Identity(g.const([text], "string", name=f"{text}/value"), name=text)
    graph, spelled = g.load(), text if text.isprintable() else repr(text)[1:-1]
    run = observed(graph, text, {})
    svg = gx.draw(graph, run).svg()
    assert spelled in texts(svg) and len(having(svg, "item")) == 1
    assert gx.draw(graph, run).html(text).count("<script") == 1
    assert repr(gx.draw(graph)).isprintable()
    assert spelled in ElementTree.fromstring(shown(graph[text], "text/html")).itertext()
    with gx.Session(graph) as session:
        results = run, gx.profile(session, text), gx.diff(gx.Graph(), graph), gx.try_out(graph)
    for result in results:
        html = re.sub("<img [^>]*>", "", bundle(result)["text/html"])
        assert spelled in ElementTree.fromstring(f"<p>{html}</p>").itertext()


def test_a_saved_model_shows_its_signatures_variables_and_functions():
    with gx.Session(graph := gx.load(FIXTURES / "tf2")) as session:
        assert "(in no signature)  +" in texts(gx.draw(graph, raw=True).svg())
        signature = next(iter(session.signatures.values()))
        assert "(in no signature)  +" not in texts(gx.draw(signature).svg())
        assert all(f"<b>{key}</b>" in shown(signature, "text/html") for key in signature.outputs)
        assert ">Variable<" in shown(session.resources, "text/html") and "Variable" in repr(session.resources)
    assert having(shown(next(iter(graph.library.values()))), "item")


def test_a_composed_function_shows_its_latest_trace():
    measure = gx.function(lambda words: gx.map(gx.op(len), words))
    assert measure._repr_mimebundle_() == {}
    measure.sync(["a"])
    assert {"words", "Map", "len"} <= set(texts(shown(measure)))


def test_tab_offers_the_names_of_nodes_and_functions(model):
    assert {"x", "dense/relu"} <= set(model._ipython_key_completions_())
    assert model.library._ipython_key_completions_() == list(model.library)


@pytest.mark.slow
@pytest.mark.parametrize("module", ["pygraphviz", "anywidget"])
def test_without_the_extra_there_is_text_that_says_what_to_install(model, module):
    program = f"""
import sys; sys.modules[{module!r}] = None
import graphexec as gx
graph = gx.load(sys.stdin.buffer.read())
print(gx.explore(graph), graph._repr_mimebundle_().get("text/plain"))
"""
    output = subprocess.check_output([sys.executable, "-c", program], input=model.to_bytes()).decode()
    assert "  relu = Relu(dense/product)" in output
    assert output.count("pip install '.[notebook]'") == (2 if module == "pygraphviz" else 1)


@pytest.mark.slow
def test_importing_graphexec_leaves_analysis_and_pictures_for_later():
    program = "import sys, graphexec; print(*sys.modules); from graphexec import *"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"graphexec.analysis", "graphexec.views.drawing", "pygraphviz", "IPython"} & set(loaded)


def test_the_draw_command_writes_svg_or_html(model, tmp_path, capsys):
    def draw(*options):
        with pytest.raises(SystemExit) as ending:
            main(["draw", str(tmp_path / "model.pb"), *map(str, options)])
        return ending.value.code or 0

    model.save(tmp_path / "model.pb")
    assert draw() == 0 and "MatMul" in texts(capsys.readouterr().out)
    assert draw("-o", tmp_path / "model.html") == 0
    assert (tmp_path / "model.html").read_text().startswith("<!doctype html>")
    assert draw("-o", tmp_path / "model.png") == 1 and ".svg or .html" in capsys.readouterr().err


async def test_progress_returns_the_result_and_says_where_a_stream_got_to(model, capsys):
    async with gx.Session(model) as session:
        result = await gx.progress(session.stream("loop:0", FEEDS), "Looping")
    assert result == 3
    assert re.search(r"Looping: done in [\d.]+ s, \d+ events, at loop", capsys.readouterr().err)


async def test_progress_passes_on_a_failure(capsys):
    with pytest.raises(TimeoutError):
        await gx.progress(asyncio.wait_for(asyncio.Event().wait(), 0))
    assert "stopped after" in capsys.readouterr().err


async def test_progress_counts_the_bytes_of_a_load(g, tmp_path, capsys):
    g.const(np.ones(250_000, np.float32))
    g.load().save(tmp_path / "model.pb")
    async with await gx.progress(gx.Session.open(tmp_path / "model.pb")):
        assert "1 MB read" in capsys.readouterr().err


def test_findings_reach_the_nodes_of_a_call_that_was_not_inlined(g):
    def inner(f, x):
        return f.Log(f.Switch(x, True)[1], name="f/log")  # TF1 control flow keeps it a call.

    [result] = g.PartitionedCall([g.placeholder("x")], f=inner, name="call")
    session = gx.Session(g.load())
    for analyse in gx.first_nonfinite, gx.observe:
        found = analyse(session, result, {"x": -1.0})
        assert any("Log" in line and "NaN" in line for line in repr(gx.draw(session, found)).splitlines())
