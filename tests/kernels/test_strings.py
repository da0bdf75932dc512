"""String kernels whose quick ways must agree with their general ones."""

import itertools

import pytest

import graphexec as gx


@pytest.mark.parametrize(("position", "length"), list(itertools.product(range(-4, 5), range(-1, 5))))
def test_one_position_for_all_strings_cuts_as_one_for_each_does(g, position, length):
    texts = ["abc", "defgh", "ijklmnop"]
    for_all, for_each = g.Substr(texts, position, length), g.Substr(texts, [position] * 3, [length] * 3)
    session = gx.Session(g.load())
    if abs(position) > 3:
        with pytest.raises(gx.errors.InvalidArgumentError, match="outside a string of length 3"):
            session.run_sync(for_all)
    else:
        assert session.run_sync(for_all).tolist() == session.run_sync(for_each).tolist()
