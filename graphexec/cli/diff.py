"""`graphexec diff`."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path

from rich.text import Text

from graphexec import analysis
from graphexec.analysis.parts import input_named
from graphexec.cli.options import Flag, Loading, Repeated
from graphexec.cli.steps import NO_FEEDS, Feeds, tensor_spec
from graphexec.cli.terminal import show, show_json


def diff(
    old: Path,
    new: Path,
    /,
    *,
    feeds: Feeds = NO_FEEDS,
    tolerance: float = 0.0,
    json: Flag = False,
    exit_code: Flag = False,
    tag: Repeated = (),
    allow_files: Flag = False,
) -> None:
    """List what changed between two versions of a model. Given inputs, find the first value that differs.

    Parameters
    ----------
    old
        A SavedModel, a MetaGraph or a GraphDef.
    new
        The model to compare it with.
    tolerance
        How far apart two computed numbers may be and still count as equal.
    json
        Print the changes as a JSON object.
    exit_code
        Exit with the status 3 if the models differ.
    tag
        A tag of the SavedModels' graphs to use, once for each.
    allow_files
        Follow the models' links out of their folders.
    """
    a, b = map(Loading(tag=tag, allow_files=allow_files).load, (old, new))
    values = feeds.values(lambda name: input_named(a, name) or tensor_spec(a, name))
    found = analysis.diff(a, b, values or None, tolerance=tolerance)
    if json:
        first = found.first and {key: getattr(found.first, key) for key in ("name", "op", "port", "detail")}
        show_json({"changes": list(map(asdict, found.changes)), "first": first})
    else:
        show(Text(found.describe(limit=len(found.changes))))
    if found and exit_code:
        sys.exit(3)
