"""`graphexec ops`."""

from __future__ import annotations

from rich.text import Text

from graphexec.cli.options import Flag
from graphexec.cli.terminal import show, show_json
from graphexec.compiler.support import why_missing
from graphexec.errors import UnimplementedError
from graphexec.framework.registry import has_kernel, registered_ops
from graphexec.graph.library import Library


def ops(*names: str, json: Flag = False) -> None:
    """List the ops that graphexec runs.

    Parameters
    ----------
    names
        Ops to check. The command fails if any of them has no kernel.
    json
        Print a JSON list.
    """
    supported = list(filter(has_kernel, names)) if names else registered_ops()
    if json:
        show_json(supported)
    elif supported:
        show(Text("\n".join(supported)))
    if lines := [f"  {op}. {why_missing(op, Library())}".rstrip() for op in names if not has_kernel(op)]:
        raise UnimplementedError("\n".join(["graphexec has no kernel for:", *lines]))
