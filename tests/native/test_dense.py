import numpy as np
import pytest

from graphexec.arrays.primitives import conv, pad, reduce, sum_of_products, windows
from graphexec.native import compile as native
from graphexec.native.llvm.module import CodeOptions
from graphexec.native.target import Target
from graphexec.runtime.process.runtime import runtime
from tests.native.compiling import check, compiled, normal, shaped_like, traced

MACHINES = {"avx512": (64, 32), "avx2": (32, 16), "neon": (16, 32)}


@pytest.fixture(params=MACHINES)
def machine(request):
    return shaped_like(*MACHINES[request.param])


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 37, 70), (5, 1, 3), (23, 9, 1), (131, 300, 203)])
def test_products_of_odd_sizes_with_an_epilogue(machine, rows, depth, columns):
    weights, bias = normal(depth, columns), normal(columns)
    check(lambda a: [np.maximum(a @ weights + bias, 0)], normal(rows, depth), machine=machine)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("rows", [2, 19])
def test_products_of_inputs_batched_broadcast_and_transposed(dtype, rows):
    a, b = ((normal(*shape) * 4).astype(dtype) for shape in [(2, 3, rows, 11), (3, 21, 11)])
    check(lambda a, b: [a @ b.swapaxes(1, 2), a[0, 0].T @ a[1, 1], a[:1, ..., :7] @ b[:, :7]], a, b)


@pytest.mark.parametrize(
    ("image", "window", "outputs", "strides", "dilations", "padding"),
    [
        ((2, 9, 11, 3), (3, 3), 17, (2, 1), (1, 1), [(1, 0), (1, 1)]),
        ((1, 12, 12, 5), (2, 3), 8, (1, 1), (3, 2), [(0, 0), (2, 2)]),
        ((1, 5, 6, 7, 2), (2, 2, 3), 4, (1, 2, 1), (1, 1, 1), [(0, 1), (0, 0), (1, 1)]),
        ((2, 15, 14, 65), (3, 3), 70, (1, 1), (1, 1), [(1, 1), (0, 2)]),
    ],
)
def test_convolutions(machine, image, window, outputs, strides, dilations, padding):
    weights, shift = normal(*window, image[-1], outputs), normal(outputs)
    check(
        lambda x: [np.tanh(conv(x, weights, strides, dilations, padding) / 9 + shift)],
        normal(*image),
        machine=machine,
    )


@pytest.mark.parametrize(("channels", "stride"), [(3, 1), (44, 1), (32, 2)])
def test_depthwise_convolution_and_pooling(machine, channels, stride):
    weights = normal(3, 3, channels)

    def both(x):
        patches = windows(pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (stride, stride), (1, 1))
        return [sum_of_products(patches, weights, (3, 4)) + 1, reduce(np.maximum, patches, (3, 4))]

    check(both, normal(2, 13, 11, channels), machine=machine)


def normalised_softmax(x):
    centred = x - x.sum(-1, keepdims=True) / x.shape[-1]
    scaled = centred / np.sqrt((centred * centred).sum(-1, keepdims=True))
    weights = np.exp(scaled - scaled.max(-1, keepdims=True))
    return [weights / weights.sum(-1, keepdims=True), centred, scaled - scaled[::-1]]


@pytest.mark.parametrize("shape", [(3, 5, 77), (300, 1001), (2, 40_000)])
def test_work_that_runs_a_row_at_a_time(machine, shape):
    check(normalised_softmax, normal(*shape), machine=machine)


def test_the_number_of_threads_changes_no_bit():
    x, weights = normal(257, 300), normal(300, 333)
    alone, shared = (
        compiled(lambda x: normalised_softmax(x @ weights), x, threads=n).run(x) for n in (1, None)
    )
    assert [result.tobytes() for result in alone] == [result.tobytes() for result in shared]


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "elf_machine"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 183),
        ("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma", 62),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f", 62),
    ],
)
def test_code_compiles_for_other_processors(triple, cpu, features, elf_machine):
    other, weights = Target.named(triple, cpu, features), normal(64, 70)
    *_, dumps = native.write_ir(
        traced(lambda x: normalised_softmax(x @ weights), [normal(30, 64)], other).trace,
        runtime.jit,
        CodeOptions(),
    )
    ir = dumps["llvm"]
    assert f"<{other.lanes(4)} x float> @llvm.fmuladd" in ir
    assert runtime.jit.helper.compile(ir, other)[18] == elf_machine


def test_an_infinite_pixel_is_left_to_numpy_by_the_fast_convolution():
    x, weights = normal(1, 12, 12, 64), normal(3, 3, 64, 64)
    run = check(lambda x: [conv(x, weights, (1, 1), (1, 1), [(1, 1), (1, 1)])], x).run
    x[0, 5, 5, 0] = np.inf
    assert run(x) is None


def test_a_tiny_array_is_padded_twice():
    check(lambda x: [pad(pad(x, [(0, 2)]).reshape(1, 4), [(0, 1), (0, 0)]).reshape(4, 2).T], normal(2))
