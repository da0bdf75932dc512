"""Ray Data, the example and the guide."""

import asyncio
import runpy
from pathlib import Path

import numpy as np
import pytest

import graphexec as gx
from tests.cluster.marks import ON_RAY
from tests.fixtures import TF1

pytestmark = ON_RAY
ROOT = Path(__file__).parents[2]


@pytest.fixture
def score():
    """Call a scorer in this process, as Ray Data does in its own."""
    return lambda graph, batch, *args, **options: gx.cluster.scorer(graph, *args, **options)()(batch)


@pytest.fixture
def payments():
    return gx.load(ROOT / "examples/payments_model")


def objects(*items):
    return np.fromiter(items, object)


def test_the_example_scores_every_row_of_its_parquet_files(capsys):
    runpy.run_path(str(ROOT / "examples/score_parquet.py"), run_name="__main__")
    ids = np.arange(100_000)
    risky = np.sum((ids % 1000 + 0.5) * 0.004 - 0.5 * (ids % 20) + ids % 2 > 0)
    assert f"{risky:,} of 100,000 payments go to review." in capsys.readouterr().out


async def test_callers_of_a_pool_can_share_runs(payments):
    async with gx.cluster.Pool(payments) as pool:
        serve = pool.signatures["serving_default"].batched()
        results = await asyncio.gather(*(serve(numbers=[[n, 1]], country=["NO"]) for n in (0, 900)))
    assert [result["verdict"].tolist() for result in results] == [[b"approve"], [b"review"]]


def test_a_column_of_lists_is_a_matrix_and_all_columns_are_kept(score, payments):
    batch = {"numbers": objects(np.array([0, 9]), np.array([900, 0])), "country": objects("NO", "SE")}
    scored = score(payments, batch)
    assert list(scored) == ["numbers", "country", *payments.signatures["serving_default"].outputs]
    assert scored["verdict"].tolist() == [b"approve", b"review"]


def test_a_models_vocabulary_comes_along(score):
    batch = {"word": objects("two", "other")}
    scored = score(gx.load(TF1, tags="serve"), batch, "look up", inputs={"the word": "word"}, keep=[])
    assert {key: value.tolist() for key, value in scored.items()} == {"id": [2, -1]}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"inputs": {"country": "countyr"}}, "no column 'countyr'. Did you mean 'country'"),
        ({}, {"inputs": {"nubmers": "numbers"}}, "no input 'nubmers'"),
        ({"country": objects(None)}, {}, "expected strings"),
        ({"numbers": objects([1], [1, 2])}, {}, "not all of one length"),
        ({"risk": np.zeros(1)}, {}, "'risk' is a column and an output"),
    ],
)
def test_columns_that_do_not_suit_the_model_are_refused(score, payments, changes, options, message):
    with pytest.raises(gx.errors.InvalidArgumentError, match=message):
        score(payments, {"numbers": np.zeros((1, 2)), "country": objects("NO")} | changes, **options)


def test_a_signature_that_changes_state_is_refused(saved_model):
    with pytest.raises(gx.errors.FailedPreconditionError, match="drift"):
        gx.cluster.scorer(saved_model, "count")
