"""Work grows in step with a graph's size, and depth meets no recursion limit."""

import cProfile
import tracemalloc
from collections import defaultdict
from dataclasses import replace
from random import Random

import networkx as nx
import pytest

import graphexec as gx
from graphexec.compiler.codegen import partition
from graphexec.compiler.program import Program
from graphexec.framework.operation import Operation
from graphexec.graph import proto
from graphexec.graph.node import Output
from tests.compiler.test_tf1_control_flow import cond, count_to
from tests.graphs import Builder


def calls_to_load_and_run(size, **options):
    """Count function calls, which unlike seconds do not vary with the machine's load."""
    message = proto.GraphDef()
    for index in range(size, 0, -1):  # Last first, since a file may list nodes in any order.
        message.node.add(name=f"n{index}", op="AddV2", input=[f"n{index - 1}", "n0"], attr={"T": {"type": 3}})
    message.node.add(name="n0", op="Placeholder", attr={"dtype": {"type": 3}})
    with cProfile.Profile() as profile, gx.Session(gx.load(message), native=False, **options) as session:
        assert session.run_sync(f"n{size}", {"n0": 1}) == size + 1
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("fuse", [True, False])
def test_a_deep_chain_takes_work_in_step_with_its_length(fuse):
    calls_to_load_and_run(1, fuse=fuse)  # Whatever is done only once would flatter the ratio.
    assert calls_to_load_and_run(1500, fuse=fuse) < 5.5 * calls_to_load_and_run(300, fuse=fuse)


def variable(g, x):
    handle = g.VarHandleOp(shared_name=x, dtype="float32", shape=[])
    return g.ReadVariableOp(handle, dtype="float32", after=[g.AssignVariableOp(handle, x)])


LINKS = {
    "calls": lambda g, x: g.PartitionedCall([x], f=lambda f, x: f.Neg(x))[0],
    "variables": variable,
    "conditionals": lambda g, x: cond(g, g.Less(x, x), g.Abs, g.Neg, x),
    "loops": lambda g, x: count_to(g, g.const(1), lambda i, x: [g.Neg(x)], 0, x)[0],
}


@pytest.mark.parametrize("is_regular", [True, False])
@pytest.mark.parametrize("link", LINKS)
def test_a_chain_of_anything_takes_work_in_step_with_its_length(link, is_regular):
    def calls(length):
        y = (g := Builder()).placeholder("x")
        for _ in range(length):
            y = LINKS[link](g, y)
        y = y if is_regular else g.Switch(y, True)[1]
        with cProfile.Profile() as profile, gx.Session(g.load(), native=False) as session:
            assert session.run_sync(y, {"x": 1}) == 1
        return sum(entry.callcount for entry in profile.getstats())

    calls(2)
    assert calls(40) < 4.2 * calls(10)


def program_of(inputs):
    """Return a program in which the operations that have even numbers await."""
    operations = [
        Operation(gx.Node(str(at), ""), print, tuple(map(Output, map(str, read))), (Output(str(at)),), (), ())
        for at, read in enumerate(inputs)
    ]
    return Program("", (), tuple(replace(each, awaits=at % 2 == 0) for at, each in enumerate(operations)), ())


@pytest.mark.parametrize(
    "inputs_of",
    [lambda at: [at - 1], lambda at: [at - 1, at - 2] * (at % 2), lambda at: [at - 1, at // 2 - 1]],
    ids=["alternating", "running total", "long skips"],
)
def test_grouping_round_awaits_takes_memory_in_step_with_their_number(inputs_of):
    def peak_bytes(size):
        program = program_of([[source for source in inputs_of(at) if source >= 0] for at in range(size)])
        tracemalloc.start()
        try:
            assert len(partition.around_awaits(program)[0]) == size
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(16_000) < 10 * peak_bytes(2_000)


@pytest.mark.parametrize("seed", range(20))
def test_operations_share_a_region_exactly_if_the_same_awaits_surround_them(seed):
    random = Random(seed)
    inputs = [random.sample(range(1, at, 2), min(at // 2, 2)) for at in range(60)]
    for at in random.sample(range(1, 60, 2), 5):
        inputs[at].append(random.randrange(0, at, 2))
    for at in random.sample(range(0, 60, 2), 24):
        inputs[at] = []
    graph = nx.DiGraph({at: [] for at in range(60)})
    graph.add_edges_from((source, at) for at, read in enumerate(inputs) for source in read)
    expected = defaultdict(set)
    for at in range(1, 60, 2):
        around = (nx.ancestors(graph, at), nx.descendants(graph, at))
        expected[tuple(frozenset(each for each in side if each % 2 == 0) for side in around)].add(at)
    parts, _ = partition.around_awaits(program_of(inputs))
    regions = [
        {int(each.name) for each in part.operations} for part in parts if not part.operations[0].awaits
    ]
    assert regions == list(expected.values())
