import logging
import os
from contextlib import ExitStack

import pytest

import graphexec as gx
from tests.graphs import Builder

# Both asyncio and uvloop then check that each call comes from the right thread.
os.environ.setdefault("PYTHONASYNCIODEBUG", "1")
# Code that an earlier run left on disk would hide the compiler from the tests.
os.environ["GRAPHEXEC_CACHE_DIR"] = ""

MODES = {"defaults": {}, "unfused": {"fuse": False}, "numpy": {"native": False}, "native": {"native": True}}


@pytest.fixture(params=MODES)
def mode(request):
    """The options for `gx.Session`, once for each way to run a graph."""
    return MODES[request.param]


@pytest.fixture
def g():
    return Builder()


@pytest.fixture
def open_session(mode):
    """Open a session on a Builder's graph, once in each mode. It closes when the test ends."""
    with ExitStack() as stack:
        yield lambda builder, **options: stack.enter_context(gx.Session(builder.load(), **mode | options))


@pytest.fixture(autouse=True)
def no_compiler_bugs():
    """The compiler logs its own bugs and falls back to NumPy, so a test would otherwise pass."""
    records = []
    handler, logger = logging.Handler(logging.ERROR), logging.getLogger("graphexec")
    handler.emit = records.append
    logger.addHandler(handler)
    yield records
    logger.removeHandler(handler)
    assert not records, "\n".join(map(handler.format, records))
