"""`graphexec run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter
from rich.text import Text

from graphexec.cli.feeds import parse_feeds
from graphexec.cli.terminal import show
from graphexec.errors import InvalidArgumentError
from graphexec.formats.load import load
from graphexec.graph import dtypes
from graphexec.runtime.session import Session

Repeated = Annotated[tuple[str, ...], Parameter(negative=(), json_list=False, show_default=False)]


def run(
    file: Path,
    /,
    *,
    feed: Repeated = (),
    fetch: Repeated = (),
    target: Repeated = (),
    timeout: float | None = None,
) -> None:
    """Run one step of a graph, and print what it fetches.

    Parameters
    ----------
    file
        A binary or text GraphDef.
    feed
        NAME=VALUE or NAME=FILE.npy, once for each input.
    fetch
        A tensor to print. By default, each that no node reads.
    target
        A node to run for its effect.
    timeout
        Give up after this many seconds.
    """
    graph = load(file)
    fetches = fetch if fetch or target else tuple(spec.name for spec in graph.outputs)
    if not (fetches or target):
        raise InvalidArgumentError("the graph has no evident output; name one with --fetch")
    with Session(graph) as session:
        results = session.run_sync(fetches, parse_feeds(graph, feed), targets=target, timeout=timeout)
    for name, value in zip(fetches, results, strict=True):
        show(Text.assemble((name, "bold"), " ", (dtypes.describe(value), "dim"), " =", _format(value)))


def _format(value: Any) -> str:
    text = np.array2string(np.asarray(value), separator=", ")
    return ("\n" if "\n" in text else " ") + text
