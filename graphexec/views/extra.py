"""The packages of the `notebook` extra, which may be missing."""

from __future__ import annotations

import importlib
from typing import Any

from graphexec.errors import FailedPreconditionError


class MissingExtraError(FailedPreconditionError, ImportError):
    """A picture was asked for, but what draws it is not installed."""


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"pictures need {module}, from the `notebook` extra. "
            "In graphexec's folder, run: pip install '.[notebook]'"
        ) from error
