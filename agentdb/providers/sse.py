"""Server-sent events whose data is JSON."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from agentdb.providers.loose import as_text, parse_object

Event = dict[str, Any]
_BOM = b"\xef\xbb\xbf"


def read_events(stream: bytes) -> Iterator[tuple[Event, int]]:
    """Each event that holds a JSON object, with the offset at which it ends.

    A last event that lacks its blank line counts if its JSON is whole.
    """
    for data, end in _payloads(stream):
        if (event := parse_object(data.decode(errors="replace"))) is not None:
            yield event, end


def _payloads(stream: bytes) -> Iterator[tuple[bytes, int]]:
    data: list[bytes] = []
    end = len(_BOM) if stream.startswith(_BOM) else 0
    for raw in stream[end:].splitlines(keepends=True):
        end += len(raw)
        if raw.startswith(b"data:"):
            data.append(raw[5:])
        elif data and raw[0] in b"\r\n":
            yield b"".join(data), end
            data = []
    if data:
        yield b"".join(data), end


def end_of_first(stream: bytes, wanted: Callable[[Event], bool]) -> int | None:
    return next((end for event, end in read_events(stream) if wanted(event)), None)


def write_event(event: Event, *, named: bool = False) -> bytes:
    name = f"event: {as_text(event['type'])}\n" if named else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()
