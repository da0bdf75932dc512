"""Stand-ins for a language model and its tools, for agent.py and agent_asyncio.py."""

import asyncio
import re

FACTS = {"weather": "it is -3 degrees", "events": "there is a ski race"}


async def model_tokens(history):
    if len(history) == 1:
        reply = "Let me look: [weather] [events] [flights]\n"
    else:
        reply = f"Pack warm clothes: {', '.join(history[2:])}.\n"
    for token in re.findall(r"\S+\s", reply):
        await asyncio.sleep(0.01)
        yield token


def tool_calls(reply):
    return re.findall(r"\[(\w+)\]", reply)


async def call_tool(name):
    await asyncio.sleep(0.05)
    if name not in FACTS:
        raise ConnectionError(f"{name} is down")
    return FACTS[name]
