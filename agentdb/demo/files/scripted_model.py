"""Not a language model: a few rules that answer in OpenAI's chat format, inside this process."""

import json
import math
from typing import Any

import httpx2


def ask_for(name: str, **args: Any) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(args)}
    call = {"id": f"call_{name}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def decide(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """The next move, given what the tools have returned so far."""
    known: dict[str, Any] = {}
    for message in messages:
        if message["role"] == "tool" and isinstance(result := json.loads(message["content"]), dict):
            known |= result
    done = sum(message["role"] == "tool" for message in messages)
    if done == 0:
        return ask_for("book_room", room="Room 4")
    if done == 1:
        return ask_for("count_guests")
    if not isinstance(guests := known.get("guests"), int):
        return {"role": "assistant", "content": "I could not tell how many guests are coming."}
    if done == 2:
        return ask_for("order_pizza", count=math.ceil(guests / 3))
    pizzas = "1 pizza" if known.get("ordered") == 1 else f"{known.get('ordered', 'no')} pizzas"
    return {"role": "assistant", "content": f"Room booked, and {pizzas} for {guests} guests."}


def respond(request: httpx2.Request) -> httpx2.Response:
    body = json.loads(request.content)
    message = decide(body["messages"])
    finish = "tool_calls" if "tool_calls" in message else "stop"
    # Four characters make a token, roughly.
    usage = {
        "prompt_tokens": len(request.content) // 4,
        "completion_tokens": len(json.dumps(message)) // 4,
    }
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return httpx2.Response(200, json={"model": body["model"], "choices": [choice], "usage": usage})


transport = httpx2.MockTransport(respond)
