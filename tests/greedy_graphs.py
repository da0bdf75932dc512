"""Small graphs that ask for a terabyte, or for work without end. Each builder returns what to fetch.

`python -m tests.greedy_graphs` runs them under a cap on memory and time, and prints how each ended.
"""

import resource
import signal
import sys
import time

import numpy as np

import graphexec as gx
from graphexec.graph import shapes
from graphexec.graph.attrs import FunctionRef
from tests.graphs import Builder

MEMORY_LIMIT, ADDRESS_SPACE, CPU_SECONDS = 128 << 20, 3 << 30, 15
MILLION = 1 << 20


def constant(g):
    y = g.const(1.0)
    tensor = g.nodes[-1].attr["value"].tensor
    tensor.ClearField("tensor_content")
    tensor.tensor_shape.CopyFrom(shapes.to_proto((MILLION, MILLION)))
    return y


def fill(g):
    return g.Fill([MILLION, MILLION], 1.0)


def tile(g):
    return g.Tile([[1.0]], [MILLION, MILLION])


def range_(g):
    return g.Range(*np.int64([0, MILLION * MILLION, 1]))


def broadcasting(g):
    return g.AddV2(g.Fill([MILLION, 1], 1.0), g.Fill([1, MILLION], 1.0))


def outer_product(g):
    return g.MatMul(g.Fill([MILLION, 1], 1.0), g.Fill([1, MILLION], 1.0))


def doubling_array(g):
    x = g.const([1.0])
    for _ in range(40):
        x = g.ConcatV2([x, x], 0)
    return x


def doubling_string(g):
    x = g.const(b"ab")
    for _ in range(40):
        x = g.Add(x, x)
    return x


def long_list(g):
    g.Split(0, np.zeros(0, np.float32), num_split=1, name="y")
    g.nodes[-1].attr["num_split"].i = 1 << 24
    return "y"


def many_lists(g):
    empty, names = g.const(np.zeros(0, np.float32)), [f"split{i}" for i in range(300)]
    for name in names:
        g.Split(0, empty, num_split=1, name=name)
        g.nodes[-1].attr["num_split"].i = 60_000
    return g.Neg(1.0, after=names)


def _call(f, name, x):
    return f.PartitionedCall([x], f=FunctionRef(name), Tout=["float32"])[0]


def recursion(g):
    g.function(lambda f, x: _call(f, "again", x), "float32", name="again")
    return _call(g, "again", 1.0)


def forking_recursion(g):
    g.function(
        lambda f, x: f.AddV2(_call(f, "again", x), _call(f, "again", f.Neg(x))), "float32", name="again"
    )
    return _call(g, "again", 1.0)


def _levels(g, count, body):
    """Define functions that each make `body` of the last, and call the outermost."""
    g.function(lambda f, x: f.Neg(x), "float32", name="level0")
    for level in range(count):
        g.function(lambda f, x, at=level: body(f, f"level{at}", x), "float32", name=f"level{level + 1}")
    return _call(g, f"level{count}", 1.0)


def deep_calls(g, count=3000):
    return _levels(g, count, _call)


def deep_branches(g, count=3000):
    def branch(f, name, x):
        return f.If(x, [x], then_branch=FunctionRef(name), else_branch=FunctionRef(name), Tout=["float32"])[0]

    return _levels(g, count, branch)


def growing_attrs(g):
    g.function(lambda f, x: _call(f, "grow", x), "float32", name="grow")
    definition = g.message.library.function[0]
    definition.signature.attr.add(name="seed", type="func")
    for side in "left", "right":
        definition.node_def[0].attr["f"].func.attr["seed"].func.attr[side].placeholder = "seed"
    return g.PartitionedCall([1.0], f=FunctionRef("grow", {"seed": FunctionRef("grow")}), Tout=["float32"])[0]


def doubling_calls(g):
    """It plans quickly, and then runs until its time-out as an endless loop would."""
    return _levels(g, 40, lambda f, name, x: _call(f, name, _call(f, name, x)))


def slow_folding(g):
    """Folding gives up on it, and it then runs until its time-out."""
    return g.RegexReplace(g.ReduceJoin(g.Fill([1000], b"a" * 30_000), [0]), b"x*", b"")


def many_folds(g):
    """Each array is within the limit, and so is running them in turn. Keeping them all would not be."""
    x = g.Fill([8 * MILLION], 1.0)
    for _ in range(120):
        x = g.Neg(x)
    return g.Max(x, 0)


REFUSED = [constant, fill, tile, range_, broadcasting, outer_product, doubling_array, doubling_string]
REFUSED += [long_list, many_lists, recursion, forking_recursion, deep_calls, deep_branches, growing_attrs]
TIMED_OUT = [doubling_calls, slow_folding]


def outcome(build):
    fetch = build(g := Builder())
    try:
        with gx.Session(g.load(), memory_limit=MEMORY_LIMIT, native=False) as session:
            session.run_sync(fetch, timeout=0.2 if build in TIMED_OUT else None)
    except gx.errors.OpError as error:
        return type(error.__cause__ if isinstance(error.__cause__, MemoryError) else error).__name__
    return "answered"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    for build in map(globals().get, sys.argv[1:]) if sys.argv[1:] else [*REFUSED, *TIMED_OUT, many_folds]:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process.
        start = time.process_time()
        print(build.__name__, outcome(build), f"{time.process_time() - start:.2f} s", flush=True)
