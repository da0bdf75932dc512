import numpy as np
import pytest
from scipy import special

import graphexec as gx
from graphexec.graph import dtypes
from graphexec.native.ir.elementwise import KINDS, MOVES_BITS
from graphexec.native.ir.types import NUMBERS
from graphexec.native.llvm import arithmetic, transcendental
from graphexec.system import denormals
from tests.native.compiling import check, compiled, shaped_like

TYPES = sorted(NUMBERS, key=str)


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        tiny = [1e-40, -1e-40, 1e-310, -1e-310]
        return np.array([0, -0.0, 0.5, -1.5, 2.5, 1, -1, 7, *tiny, 3e30, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, 64, limits.max, limits.min, *([-1, -2, -7] if limits.min else [])], dtype)


def ufunc(name):
    return getattr(np, name, None) or getattr(special, name)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("flush", [False, True], ids=["ieee", "flushed"])
def test_every_function_agrees_with_numpy_at_the_edges(dtype, flush):
    names = [name for name, kinds in KINDS.items() if dtype.kind in kinds and name not in MOVES_BITS]
    x, y = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))

    in_mode = denormals.flushing if flush else denormals.keeping

    def everything(x, y):
        # On NumPy the kernels flush these operands themselves, since C reads their bits.
        is_numpys = dtype.kind == "f" and isinstance(x, np.ndarray)
        given = {"remainder": (x, y + 0)} if dtype.kind == "f" else {}
        given |= dict.fromkeys(["power", "arctan2", "log"], (x * 1, y * 1)) if is_numpys else {}
        # Beside a NaN, NumPy flushes the other operand on Arm but not on x86.
        given |= dict.fromkeys(["fmax", "fmin"], (x * 1, y * 1)) if is_numpys else {}
        return [ufunc(name)(*given.get(name, (x, y))[: ufunc(name).nin]) for name in names]

    with np.errstate(all="ignore"):
        for name, ours, numpys in zip(
            names, compiled(everything, x, y, flush=flush).run(x, y), in_mode(everything, x, y), strict=True
        ):
            assert ours.dtype == numpys.dtype, name
            if name in arithmetic.LIBM:
                np.testing.assert_allclose(
                    ours, numpys, rtol=1e-6, atol=2e-38 if flush else 1e-44, err_msg=name
                )
            else:
                np.testing.assert_array_equal(ours, numpys, err_msg=name)


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_casts_agree_with_numpy(source):
    x = np.array([0, 0.5, -0.9, 1, 2.5, 100.7], source) if source.kind == "f" else edge_values(source)
    types = [dtype for dtype in TYPES if not (source.kind == "f" and dtype == np.uint64)]
    check(lambda x: [x.astype(dtype) for dtype in types], x, tolerance=0)


@pytest.mark.parametrize("name", transcendental.FLOAT32)
def test_transcendental_functions_are_good_to_a_few_ulp_over_all_floats(name):
    x = np.arange(0, 1 << 32, 8191, dtype=np.int64).astype(np.uint32).view(np.float32)
    [ours] = compiled(lambda x: [ufunc(name)(x)], x).run(x)
    with np.errstate(all="ignore"):
        exact = ufunc(name)(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(ours[~finite], rounded[~finite])
    ulps = np.abs(ours[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite])).astype(np.float64)
    assert ulps.max() <= 6


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_a_long_sum_keeps_its_precision(vector_bytes):
    x = np.full(3_000_001, 0.1, np.float32)
    [total] = compiled(lambda x: [x.sum()], x, machine=shaped_like(vector_bytes, 32)).run(x)
    assert total == pytest.approx(x.astype(np.float64).sum(), rel=1e-6)


LONG = 300_007
TOTALS = {
    "sum of columns": (lambda g, x: g.Sum(x, 0), (LONG, 5), 0.7 * LONG),
    "sum of rows": (lambda g, x: g.Sum(x, 1), (3, LONG), 0.7 * LONG),
    "sum round an axis": (lambda g, x: g.Sum(x, [0, 2]), (LONG, 2, 3), 2.1 * LONG),
    "mean": (lambda g, x: g.Mean(x, 0), (LONG, 5), 0.7),
    "product": (lambda g, x: g.MatMul(x, x, transpose_b=True), (17, LONG // 3), 0.49 * (LONG // 3)),
    "batch": (lambda g, x: g.BatchMatMulV2(x, x, adj_x=True), (2, 50_000, 33), 0.49 * 50_000),
    "convolution": (
        lambda g, x: g.Conv2D(x, np.ones((300, 300, 3, 4), np.float32), strides=[1] * 4, padding="VALID"),
        (1, 301, 302, 3),
        0.7 * 270_000,
    ),
}


@pytest.mark.parametrize("name", TOTALS)
def test_a_compiled_total_of_many_terms_keeps_its_precision(g, name):
    build, shape, exact = TOTALS[name]
    y = build(g, g.placeholder("x"))
    with gx.Session(g.load(), native=True) as session:
        step = session.bind(y, ["x"])
        np.testing.assert_allclose(step.sync(np.full(shape, 0.7, np.float32)), exact, rtol=5e-5)
        assert step.explain().regions[0].compiled_calls == 1


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_every_half_float_widens_and_rounds_as_on_numpy(name):
    half = dtypes.as_dtype(name)
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        ties = (every[:-1].astype(np.float64) + every[1:].astype(np.float64)) / 2
        ties = np.append(ties, [65519.9, 65520, 1e30, 1e-30]).astype(np.float32)
        near = np.concatenate([ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, 2 * ties)])

    def both_ways(halves, floats):
        return [each.astype(np.float32) for each in (halves, floats.astype(half), halves * halves[::-1])]

    check(both_ways, every, near, tolerance=0)


def test_every_function_of_the_ir_has_instructions():
    assert KINDS.keys() == {*arithmetic.INSTRUCTIONS, "cast", "view"}


def test_zeros_keep_the_signs_that_numpy_gives_them():
    def zeros(x):
        return [np.maximum(x, 0), np.minimum(x, 0), np.expm1(x)]

    x = np.tile(np.float32([0.0, -0.0]), 20)
    assert [each.tobytes() for each in compiled(zeros, x).run(x)] == [each.tobytes() for each in zeros(x)]


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_a_view_keeps_the_bits(name):
    x = np.array([0.5, -0.0, -np.inf, 3, -7.25] * 4).astype(dtypes.from_name(name))
    unsigned, signed = (np.dtype(f"{kind}{x.itemsize}") for kind in "ui")
    check(lambda x: [x.view(signed) >> 1, (x.view(unsigned) ^ 1).view(x.dtype), x[0].view(signed)], x)
