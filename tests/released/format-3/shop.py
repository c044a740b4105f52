"""Refunds the order that is named. Order 5's currency is misspelt, so too much is paid."""

import asyncio
import json
import os
import sys
import time

import httpx2

import agentdb

ORDERS = {2: {"amount": 5000, "cur": "JPY"}, 5: {"amount": 5000, "cur": "jpy"}}


async def get_order(order_id):
    return ORDERS[order_id]


async def get_rate(cur):
    await asyncio.sleep(0 if cur == "USD" else 0.05)  # so the second call ends first
    return {"rate": {"JPY": 0.007}.get(cur, 1.0)}


async def refund(usd):
    with open("refunds.log", "a") as log:
        print(usd, file=log)
    return {"usd": usd}


TOOLS = {tool.__name__: tool for tool in (get_order, get_rate, refund)}


@agentdb.tool
def receipt(usd):
    return ("receipt", {usd}, b"\xff")


async def ask_model(client, messages, stream):
    tools = [{"type": "function", "function": {"name": name}} for name in TOOLS]
    body = {"model": "gpt-4o-mini", "messages": messages, "tools": tools}
    if not stream:
        return (await client.post("/chat/completions", json=body)).json()["choices"][0]["message"]
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    text = ""
    async with client.stream("POST", "/chat/completions", json=body) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                for choice in json.loads(line[6:])["choices"]:
                    text += choice["delta"].get("content") or ""
    return {"role": "assistant", "content": text}


async def use(call):
    function = call["function"]
    return await TOOLS[function["name"]](**json.loads(function["arguments"]))


async def main(order):
    deadline = time.monotonic() + 600
    client = httpx2.AsyncClient(base_url=os.environ["OPENAI_BASE_URL"], verify=False)
    messages = [{"role": "user", "content": f"Refund order {order}"}]
    paid = 0
    while time.monotonic() < deadline:
        reply = await ask_model(client, messages, stream=paid > 0)
        messages.append(reply)
        if not (calls := reply.get("tool_calls")):
            break
        for call, result in zip(calls, await asyncio.gather(*map(use, calls)), strict=True):
            paid += result.get("usd", 0)
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
            )
    print(reply["content"])
    agentdb.checkpoint("paid")
    try:
        with agentdb.span("paperwork"), agentdb.guard("receipts", steps=1, cost=0.5):
            while True:
                print(receipt(paid))
    except agentdb.GuardTripped as trip:
        agentdb.note(f"{trip.guard} tripped")
    agentdb.tag(passed=paid < 100)
    return int(paid >= 100)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])))
