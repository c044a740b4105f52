"""Gets a meetup ready: books the room, counts the guests and orders pizza. It has a bug.

Run it as `python agent.py april.csv`. Nothing here knows about agentdb.
"""

import csv
import json
import sys
from collections.abc import Callable
from typing import Any

import httpx2
import scripted_model  # type: ignore[import-not-found]


def send_mail(to: str, text: str) -> None:
    with open("outbox.txt", "a") as outbox:
        outbox.write(f"To {to}: {text}\n")


def book_room(room: str) -> dict[str, Any]:
    send_mail("the library", f"please book {room} for us")
    return {"booked": True}


def count_guests() -> dict[str, Any]:
    with open(sys.argv[1], newline="") as file:
        replies = list(csv.DictReader(file))
    return {"guests": sum(reply["coming"] == "yes" for reply in replies)}


def order_pizza(count: int) -> dict[str, Any]:
    send_mail("the pizzeria", f"please deliver {count}")
    return {"ordered": count}


TOOLS: dict[str, Callable[..., Any]] = {
    "book_room": book_room,
    "count_guests": count_guests,
    "order_pizza": order_pizza,
}


def describe(name: str, **types: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in types.items()}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def main() -> None:
    client = httpx2.Client(base_url="http://localhost/v1", transport=scripted_model.transport)
    tools = [
        describe("book_room", room="string"),
        describe("count_guests"),
        describe("order_pizza", count="integer"),
    ]
    messages = [
        {"role": "system", "content": "You organise a meetup. A pizza feeds three."},
        {"role": "user", "content": "Book Room 4, and order enough pizza for Thursday."},
    ]
    while True:
        request = {"model": "scripted", "messages": messages, "tools": tools}
        reply = client.post("/chat/completions", json=request).json()["choices"][0]["message"]
        messages.append(reply)
        if not reply.get("tool_calls"):
            print(reply["content"])
            return
        for call in reply["tool_calls"]:
            function = call["function"]
            result = TOOLS[function["name"]](**json.loads(function["arguments"]))
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
            )


if __name__ == "__main__":
    main()
