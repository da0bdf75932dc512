"""The examples, and the guide's code, run as they are."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def output_of(capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(path):
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out.strip().splitlines()

    return run


def test_the_crawler_finds_every_page_that_can_be_reached(output_of):
    assert output_of(ROOT / "examples/crawler.py") == ["Visited 38 pages. Broken: ['/13']"]


@pytest.mark.parametrize("name", ["agent", "agent_asyncio"])
def test_the_agent_streams_its_tokens_and_works_round_a_broken_tool(output_of, name):
    answer = "Pack warm clothes: it is -3 degrees, there is a ski race, flights is unavailable."
    lines = output_of(ROOT / f"examples/{name}.py")
    assert lines == ["Let me look: [weather] [events] [flights]", answer, f"Answer: {answer}"]


def test_the_model_sends_only_the_risky_payment_to_review(output_of):
    lines = output_of(ROOT / "examples/fraud.py")
    assert lines == ["coffee: approved", "rent: approved", "gold bars: held for review, with risk 1.00"]
