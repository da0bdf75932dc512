"""`graphexec draw`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import graphexec as gx
from graphexec.cli.options import AS_SAVED, Loading


def draw(
    path: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    function: str | None = None,
    depth: int | None = None,
    loading: Loading = AS_SAVED,
) -> None:
    """Draw a model as SVG, or as one HTML file in which to explore it offline.

    Parameters
    ----------
    path
        A SavedModel, a MetaGraph or a GraphDef.
    output
        A file whose name ends in .svg or .html. Without one, SVG is printed.
    function
        Draw this function of the graph's library alone.
    depth
        How many levels of scopes and functions to open. By default, as many as stay readable.
    """
    picture = gx.draw(loading.load(path), function=function, depth=depth)
    if output is None:
        print(picture.svg().encode("ascii", "xmlcharrefreplace").decode())
    else:
        picture.save(output)
