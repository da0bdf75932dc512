"""An agent loop: parallel tools, a fallback, a budget and streamed tokens. Compare agent_asyncio.py."""

import asyncio

from agent_services import call_tool, model_tokens, tool_calls

import graphexec as gx


@gx.op
async def think(history):
    tokens = []
    async for token in model_tokens(history):
        await gx.emit(token)
        tokens.append(token)
    return "".join(tokens)


use = gx.op(call_tool, retries=1, timeout=0.3, concurrency=4)
wanted = gx.op(tool_calls)


def use_or_excuse(call):
    return gx.catch(use, lambda error, call: call + " is unavailable", call)


def turn(history):
    history += gx.map(use_or_excuse, wanted(history[-1]))
    history += [think(history)]
    return history


@gx.function
def agent(question, budget=3):
    history = [question, think([question])]
    return gx.while_loop(lambda history: wanted(history[-1]), turn, history, max_iterations=budget)[-1]


async def main():
    async with agent.stream("What should I pack for Oslo?") as run:
        async for event in run:
            if event.kind == "emit":
                print(event.value, end="", flush=True)
    print("Answer:", run.result)


if __name__ == "__main__":
    asyncio.run(main())
