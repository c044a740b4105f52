"""Gets a meetup ready: books the room, counts the guests and orders pizza. It has a bug.

Run it as `python agent.py april.csv`. Nothing here knows about agentdb.
"""

import csv
import json
import sys
import urllib.request
from collections.abc import Callable
from typing import Any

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


def ask_model(request: dict[str, Any]) -> Any:
    opener = urllib.request.build_opener(scripted_model.Handler)
    with opener.open("http://localhost/v1/chat/completions", json.dumps(request).encode()) as reply:
        return json.load(reply)["choices"][0]["message"]


def main() -> None:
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
        reply = ask_model({"model": "scripted", "messages": messages, "tools": tools})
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
