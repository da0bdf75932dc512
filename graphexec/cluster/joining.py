"""Connecting this process to a Ray cluster."""

from __future__ import annotations

import os
from typing import Any

import ray
from ray._private import node

from graphexec.errors import FailedPreconditionError
from graphexec.system.cgroups import cores


def join_ray() -> None:
    """Join the cluster that `ray.init` finds, or else start a local one that sends no usage reports.

    Call this on the user's own thread: Ray's processes end with the thread that started them.
    """
    if ray.is_initialized():
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # The dashboard's process sends the usage reports. It asks the clouds' metadata servers where it is even
    # when both it and the reports are turned off, so it must not start at all.
    ray_node: Any = node.Node
    if (start_dashboard := vars(ray_node).get("start_api_server")) is None:
        raise FailedPreconditionError(
            "this release of Ray cannot be started without its reports; call ray.init first"
        )
    try:
        ray_node.start_api_server = lambda *args, **kwargs: None
        ray.init()
    finally:
        ray_node.start_api_server = start_dashboard


def granted_cpus() -> int:
    context: Any = ray.get_runtime_context()
    if context.get_actor_id() is None:  # Outside an actor Ray grants nothing, and limits nothing.
        return cores()
    return max(1, int(context.get_assigned_resources().get("CPU", 1)))
