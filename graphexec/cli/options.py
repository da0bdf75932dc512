"""The kinds of option that several commands take."""

from __future__ import annotations

from typing import Annotated

from cyclopts import Parameter

Repeated = Annotated[tuple[str, ...], Parameter(negative=(), json_list=False, show_default=False)]
Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
