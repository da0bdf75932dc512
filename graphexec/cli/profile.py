"""`graphexec profile`."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path

from rich.text import Text

from graphexec import analysis
from graphexec.cli.feeds import gather
from graphexec.cli.options import Flag, Repeated
from graphexec.cli.run import chosen_fetches, tensor_spec, usual_signature
from graphexec.cli.terminal import show, show_json
from graphexec.errors import InvalidArgumentError
from graphexec.formats.load import load
from graphexec.runtime.session import Session


def profile(
    path: Path,
    /,
    *,
    feed: Repeated = (),
    feed_bytes: Repeated = (),
    inputs: Path | None = None,
    signature: str | None = None,
    fetch: Repeated = (),
    target: Repeated = (),
    top: int = 10,
    warmup: int = 1,
    trace: Path | None = None,
    json: Flag = False,
    tag: Repeated = (),
    checkpoint: Path | None = None,
    allow_files: Flag = False,
    timeout: float | None = None,
) -> None:
    """Run a model as `run` does, and print the time and bytes of its slowest ops and nodes.

    Parameters
    ----------
    path
        A SavedModel, a MetaGraph or a GraphDef.
    feed
        NAME=VALUE, NAME=FILE.npy or NAME=FILE.json, once for each input.
    feed_bytes
        NAME=FILE, to feed a file's bytes, such as an image's, as one string.
    inputs
        A .npz file, or a JSON object, of inputs by name.
    signature
        The signature to call. By default, the only one, or serving_default.
    fetch
        A tensor to compute, in place of calling a signature. By default, each that no node reads.
    target
        A node to run for its effect.
    top
        How many ops and nodes to list.
    warmup
        How many runs to make first, so that imports are not timed. They have their effects too.
    trace
        Write the timeline to this file in Chrome's trace format, which Perfetto opens.
    json
        Print every op and node, as a JSON object.
    tag
        A tag of the SavedModel's graph to use, once for each.
    checkpoint
        The weights to use, in place of those that lie with the graph.
    allow_files
        Let the model read outside its folder, and write.
    timeout
        Give up on a run after this many seconds.
    """
    if signature and (fetch or target):
        raise InvalidArgumentError("give either --signature, or --fetch and --target")
    if min(top, warmup) < 0:
        raise InvalidArgumentError(f"--top and --warmup cannot be negative, but are {top} and {warmup}")
    graph = load(path, tags=tag or None, checkpoint=checkpoint, allow_files=allow_files)
    with Session(graph, native=False, allow_files=allow_files) as session:
        if signature or (graph.signatures and not (fetch or target)):
            serve = session.signatures[signature or usual_signature(graph)].with_options(timeout=timeout)
            measure = partial(analysis.profile, serve, gather(serve.input_spec, inputs, feed, feed_bytes))
        else:
            feeds = gather(partial(tensor_spec, graph), inputs, feed, feed_bytes)
            fetches = chosen_fetches(graph, fetch, target)
            measure = partial(analysis.profile, session, fetches, feeds, targets=target, timeout=timeout)
        for _ in range(warmup):
            measure()
        result = measure()
    if trace:
        result.save(trace)
    if json:
        ops, nodes = (list(map(asdict, costs)) for costs in (result.ops, result.nodes))
        show_json({"seconds": result.seconds, "ops": ops, "nodes": nodes})
    else:
        show(Text(result.describe(top)))
