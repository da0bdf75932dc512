"""Printing that treats what comes from a graph as text, never as markup or escape codes."""

from __future__ import annotations

import json

from rich.console import Console
from rich.text import Text


def show(text: Text, stderr: bool = False) -> None:
    text.plain = "".join(char if char.isprintable() or char == "\n" else "?" for char in text.plain)
    Console(stderr=stderr, soft_wrap=True).print(text)


def show_json(value: object) -> None:
    print(json.dumps(value))
