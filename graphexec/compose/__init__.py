"""Graphs written as Python functions.

A function is called once on stand-ins (`values`), and what it does to them adds nodes to a `scope`.
"""

import graphexec.compose.operators  # noqa: F401  (gives the stand-ins their operators)
