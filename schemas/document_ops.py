"""Write docs/ops.md from the kernels that are registered, or with --check see that it is current."""

import sys
from collections import defaultdict
from pathlib import Path

import graphexec  # noqa: F401  (registers the kernels)
from graphexec.compiler.origins import ORIGINS, origin_of
from graphexec.framework.registry import has_kernel, registered_ops
from graphexec.graph.op_table import find_op, op_names

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"


def listing(ops: list[str]) -> str:
    """Group ops by their first letter."""
    groups = defaultdict(list)
    for op in ops:
        groups[op[0]].append(op)
    return "\n".join("- " + ", ".join(f"`{op}`" for op in group) for group in groups.values())


def page() -> str:
    supported = registered_ops()
    lacking = [op for op in sorted(op_names()) if not has_kernel(op) and not op.startswith("_")]
    others = [op for op in lacking if not origin_of(op) and find_op(op).removed_in is None]
    families = "\n".join(f"| {origin.name} | {origin.advice} |" for origin in ORIGINS)
    return f"""# Ops

graphexec runs {len(supported)} ops. `graphexec inspect PATH` lists those that a model needs and lacks, and
`graphexec ops NAME...` checks ops by name. An op that a step does not reach needs no kernel.
`python schemas/document_ops.py` writes this page.

## Supported

{listing(supported)}

## Families that are left out

| Ops of | Advice |
|---|---|
{families}

## TensorFlow's other ops with no kernel

`gx.register_kernel` adds one.

{listing(others)}
"""


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        sys.exit("docs/ops.md is out of date: run `make schemas`")
