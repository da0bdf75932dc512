"""Both levels of the IR can be printed, and are checked."""

from textwrap import dedent

import numpy as np
import pytest

import graphexec as gx
from graphexec.arrays.indexing import take
from graphexec.arrays.primitives import branch, loop
from graphexec.native import compile as native
from graphexec.native.ir import inspection, values
from graphexec.native.ir.statements import Loop, Store, View
from graphexec.native.ir.types import BOOL, FLOAT32, FLOAT64, InvalidIRError
from graphexec.native.llvm.module import CodeOptions
from graphexec.native.lower.lowering import lower
from graphexec.runtime.process.runtime import runtime
from tests.native.compiling import normal, traced


def row_sums():
    return traced(lambda x, y: [np.tanh(x + y).sum(1)], [normal(2, 3), normal(2, 3)]).trace


def control_flow():
    def function(x, count):
        _, total = loop(lambda i, _: i < count, lambda i, y: [i + 1, y + take(x, i)], [count * 0, x[0]])
        return branch(count, [lambda: [np.exp(total)], lambda: [total * total]])

    return traced(function, [normal(4), np.int32(2)]).trace


def test_the_array_ir_has_a_typed_line_for_each_value():
    assert values.dump(row_sums().root) == dedent("""\
        %0: float32[2,3] = Input[position=0]()
        %1: float32[2,3] = Input[position=1]()
        %2: float32[2,3] = Map[function=add](%0, %1)
        %3: float32[2,3] = Map[function=tanh](%2)
        %4: float32[2] = Reduce[function=add, kept=1](%3)
        return %4""")


def test_the_loop_ir_shows_what_was_fused():
    assert inspection.dump(lower(row_sums().root)) == dedent("""\
        for float32[2]:
          t0 = add(input2[0; 3, 1], input3[0; 3, 1])
          t1 = tanh(t0)
          output1[0; 1] = reduce(add over [3], t1)""")


def nesting(text, *words):
    """Return how deeply the first line that has each word is indented."""
    lines = [next(line for line in text.splitlines() if word in line) for word in words]
    return [(len(line) - len(line.lstrip())) // 2 for line in lines]


def test_loops_and_branches_indent_their_blocks_at_both_levels():
    root = control_flow().root
    assert nesting(values.dump(root), "Loop", "Carried", "Guard", "Branch", "exp") == [0, 1, 1, 0, 1]
    loops = inspection.dump(lower(root))
    assert nesting(loops, "loop:", "break unless", "guard", "chooses 1", "exp(") == [0, 1, 1, 0, 2]


def test_a_value_that_is_used_before_it_is_defined_is_refused():
    values.verify(root := row_sums().root)
    root.values.reverse()
    with pytest.raises(InvalidIRError, match=r"Reduce.* uses Map\[function=tanh\] where that is not defined"):
        values.verify(root)


@pytest.mark.parametrize("part", ["parameters", "results"])
def test_a_value_that_escapes_from_a_loop_is_refused(part):
    values.verify(root := control_flow().root)
    _, body = next(value.primitive.blocks for value in root.values if value.primitive.blocks)
    root.results.append(getattr(body, part)[1])
    with pytest.raises(InvalidIRError, match=r"a block's result uses .* where that is not defined"):
        values.verify(root)


@pytest.mark.parametrize(("field", "wrong"), [("dtype", FLOAT64), ("shape", (3,))])
def test_a_type_that_the_primitive_does_not_give_is_refused(field, wrong):
    root = row_sums().root
    setattr(root.results[0], field, wrong)
    with pytest.raises(InvalidIRError, match=r"gives float32\[2\], but is recorded as"):
        values.verify(root)


def four(kind="temporary"):
    return View.new(FLOAT32, (4,), kind)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        (Store(four("input"), four("constant")), "writes to .*input"),
        (Store(four("constant"), four("input")), "writes to .*constant"),
        (Store(four("output"), four()), "read before it is written"),
        (Loop(View.new(BOOL, (), "input"), ([], [Store(four(), four())])), "read before it is written"),
        (Store(four(), four("input").part(0, 1, 4)), "elements 1 to 4 of a buffer of 4"),
        (Store(four().reindexed((4,), [2], [(0, -1)]), four("input")), "elements -1 to 2 of a buffer of 4"),
    ],
)
def test_a_store_that_breaks_a_rule_is_refused(statement, complaint):
    with pytest.raises(InvalidIRError, match=complaint):
        inspection.verify([statement])


def test_a_broken_trace_never_reaches_llvm():
    (trace := row_sums()).root.values.reverse()
    with pytest.raises(InvalidIRError):
        native.write_ir(trace, runtime.jit, CodeOptions())


def test_a_loop_pass_that_breaks_the_ir_is_logged_and_numpy_answers(g, monkeypatch, no_compiler_bugs):
    monkeypatch.setattr(native, "fuse_rows", lambda loops: loops.append(Store(four(), four())))
    y = g.Neg(g.placeholder("x"))
    with gx.Session(g.load(), native=True) as session:
        assert session.run_sync(y, {"x": [1, 2]}).tolist() == [-1, -2]
    assert [record.exc_info[0] for record in no_compiler_bugs] == [InvalidIRError]
    no_compiler_bugs.clear()
