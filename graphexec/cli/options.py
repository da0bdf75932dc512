"""The options that several commands take."""

# Annotations are not deferred here: a subclass in another module could not resolve them.
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from graphexec.formats.load import load
from graphexec.graph.graph import Graph

Repeated = Annotated[tuple[str, ...], Parameter(negative=(), json_list=False, show_default=False)]
Flag = Annotated[bool, Parameter(negative=(), show_default=False)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Loading:
    """
    Parameters
    ----------
    tag
        A tag of the SavedModel's graph to use, once for each.
    checkpoint
        The weights to use, in place of those that lie with the graph.
    allow_files
        Let the model read outside its folder, and write.
    """

    tag: Repeated = ()
    checkpoint: Path | None = None
    allow_files: Flag = False

    def load(self, path: Path) -> Graph:
        return load(path, tags=self.tag or None, checkpoint=self.checkpoint, allow_files=self.allow_files)


AS_SAVED = Loading()
