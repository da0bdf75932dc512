"""A Ray cluster of two one-CPU nodes on this machine, which speaks to nothing but loopback."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

# Ray reads some of these as it is imported.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Despite its name: listen on loopback alone, on any system.
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",  # Else a cluster reports that its reports are off.
    RAY_DATA_USAGE_DISABLED="1",
)


@contextmanager
def confined():
    """Whatever cluster starts in this block has a folder of its own, and asks nobody where it is."""
    # A short path, since Ray puts its sockets there. As the home folder it also takes Ray's token.
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder,
        patch.dict(os.environ, HOME=folder, RAY_TMPDIR=folder, RAY_ADDRESS=""),
    ):
        # Without this file, Ray asks the clouds' metadata servers where it is, even with statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        yield Path(folder)


@contextmanager
def two_nodes(object_store_bytes=100 * 2**20):
    import ray
    from ray.cluster_utils import Cluster

    with confined():
        node = {"num_cpus": 1, "object_store_memory": object_store_bytes}
        cluster = Cluster()
        try:
            cluster.add_node(**node, resources={"first": 1}, include_dashboard=False, no_monitor=True)
            cluster.add_node(**node, resources={"second": 1})
            ray.init(cluster.address, log_to_driver=False, logging_level="ERROR")
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
