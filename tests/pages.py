"""The code blocks of the Markdown pages. `python -m tests.pages PAGE` runs a page's Python as one script."""

import ast
import asyncio
import re
import sys
from contextlib import nullcontext
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for kind, code in FENCE.findall(page.read_text(encoding="utf-8")) if kind == language]


def needs_ray(page):
    return any(re.search(r"\b(ray|cluster)\b", code) for code in blocks(page, "python"))


def needs_exports(code):
    """Such a block runs only where there is a folder of them, as in tests/native/test_pretrained.py."""
    return 'load("models/' in code


def script(page):
    """Return a page's Python, on the lines that it has in the page, so that tracebacks point there."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in FENCE.finditer(text):
        if block["language"] == "python" and (Path("models").exists() or not needs_exports(block["code"])):
            code += "\n" * (text.count("\n", 0, block.start("code")) - code.count("\n")) + block["code"]
    return code


def run(page):
    from tests.cluster.local import two_nodes

    code = compile(script(page), page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    with two_nodes() if needs_ray(page) else nullcontext():
        if coroutine := eval(code, {"__name__": "__main__"}):
            asyncio.run(coroutine)


if __name__ == "__main__":
    run(Path(sys.argv[1]).resolve())
