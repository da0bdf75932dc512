"""How an object shows itself in a notebook. It is the one place where a lower layer reaches the views."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class Displayed:
    __slots__ = ()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        from graphexec.views.display import bundle

        return bundle(self)

    def _ipython_key_completions_(self) -> list[str]:
        """What Tab offers inside square brackets: the keys, or the names of the members."""
        return [str(getattr(each, "name", each)) for each in self] if isinstance(self, Iterable) else []
