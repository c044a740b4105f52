"""An agent on bare httpx2, which starts far sooner than one on an SDK."""

import json
import os
import sys

import httpx2
from shop import SYSTEM, TOOLS

SPECS = [{"type": "function", "function": {"name": name}} for name in TOOLS]


def ask(messages):
    request = {"model": "gpt-4o-mini", "messages": messages, "tools": SPECS}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    response = httpx2.post(url, json=request, verify=False, timeout=60)
    return response.raise_for_status().json()["choices"][0]["message"]


def main(city):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": city}]
    paid = 0
    while True:
        reply = ask(messages)
        messages.append(reply)
        if not reply.get("tool_calls"):
            print(reply["content"])
            return 1 if paid > 1000 else 0
        for call in reply["tool_calls"]:
            function = call["function"]
            result = TOOLS[function["name"]](**json.loads(function["arguments"]))
            paid += result.get("paid", 0)
            content = json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
