"""An async dataflow graph executor that runs TensorFlow graphs without TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING

from graphexec import errors
from graphexec.compose.build import after, tensor
from graphexec.compose.concurrent import catch, map
from graphexec.compose.control import case, cond, for_loop, scan, while_loop
from graphexec.compose.function import Composed, function
from graphexec.compose.mistakes import TraceError
from graphexec.compose.op import op
from graphexec.compose.raw_ops import ops
from graphexec.compose.resource import resource
from graphexec.compose.variable import Variable
from graphexec.formats.checkpoints import load_checkpoint
from graphexec.formats.example import example
from graphexec.formats.load import load
from graphexec.framework.current import Effect
from graphexec.framework.handles import ResourceHandle
from graphexec.framework.op_kernel import AsyncOpKernel, NodeContext, OpKernel, OpKernelContext
from graphexec.framework.registry import register_kernel
from graphexec.framework.resources import Resource, ResourceMgr, ScopedStepContainer
from graphexec.graph.graph import Graph, TensorSpec
from graphexec.graph.node import Node
from graphexec.graph.op_table import register_op
from graphexec.runtime.call import BoundStep
from graphexec.runtime.composites import RaggedValue, SparseValue
from graphexec.runtime.events import Event, Stream, emit, emit_sync
from graphexec.runtime.saved_function import SavedFunction
from graphexec.runtime.session import Session
from graphexec.runtime.signature import Signature
from graphexec.views import ipython as _ipython

if TYPE_CHECKING:
    from graphexec import cluster as cluster
    from graphexec.analysis import (
        Diff,
        NonFinite,
        Observation,
        Profile,
        afirst_nonfinite,
        aobserve,
        aprofile,
        diff,
        extract,
        first_nonfinite,
        freeze,
        observe,
        profile,
        try_out,
    )
    from graphexec.views.drawing import draw, explore
    from graphexec.views.progress import progress

__version__ = "0.1.0"

__all__ = [
    "AsyncOpKernel",
    "BoundStep",
    "Composed",
    "Diff",
    "Effect",
    "Event",
    "Graph",
    "Node",
    "NodeContext",
    "NonFinite",
    "Observation",
    "OpKernel",
    "OpKernelContext",
    "Profile",
    "RaggedValue",
    "Resource",
    "ResourceHandle",
    "ResourceMgr",
    "SavedFunction",
    "ScopedStepContainer",
    "Session",
    "Signature",
    "SparseValue",
    "Stream",
    "TensorSpec",
    "TraceError",
    "Variable",
    "afirst_nonfinite",
    "after",
    "aobserve",
    "aprofile",
    "case",
    "catch",
    "cond",
    "diff",
    "draw",
    "emit",
    "emit_sync",
    "errors",
    "example",
    "explore",
    "extract",
    "first_nonfinite",
    "for_loop",
    "freeze",
    "function",
    "load",
    "load_checkpoint",
    "map",
    "observe",
    "op",
    "ops",
    "profile",
    "progress",
    "register_kernel",
    "register_op",
    "resource",
    "scan",
    "tensor",
    "try_out",
    "while_loop",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """Analysis, views and Ray are imported at first use, so a program that only runs starts sooner."""
        if name == "cluster":
            return import_module("graphexec.cluster")
        for module in ("analysis", "views.drawing", "views.progress") if name in __all__ else ():
            if found := getattr(import_module(f"graphexec.{module}"), name, None):
                return found
        raise AttributeError(f"module 'graphexec' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]


_ipython.join_in()
