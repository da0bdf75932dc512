"""Rows that nothing reads are not computed."""

import numpy as np
import pytest

from tests.native.compiling import assert_same, compiled, normal

RANGES = [([(0, 0)], 1, 8, 0), ([(0, 1)], 1, 64, 0)]
WEIGHTS = normal(24, 40)


def layer(x):
    y = np.tanh(x.reshape(-1, 24) @ WEIGHTS).reshape(*x.shape[:2], 40)
    return y - y.max(-1, keepdims=True)


@pytest.mark.parametrize(
    ("read", "rows"),
    [
        (lambda y: [y[:, 0]], "n0"),
        (lambda y: [y[:, -1] * 2], "n0"),
        (lambda y: [y[:, 0], y[:, -1]], "n0*n1"),
        (lambda y: [y[:, 0], y], "n0*n1"),
        (lambda y: [(y - y.sum(1, keepdims=True))[:, 0]], "n0*n1"),
    ],
)
def test_a_product_has_only_the_rows_that_are_read(read, rows):
    code = compiled(lambda x: read(layer(x)), normal(3, 5, 24), ranges=RANGES)
    assert f"float32[{rows},40] = Product" in code.dump("arrays")
    for shape in (2, 2, 24), (8, 33, 24):
        x = normal(*shape)
        assert_same(code.run(x), read(layer(x)))
