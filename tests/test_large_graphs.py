"""Work grows in step with a graph's size, and depth meets no recursion limit."""

import cProfile

import pytest

import graphexec as gx
from graphexec.graph import proto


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
