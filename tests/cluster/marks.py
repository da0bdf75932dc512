"""Files through which a test and a replica tell each other how far they are."""

import asyncio

import pytest

ON_RAY = [
    pytest.mark.slow,
    pytest.mark.usefixtures("cluster"),
    # Ray leaves files and processes to the garbage collector, and warns of its own plans.
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:::ray"),
]


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)
