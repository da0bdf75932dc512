"""`graphexec run`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from graphexec.cli import results
from graphexec.cli.feeds import gather
from graphexec.cli.options import Flag, Repeated
from graphexec.compiler.cut import expose
from graphexec.errors import InvalidArgumentError
from graphexec.formats.load import load
from graphexec.graph.graph import Graph
from graphexec.graph.node import Output
from graphexec.graph.specs import TensorSpec
from graphexec.runtime.session import Session


def run(
    path: Path,
    /,
    *,
    feed: Repeated = (),
    feed_bytes: Repeated = (),
    inputs: Path | None = None,
    signature: str | None = None,
    fetch: Repeated = (),
    target: Repeated = (),
    output: Path | None = None,
    json: Flag = False,
    tag: Repeated = (),
    checkpoint: Path | None = None,
    allow_files: Flag = False,
    timeout: float | None = None,
) -> None:
    """Call a model's signature, or run one step of its graph, and print the results.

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
        A tensor to print, in place of calling a signature. By default, each that no node reads.
    target
        A node to run for its effect.
    output
        Write the results to this .npy, .npz or .json file.
    json
        Print the results as a JSON object.
    tag
        A tag of the SavedModel's graph to use, once for each.
    checkpoint
        The weights to use, in place of those that lie with the graph.
    allow_files
        Let the model read outside its folder, and write.
    timeout
        Give up after this many seconds.
    """
    if output and output.suffix not in results.SUFFIXES:
        raise InvalidArgumentError(f"--output takes a .npy, .npz or .json file, not {output.name!r}")
    if signature and (fetch or target):
        raise InvalidArgumentError("give either --signature, or --fetch and --target")
    graph = load(path, tags=tag or None, checkpoint=checkpoint, allow_files=allow_files)
    with Session(graph, allow_files=allow_files) as session:
        if signature or (graph.signatures and not (fetch or target)):
            serve = session.signatures[signature or usual_signature(graph)].with_options(timeout=timeout)
            values = serve.sync(gather(serve.input_spec, inputs, feed, feed_bytes))
        else:
            feeds = gather(partial(tensor_spec, graph), inputs, feed, feed_bytes)
            values = session.run_sync(
                chosen_fetches(graph, fetch, target), feeds, targets=target, timeout=timeout
            )
    arrays = dict(results.flattened(values))
    if output:
        results.write(arrays, output)
    if json:
        print(results.to_json(arrays))
    elif not output:
        results.display(arrays)


def usual_signature(graph: Graph) -> str:
    return next(iter(graph.signatures)) if len(graph.signatures) == 1 else "serving_default"


def tensor_spec(graph: Graph, name: str) -> TensorSpec:
    node, port = Output.parse(name)
    opened = expose(graph, [node])
    return opened.spec(opened[node], port)


def chosen_fetches(graph: Graph, fetches: Sequence[str], targets: Sequence[str]) -> dict[Any, str]:
    names = fetches if fetches or targets else [spec.name for spec in graph.outputs]
    if not (names or targets):
        raise InvalidArgumentError("the graph has no evident output; name one with --fetch")
    return {name: name for name in names}
