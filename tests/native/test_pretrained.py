"""A pretrained encoder and decoder at full size, held to the answers that TensorFlow gave at their export."""

import itertools
import os
from pathlib import Path

import pytest

import graphexec as gx
from benchmarks.pretrained.records import MOST_ERROR, read_cases, requests, worst_error
from tests.pages import ROOT
from tests.test_docs import run_python

pytestmark = pytest.mark.slow

VARIABLE = "GRAPHEXEC_TEST_PRETRAINED"


@pytest.fixture(params=["minilm", "t5_generate"])
def path(request):
    return exported(request.param)


def exported(name):
    how = f"`benchmarks/pretrained/export.py FOLDER {name}`"
    if not (folder := os.environ.get(VARIABLE)):
        pytest.skip(f"set {VARIABLE} to a folder written by {how}")
    if not Path(folder, f"{name}.npz").exists():
        pytest.skip(f"{folder} lacks {name}: run {how}")
    return Path(folder, name)


async def test_one_piece_of_code_gives_tensorflows_answers_and_serves_other_sizes(path):
    cases = read_cases(path)
    with gx.Session(gx.load(path)) as session:
        model = session.signatures["serving_default"]
        await model.warm()
        assert worst_error(model.sync, cases) <= MOST_ERROR
        for inputs in itertools.islice(requests(cases, seed=0), 6):
            await model(inputs)
        report = model.explain()
    assert not any(region.interpreted_calls for region in report.regions), report
    assert sum(len(region.code) for region in report.regions) == 1, report


def test_the_readmes_example_of_a_pretrained_model(tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(exported("distilbert_sst2").resolve().parent)
    for folder in ("examples", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    assert "positive" in run_python(ROOT / "README.md")
