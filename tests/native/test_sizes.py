"""Symbolic sizes do an int's arithmetic, and hold the code to whatever they were asked."""

import itertools
import operator
import random

import pytest

from graphexec.native.ir import sizes


def formula(seed, a, b):
    choices, pool = random.Random(seed), [a, b]
    for _ in range(6):
        x, y, number = choices.choice(pool), choices.choice(pool), choices.randint(1, 9)
        made = [x + y, x - y, x * y, x * -number, x + number, x // number, x % number, x // b, (x * a) // a]
        pool.append(choices.choice(made))
    return pool[-1]


def symbols(checks=None):
    table = sizes.SymbolTable([].append if checks is None else checks.append)
    return table, table.symbol(5, 5, 1, 12), table.symbol(3, 3, 1, 12)


def each_value(table):
    first, second = table.all
    for values in itertools.product(*(range(each.least, each.most + 1) for each in table.all)):
        first.found, second.found = values
        yield values


@pytest.mark.parametrize("seed", range(40))
def test_arithmetic_is_that_of_ints_and_stays_within_its_bounds(seed):
    table, a, b = symbols()
    size = formula(seed, a, b)
    least, most = sizes.bounds(size)
    for values in each_value(table):
        assert least <= sizes.example(size) == formula(seed, *values) <= most


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt, operator.ge])
def test_a_comparison_holds_wherever_the_code_would_run(compare):
    for seed in range(40):
        table, a, b = symbols(checks := [])
        answer = compare(formula(seed, a, b), 5)
        assert answer == compare(formula(seed, 5, 3), 5)
        for values in each_value(table):
            accepted = all(sizes.example(check) >= 0 for check in checks)
            assert accepted == (compare(formula(seed, *values), 5) == answer)


def test_asking_for_an_int_names_the_symbols():
    table, a, _ = symbols()
    with pytest.raises(sizes.NeedsNumberError) as caught:
        range(a // 2 + 1)
    assert caught.value.symbols == {table.all[0]}
