"""The agent of agent.py, in plain asyncio."""

import asyncio
import contextlib

from agent_services import call_tool, model_tokens, tool_calls

slots = asyncio.Semaphore(4)


async def think(history, emit):
    tokens = []
    async for token in model_tokens(history):
        await emit(token)
        tokens.append(token)
    return "".join(tokens)


async def use(call, retries=1):
    for attempt in range(retries):
        with contextlib.suppress(Exception):
            return await use(call, retries=0)
        await asyncio.sleep(0.1 * 2**attempt)
    async with slots, asyncio.timeout(0.3):
        return await call_tool(call)


async def use_or_excuse(call):
    try:
        return await use(call)
    except Exception:
        return call + " is unavailable"


async def agent(question, emit, budget=3):
    history = [question, await think([question], emit)]
    for _ in range(budget):
        if not (calls := tool_calls(history[-1])):
            break
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(use_or_excuse(call)) for call in calls]
        history += [task.result() for task in tasks]
        history.append(await think(history, emit))
    return history[-1]


async def main():
    tokens = asyncio.Queue(1)

    async def run():
        answer = await agent("What should I pack for Oslo?", tokens.put)
        await tokens.put(None)
        return answer

    async with asyncio.TaskGroup() as group:  # If either side fails or leaves, the other is cancelled.
        task = group.create_task(run())
        while (token := await tokens.get()) is not None:
            print(token, end="", flush=True)
    print("Answer:", task.result())


if __name__ == "__main__":
    asyncio.run(main())
