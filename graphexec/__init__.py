"""An async dataflow graph executor that runs TensorFlow graphs without TensorFlow."""

from graphexec import errors
from graphexec.formats.load import load
from graphexec.framework.current import Effect
from graphexec.framework.op_kernel import AsyncOpKernel, NodeContext, OpKernel, OpKernelContext
from graphexec.framework.registry import register_kernel
from graphexec.framework.resources import Resource, ResourceMgr, ScopedStepContainer
from graphexec.graph.graph import Graph, TensorSpec
from graphexec.graph.node import Node
from graphexec.graph.op_table import register_op
from graphexec.runtime.call import BoundStep
from graphexec.runtime.events import Event, Stream
from graphexec.runtime.session import Session

__version__ = "0.1.0"

__all__ = [
    "AsyncOpKernel",
    "BoundStep",
    "Effect",
    "Event",
    "Graph",
    "Node",
    "NodeContext",
    "OpKernel",
    "OpKernelContext",
    "Resource",
    "ResourceMgr",
    "ScopedStepContainer",
    "Session",
    "Stream",
    "TensorSpec",
    "errors",
    "load",
    "register_kernel",
    "register_op",
]
