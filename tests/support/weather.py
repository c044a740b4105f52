"""A hand-written agent loop, and a model that asks it for the weather once."""

import pytest

from support.model_server import ModelServer, call

LOOP = """
import asyncio, inspect, json, os, httpx2

def effect(what):
    with open("effects.txt", "a") as file:
        file.write(what + "\\n")

def ask(messages):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = {"model": "gpt-4o-mini", "messages": messages}
    return httpx2.post(url, json=request, verify=False).json()["choices"][0]["message"]

def converse(perform):
    messages = [{"role": "user", "content": "Weather?"}]
    while (reply := ask(messages)).get("tool_calls"):
        messages.append(reply)
        for each in reply["tool_calls"]:
            result = perform(each["function"]["name"], json.loads(each["function"]["arguments"]))
            if inspect.iscoroutine(result):
                result = asyncio.run(result)
            messages.append({"role": "tool", "tool_call_id": each["id"], "content": str(result)})
    print(reply["content"])
"""


@pytest.fixture
def weather(project):
    def script(seen):
        return (
            f"It is {seen.results[0][1]}."
            if seen.results
            else [call("weather", city="Oslo", days=2)]
        )

    with ModelServer(script) as server:
        project.env.update(server.env)
        project.write("loop.py", LOOP)
        yield server


def write_agent(project, source):
    file = project.write("agent.py", source)
    file.write_text("from loop import *\n" + file.read_text())
