"""The regular expression kernels: their quick ways, and a build of re2 whose private Match has changed."""

from random import Random

import pytest
import re2

import graphexec as gx
from graphexec.kernels.text import regex
from tests.ops import outcomes, recordings

ATOMS = r"a b - . \. \d \s \W [a-b] [^a] []a] [[:alpha:]] \p{Greek} \n \b (a|b) a{2} (?i) ^ é ?"


def test_the_private_match_is_used_where_it_works():
    assert regex._best_matcher() is regex._private_matcher


@pytest.mark.parametrize("changed", [lambda *_: None, lambda *_: lambda *_: []], ids=["raises", "differs"])
def test_the_public_api_gives_the_same_answers_and_one_warning(changed, monkeypatch, caplog, request):
    monkeypatch.setattr(regex, "_private_matcher", changed)
    regex._best_matcher.cache_clear()
    request.addfinalizer(regex._best_matcher.cache_clear)
    for case, expected in recordings.load("regex"):
        assert not outcomes.difference(case, outcomes.run(case, native=False), expected)
    assert ["re2" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("seed", range(10))
def test_many_short_strings_match_as_each_does_alone(g, seed):
    random = Random(seed)
    texts = ["".join(random.choices("ab-.1 \n\vA", k=random.randrange(4))).encode() for _ in range(300)]
    strings, pattern = g.placeholder("strings", "string"), g.placeholder("pattern", "string")
    matches = g.RegexFullMatch(strings, pattern)
    step = gx.Session(g.load(), native=False).bind(matches, [strings, pattern])
    for _ in range(40):
        atoms = random.choices(ATOMS.split(), k=random.randrange(4))
        given = "".join(atom + random.choice(["", "", "*", "+", "?"]) for atom in atoms)
        try:
            expected = [bool(re2.fullmatch(given.encode(), text)) for text in texts]
        except re2.error:
            with pytest.raises(gx.errors.InvalidArgumentError, match="not a regular expression"):
                step.sync(texts, given)
        else:
            assert step.sync(texts, given).tolist() == expected, given
