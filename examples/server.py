"""A model server that batches its callers, and swaps its model under load without dropping a request.

pip install starlette uvicorn
python examples/server.py
curl localhost:8000/score -d '[2500, 1, 0]'
curl localhost:8000/reload -X POST
"""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import graphexec as gx


class Model:
    """The model in a folder, as it was at the last reload. A folder of numbered versions gives its newest."""

    def __init__(self, folder):
        self.folder, self.session, self.score = folder, None, None
        self.reloading = asyncio.Lock()

    async def reload(self):
        """If the new model cannot load or answer, this raises, and the old one serves on."""
        async with self.reloading:
            session = await gx.Session.open(self.folder)
            try:
                score = session.signatures["serving_default"].batched()
                await score.warm(features=[[0, 0, 0]])
                self.score = score.with_options(timeout=5)
                self.session, session = session, self.session
            finally:
                if session is not None:  # The old one, or the new one if it failed.
                    await session.aclose(grace=5)


def make_app(folder):
    model = Model(folder)

    async def score(request):
        try:
            row = await request.json()
        except ValueError:
            return JSONResponse({"error": "the body must be a JSON list of three numbers"}, 400)
        answer = await model.score(features=[row])
        return JSONResponse({"risk": answer["risk"].item()})

    async def reload(request):
        await model.reload()
        return JSONResponse({"reloaded": True})

    async def refuse(request, error):
        is_callers_fault = request.url.path == "/score" and isinstance(error, gx.errors.InvalidArgumentError)
        return JSONResponse({"error": str(error)}, 400 if is_callers_fault else 503)

    @asynccontextmanager
    async def lifespan(app):
        await model.reload()
        yield
        await model.session.aclose(grace=5)

    routes = [Route("/score", score, methods=["POST"]), Route("/reload", reload, methods=["POST"])]
    return Starlette(routes=routes, exception_handlers={gx.errors.OpError: refuse}, lifespan=lifespan)


if __name__ == "__main__":
    uvicorn.run(make_app(Path(__file__).with_name("fraud_model")), host="127.0.0.1", loop="uvloop")
