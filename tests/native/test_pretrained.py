"""A pretrained encoder and decoder at full size, held to the answers that TensorFlow gave at their export."""

import itertools
import os
from pathlib import Path

import pytest

import graphexec as gx
from benchmarks.pretrained.records import MOST_ERROR, read_cases, requests, worst_error

pytestmark = pytest.mark.slow

VARIABLE = "GRAPHEXEC_TEST_PRETRAINED"


@pytest.fixture(params=["minilm", "t5_generate"])
def path(request):
    how = f"`benchmarks/pretrained/export.py FOLDER {request.param}`"
    if not (folder := os.environ.get(VARIABLE)):
        pytest.skip(f"set {VARIABLE} to a folder written by {how}")
    if not Path(folder, f"{request.param}.npz").exists():
        pytest.skip(f"{folder} lacks {request.param}: run {how}")
    return Path(folder, request.param)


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
