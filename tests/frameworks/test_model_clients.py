"""litellm and ollama, which need no adapter: sync and async, whole and streamed, in one run."""

import json
from importlib.util import find_spec

import pytest

from support.model_server import call
from support.ollama_server import OllamaServer

LOOP = """
import asyncio, json

def book(city):
    with open("effects.txt", "a") as file:
        print(city, file=file)
    return f"Booked {city}"

TOOLS = [{"type": "function", "function": {"name": "book", "parameters": {"type": "object"}}}]

async def main():
    for asynchronous in (False, True):
        for stream in (False, True):
            messages = [{"role": "user", "content": f"city{asynchronous:d}{stream:d}"}]
            while (said := await ask(messages, asynchronous, stream)).tool_calls:
                messages += [said, *map(answer, said.tool_calls)]
            print(said.content)
"""
OLLAMA = """
import ollama

async def ask(messages, asynchronous, stream):
    options = dict(model="llama3.2", messages=messages, tools=TOOLS, stream=stream)
    if asynchronous:
        reply = await ollama.AsyncClient().chat(**options)
        chunks = [chunk async for chunk in reply] if stream else [reply]
    else:
        chunks = list(ollama.chat(**options)) if stream else [ollama.chat(**options)]
    text = "".join(chunk.message.content for chunk in chunks)
    calls = [asked for chunk in chunks for asked in chunk.message.tool_calls or []]
    return ollama.Message(role="assistant", content=text, tool_calls=calls)

def answer(asked):
    return {"role": "tool", "tool_name": "book", "content": book(**asked.function.arguments)}

asyncio.run(main())
"""
LITELLM = """
import litellm

async def ask(messages, asynchronous, stream):
    options = dict(model="openai/gpt-4", messages=messages, tools=TOOLS)
    if stream:
        options.update(stream=True, stream_options={"include_usage": True})
    if asynchronous:
        reply = await litellm.acompletion(**options)
        chunks = [chunk async for chunk in reply] if stream else None
    else:
        reply = litellm.completion(**options)
        chunks = list(reply) if stream else None
    return (litellm.stream_chunk_builder(chunks) if stream else reply).choices[0].message

def answer(asked):
    result = book(**json.loads(asked.function.arguments))
    return {"role": "tool", "tool_call_id": asked.id, "content": result}

asyncio.run(main())
"""
CITIES = ["city00", "city01", "city10", "city11"]


def script(seen):
    if seen.results:
        return f"{seen.system}{seen.results[0][1]}"
    return [call("book", city=seen.user[0])]


@pytest.fixture
def server(project):
    with OllamaServer(script) as server:
        local = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS")
        project.env |= server.env | {f"LITELLM_LOCAL_{name}": "True" for name in local}
        yield server


def record_and_replay(project, server, source, provider):
    project.write("agent.py", LOOP + source)
    recorded = project.agentdb("run", "--name", "first", "agent.py")
    assert recorded.stdout.splitlines() == [f"Booked {city}" for city in CITIES]
    assert project.rows(
        "SELECT provider, input_tokens, output_tokens, finish_reason, ttft_ms IS NOT NULL "
        "FROM model_calls"
    ) == [
        (provider, 1000, 100, reason, streamed)
        for streamed in (0, 1, 0, 1)
        for reason in ("tool_calls", "stop")
    ]
    assert project.rows("SELECT name, observed FROM tool_calls") == [("book", 0)] * 4
    assert project.rows("SELECT DISTINCT file FROM steps") == [("agent.py",)]
    assert project.agentdb("replay").stdout == recorded.stdout
    assert (len(server.requests), project.lines("effects.txt")) == (8, CITIES)


@pytest.mark.skipif(not find_spec("litellm"), reason="needs the frameworks extra")
@pytest.mark.slow
def test_litellm(project, server):
    record_and_replay(project, server, LITELLM, "openai")


@pytest.mark.skipif(not find_spec("ollama"), reason="needs the frameworks extra")
def test_ollama(project, server):
    record_and_replay(project, server, OLLAMA, "ollama")
    assert project.rows("SELECT count(*) FROM messages") == [(16,)]
    reply = json.dumps({"tool_calls": [{"name": "book", "args": {"city": "Rome"}}]})
    forked = project.agentdb("fork", "first", "--at", 10, "--result", reply, "--system", "Now: ")
    assert forked.stdout.splitlines()[-1] == "Now: Booked Rome"
    assert project.lines("effects.txt") == [*CITIES, "Rome"]
