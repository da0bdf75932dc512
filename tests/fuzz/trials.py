"""One trial, and the judgement of what came of it."""

import tempfile
from pathlib import Path
from random import Random

import graphexec as gx


def trial(target, seed):
    """Return whether the damaged input was accepted. Raises unless any refusal was a proper OpError."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            target(Random(seed), Path(folder))
        except gx.errors.OpError as error:
            is_accident = isinstance(error, gx.errors.InternalError) and error.__cause__ is not None
            if is_accident or isinstance(error.__cause__, MemoryError):
                raise error.__cause__ from None
            return False
    return True
