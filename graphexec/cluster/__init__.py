"""Running steps on a Ray cluster. Ray does the scheduling, the transport and the restarts."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError("graphexec.cluster needs Ray: pip install 'ray[data]'", name="ray")

from graphexec.cluster.batches import scorer
from graphexec.cluster.pool import Pool

__all__ = ["Pool", "scorer"]
