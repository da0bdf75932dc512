"""An async dataflow graph executor that runs TensorFlow graphs without TensorFlow."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if sys.platform == "win32":  # The imports below would fail there, for reasons that tell a user nothing.
    raise ImportError(
        "graphexec runs on Linux and macOS. On Windows, use it inside WSL: run `wsl --install`, "
        "then install Python and graphexec there."
    )

from graphexec import errors
from graphexec.compose.control import (
    and_,
    case,
    catch,
    cond,
    for_loop,
    map,
    not_,
    or_,
    race,
    scan,
    tensor,
    timeout,
    while_loop,
)
from graphexec.compose.durable import Paused, Question, ask, idempotency_key
from graphexec.compose.function import Composed, function
from graphexec.compose.mistakes import TraceError
from graphexec.compose.op import call, op
from graphexec.compose.recording import after
from graphexec.compose.resource import resource
from graphexec.compose.static.raw_ops import ops
from graphexec.compose.variable import Variable
from graphexec.formats.checkpoints import load_checkpoint
from graphexec.formats.example import example
from graphexec.formats.load import load
from graphexec.framework import handles
from graphexec.framework.current import Effect
from graphexec.framework.handles import ResourceHandle
from graphexec.framework.memory import track_memory
from graphexec.framework.op_kernel import AsyncOpKernel, NodeContext, OpKernel, OpKernelContext
from graphexec.framework.registry import (
    find_kernel,
    kernels_for,
    register_kernel,
    registered_ops,
    supported_devices,
)
from graphexec.framework.resources import Resource, ResourceMgr, ScopedStepContainer
from graphexec.framework.variable import VariableResource
from graphexec.graph.graph import Graph
from graphexec.graph.node import Node
from graphexec.graph.op_table import register_op
from graphexec.graph.specs import TensorSpec
from graphexec.kernels.state.variables import updating
from graphexec.runtime.batching import Batched
from graphexec.runtime.composites import RaggedValue, SparseValue
from graphexec.runtime.process.settings import tune_process
from graphexec.runtime.report import Report
from graphexec.runtime.runnable import BoundStep, Runnable
from graphexec.runtime.saved_function import SavedFunction
from graphexec.runtime.session import Session
from graphexec.runtime.signature import Signature
from graphexec.runtime.streams import Event, Stream, emit, emit_sync
from graphexec.system.polling import poll
from graphexec.views import ipython as _ipython

if TYPE_CHECKING:
    from graphexec import cluster as cluster
    from graphexec.analysis import (
        Change,
        Cost,
        Diff,
        Divergence,
        NodeReport,
        NonFinite,
        Observation,
        Profile,
        Span,
        Summary,
        Trial,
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
    from graphexec.journal import Journal, Record, Run
    from graphexec.views.drawing import draw, explore
    from graphexec.views.progress import progress

__version__ = "0.1.0"

__all__ = [
    "AsyncOpKernel",
    "Batched",
    "BoundStep",
    "Change",
    "Composed",
    "Cost",
    "Diff",
    "Divergence",
    "Effect",
    "Event",
    "Graph",
    "Journal",
    "Node",
    "NodeContext",
    "NodeReport",
    "NonFinite",
    "Observation",
    "OpKernel",
    "OpKernelContext",
    "Paused",
    "Profile",
    "Question",
    "RaggedValue",
    "Record",
    "Report",
    "Resource",
    "ResourceHandle",
    "ResourceMgr",
    "Run",
    "Runnable",
    "SavedFunction",
    "ScopedStepContainer",
    "Session",
    "Signature",
    "Span",
    "SparseValue",
    "Stream",
    "Summary",
    "TensorSpec",
    "TraceError",
    "Trial",
    "Variable",
    "VariableResource",
    "afirst_nonfinite",
    "after",
    "and_",
    "aobserve",
    "aprofile",
    "ask",
    "call",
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
    "find_kernel",
    "first_nonfinite",
    "for_loop",
    "freeze",
    "function",
    "handles",
    "idempotency_key",
    "kernels_for",
    "load",
    "load_checkpoint",
    "map",
    "not_",
    "observe",
    "op",
    "ops",
    "or_",
    "poll",
    "profile",
    "progress",
    "race",
    "register_kernel",
    "register_op",
    "registered_ops",
    "resource",
    "scan",
    "supported_devices",
    "tensor",
    "timeout",
    "track_memory",
    "try_out",
    "tune_process",
    "updating",
    "while_loop",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """The rest is imported at first use, so a program that only runs starts sooner."""
        if name == "cluster":
            return import_module("graphexec.cluster")
        if name in ("Journal", "Record", "Run"):
            return getattr(import_module("graphexec.journal"), name)
        for module in ("analysis", "views.drawing", "views.progress") if name in __all__ else ():
            if found := getattr(import_module(f"graphexec.{module}"), name, None):
                return found
        raise AttributeError(f"module 'graphexec' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]


_ipython.join_in()
