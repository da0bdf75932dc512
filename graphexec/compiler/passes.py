"""The passes that lead from a function to a program, in their order."""

from __future__ import annotations

from collections.abc import Callable

from graphexec.compiler.dead import pass_dead_values
from graphexec.compiler.frames import collapse_frames
from graphexec.compiler.inline import inline_calls
from graphexec.compiler.program import Binder, Program
from graphexec.compiler.refs import read_refs
from graphexec.compiler.simplify import simplify
from graphexec.graph.function import Function
from graphexec.graph.library import Library


def compile_function(
    function: Function,
    library: Library,
    binder: Binder,
    observe: Callable[[Program], Program] | None,
    fuse: bool,
) -> Program:
    """`observe` wraps the operations that a stream watches. Without `fuse`, nothing is optimised."""
    function = function.pruned() if function.name else function  # A step comes pruned.
    function = collapse_frames(inline_calls(function, library))
    program = binder.program(function)
    if observe:
        program = observe(program)
    program = pass_dead_values(read_refs(program, function), function)
    return simplify(program) if fuse else program
