"""Long rows are sorted, and their largest found, in machine code."""

import numpy as np
import pytest

from graphexec.arrays.indexing import largest
from graphexec.native.trace.recorder import AxisRange
from tests.native.compiling import assert_same, check, compiled, normal


def awkward(*shape):
    x = np.rint(normal(*shape) * 3)
    x[0, ::7], x[0, 5::11], x[-1] = np.nan, np.inf, -np.inf
    return x


@pytest.mark.parametrize("length", [257, 512, 5003])
def test_a_sort_is_stable_and_puts_nan_last(length):
    check(lambda x: [np.argsort(x, kind="stable")], awkward(3, length))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize(("length", "count"), [(300, 2), (300, 300), (5003, 8), (70_001, 400), (999, 0)])
def test_the_largest_come_in_order_and_the_earlier_wins_a_tie(length, count, dtype):
    with np.errstate(invalid="ignore"):
        x = awkward(3, length).astype(dtype)
    check(lambda x: [largest(x, count), x[0, :1]], x)


def test_rows_of_any_length():
    def both(x):
        return [np.argsort(x, kind="stable"), largest(x, 3)]

    code = compiled(both, awkward(2, 700), ranges=[AxisRange([(0, 1)], 300, 4096)])
    for length in 300, 1024, 4095:
        x = awkward(2, length)
        assert_same(code.run(x), both(x))
