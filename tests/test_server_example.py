"""examples/server.py, behind uvicorn on uvloop."""

import asyncio
import runpy
import socket
from collections import Counter
from pathlib import Path

import httpx
import pytest
import uvicorn
import uvloop

EXAMPLES = Path(__file__).parent.parent / "examples"
MODEL = (EXAMPLES / "fraud_model" / "saved_model.pbtxt").read_text()


def publish(folder, version, text):
    (folder / str(version)).mkdir()
    (folder / str(version) / "saved_model.pbtxt").write_text(text)


async def swap_under_load(client, folder):
    seen, finished = Counter(), asyncio.Event()

    async def risk():
        response = await client.post("/score", json=[0, 1, 0])
        return round(response.raise_for_status().json()["risk"], 2)

    async def keep_asking():
        while not finished.is_set():
            seen[await risk()] += 1

    async with asyncio.TaskGroup() as callers:
        for _ in range(8):
            callers.create_task(keep_asking())
        assert await risk() == 0.82
        publish(folder, 2, MODEL.replace("1.5", "-1.5"))
        assert (await client.post("/reload")).status_code == 200
        assert await risk() == 0.18
        publish(folder, 3, MODEL[:500])
        assert (await client.post("/reload")).status_code == 503
        assert (await client.post("/score", json=[1, 2])).status_code == 400
        assert await risk() == 0.18
        finished.set()
    assert set(seen) == {0.82, 0.18}


@pytest.mark.slow
def test_a_model_is_swapped_under_load_and_no_request_is_dropped(tmp_path):
    publish(tmp_path, 1, MODEL)
    app = runpy.run_path(str(EXAMPLES / "server.py"))["make_app"](tmp_path)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))

    async def main():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            serving = asyncio.create_task(server.serve([listener.dup()]))
            try:
                async with httpx.AsyncClient(base_url=address, timeout=60, trust_env=False) as client:
                    await swap_under_load(client, tmp_path)
            finally:
                server.should_exit = True
                await serving

    uvloop.run(main())
