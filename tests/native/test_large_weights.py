"""Products of weights that are read where they lie, or held in fewer bits."""

import re
import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from graphexec.arrays.primitives import conv, loop
from graphexec.graph.tensors import read_only
from graphexec.native import compile as native
from graphexec.native import target
from graphexec.native.llvm.module import CodeOptions
from graphexec.native.trace.examples import Examples
from graphexec.native.trace.recorder import AxisRange, ShapePolicy
from graphexec.runtime.process.runtime import runtime
from tests.native.compiling import assert_same, check, compiled, normal
from tests.native.test_dense import machine  # noqa: F401

ROWS = [AxisRange([(0, 0)], 1, 512, usual=4)]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 384, 768), (5, 301, 1001), (270, 517, 523)])
def test_weights_in_either_order_with_an_epilogue(machine, rows, depth, columns, transposed):  # noqa: F811
    weights, bias = normal(columns, depth).T if transposed else normal(depth, columns), normal(columns)
    check(lambda a: [np.maximum(a @ weights + bias, 0)], normal(rows, depth), machine=machine)


@pytest.mark.parametrize("usual", [2, 100])
def test_one_piece_of_code_serves_any_number_of_rows(usual):
    weights, x = normal(520, 640), normal(512, 520)
    code = compiled(lambda a: [a @ weights], x[:7], ranges=[AxisRange([(0, 0)], 0, 512, usual)])
    for rows in 0, 1, 2, 4, 7, 253, 512:
        assert_same(code.run(x[:rows]), [x[:rows] @ weights])


def attend(q, k, v, mask):
    scores = q @ k.swapaxes(-1, -2) / 4 + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights = weights / weights.sum(-1, keepdims=True)
    return [np.tanh(weights @ (v + 1)), weights]


@pytest.mark.parametrize("results", [1, 2])
def test_attention_of_any_length_holds_its_scores_whole_only_if_they_are_read(machine, results):  # noqa: F811
    def inputs(queries, keys):
        return (
            normal(2, 3, queries, 24),
            normal(2, 3, keys, 24),
            normal(2, 3, keys, 21),
            normal(2, 1, 1, keys),
        )

    lengths = [AxisRange([(0, 2)], 1, 8192, 64), AxisRange([(1, 2), (2, 2), (3, 3)], 1, 8192, 64)]
    code = compiled(lambda *x: attend(*x)[:results], *inputs(9, 11), machine=machine, ranges=lengths)
    assert ("for each block of rows" in code.dump("loops")) == (results == 1)
    for sizes in (2, 2), (17, 64), (700, 5), (300, 1001), (41, 8192):
        given = inputs(*sizes)
        assert_same(code.run(*given), attend(*given)[:results])


def test_a_strided_convolution_with_large_weights():
    weights = normal(3, 3, 150, 200)
    check(lambda x: [conv(x, weights, (2, 2), (1, 1), [(1, 1), (0, 1)])], normal(2, 9, 11, 150))


def test_a_very_long_product_keeps_its_accuracy():
    a, weights = np.full((16, 400_000), 0.1, np.float32), np.full((400_000, 17), 0.1, np.float32)
    weights[0, 0] = 0
    np.testing.assert_allclose(compiled(lambda a: [a @ weights], a).run(a)[0], 4000, 1e-5)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 40])
def test_large_weights_are_not_copied(rows, transposed):
    weights, x = read_only(normal(2048, 2048)), normal(rows, 2048)
    tracemalloc.start()
    try:
        compiled(lambda a: [a @ (weights.T if transposed else weights)], x)
        assert tracemalloc.get_traced_memory()[1] < weights.nbytes / 2
    finally:
        tracemalloc.stop()


def decode(weights):
    def turn(i, x):
        return [i + 1, np.tanh(x @ weights)[:, : len(weights)]]

    return lambda x: loop(lambda i, _: i < 3, turn, [np.int32(0), x])[1:]


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_a_loop_reads_its_weights_in_16_bits_only_if_that_is_exact(machine, half):  # noqa: F811
    weights = (normal(530, 555) / 30).astype(half).astype(np.float32)
    in_half = f"{np.dtype(half).name}[" in check(decode(weights), normal(2, 530), machine=machine).dump(
        "arrays"
    )
    assert in_half == (half is not np.float16 or machine.converts_float16)
    weights[-1, -1] = 1 / 3
    assert "float16[" not in check(decode(weights), normal(2, 530), machine=machine).dump("arrays")


def in_int8(function, x, machine=None, ranges=()):  # noqa: F811
    traced = native.trace(function, [x], machine or target.host(), ShapePolicy(ranges), precision="int8")
    with np.errstate(all="ignore"):
        [exact] = [Examples().of(result) for result in traced.trace.root.results]
    return native.compile_trace(traced, runtime.jit, CodeOptions(2)), exact


def without(*names):
    features = [each for each in target.host().features.split(",") if not any(name in each for name in names)]
    off = [f"-{each[1:]}" for each in target.host().features.split(",") if each not in features]
    return replace(target.host(), features=",".join([*features, *off]))


@pytest.mark.parametrize("lacking", [(), ("vnni", "dotprod"), ("vnni", "dotprod", "avx512bw")])
def test_int8_is_close_and_never_saturates(lacking):
    weights, x = normal(256, 70), normal(13, 256)
    weights[:, 0], weights[:, 1], weights[:, 2] = 1, -1, 0
    x[0], x[1, 1:], x[2] = 0, 9, 5
    code, exact = in_int8(lambda a: [a @ weights], x, without(*lacking), ROWS)
    assert "int8[" in code.dump("arrays")
    [ours], wanted = code.run(x), x @ weights
    assert_same([ours], [exact], 1e-3)
    assert (np.abs(ours - wanted).max(1) <= 0.03 * np.abs(wanted).max(1)).all()
    np.testing.assert_array_equal(code.run(x[5:6])[0], ours[5:6])  # No row depends on its neighbours.


def test_in_int8_an_outlier_spoils_only_its_own_group():
    weights, x = normal(1540, 32), normal(3, 1540)
    weights[:770], x[:, 0] = 0, 1e4
    [ours], wanted = in_int8(lambda a: [a @ weights], x)[0].run(x), x @ weights
    assert np.abs(ours - wanted).max() < 0.03 * np.abs(wanted).max()


def test_int8_passes_on_a_nan_and_leaves_weights_that_are_not_finite():
    weights, x = normal(64, 32), normal(3, 64)
    code, _ = in_int8(lambda a: [a @ weights], x)
    x[1, 5] = np.nan
    assert np.isnan(code.run(x)[0]).all(1).tolist() == [False, True, False]
    weights[0, 0] = np.inf
    assert "int8[" not in in_int8(lambda a: [a @ weights], normal(3, 64))[0].dump("arrays")


def test_many_small_products_do_not_each_take_room_on_the_stack(machine):  # noqa: F811
    def pairs(a, b):
        return [a[at] @ b[at] for at in range(40)]

    text = check(pairs, normal(40, 16, 2), normal(40, 2, 16), machine=machine).dump("llvm")
    frames = [re.findall(r"alloca \[(\d+) x float", function) for function in text.split("\ndefine ")]
    assert 0 < max(4 * sum(map(int, frame)) for frame in frames) < 64 << 10
