"""Run collatz.pbtxt: an async kernel fetches a number, and a While loop counts its Collatz steps."""

import asyncio
from pathlib import Path

import graphexec as gx

NUMBERS = {b"small": 6, b"famous": 27, b"large": 837_799}


class Connection(gx.Resource):
    """Stands for a client of a slow service. A step opens one when it first needs it."""

    async def get(self, key: bytes) -> int:
        await asyncio.sleep(0.1)
        return NUMBERS[key]

    async def close(self) -> None:
        print("closed a connection")


gx.register_op("LookUp", inputs=["key: string"], outputs=["number: int64"], stateful=True)


@gx.register_kernel("LookUp")
class LookUp(gx.AsyncOpKernel):
    async def compute_async(self, ctx: gx.OpKernelContext) -> None:
        connection = ctx.step_container.lookup_or_create(Connection, "service", Connection)
        ctx.set_output(0, await connection.get(ctx.input(0).item()))


async def main() -> None:
    async with await gx.Session.open(Path(__file__).with_name("collatz.pbtxt")) as session:
        count = session.bind(["start", "steps"], ["key"])
        for start, steps in await asyncio.gather(*map(count, NUMBERS)):  # The three waits overlap.
            print(f"{start} reaches 1 in {steps} steps")


if __name__ == "__main__":
    asyncio.run(main())
