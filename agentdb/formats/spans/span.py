"""A span, whichever way it was written down."""

import base64
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentdb.core.text import storable
from agentdb.formats.documents import decoded


class SpanEvent(NamedTuple):
    name: str
    attributes: dict[str, Any]


@dataclass(slots=True, eq=False)
class Span:
    trace_id: str
    id: str
    parent_id: str | None
    name: str
    start: float | None
    end: float | None
    # None unless it failed.
    error: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[SpanEvent] = field(default_factory=list)
    resource: dict[str, Any] = field(default_factory=dict)

    def get(self, *keys: str) -> Any:
        return pick(self.attributes, *keys)

    def text(self, *keys: str) -> str | None:
        return None if (value := self.get(*keys)) is None else str(value)

    def in_event(self, name: str, *keys: str) -> Any:
        found = (pick(event.attributes, *keys) for event in self.events if event.name == name)
        return next((value for value in found if value is not None), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "span_id": self.id,
            "parent_span_id": self.parent_id,
            "name": self.name,
            "start_time": self.start,
            "end_time": self.end,
            "error": self.error,
            "attributes": {key: decoded(value) for key, value in self.attributes.items()},
            "events": [event._asdict() for event in self.events],
        }


def pick(fields: dict[str, Any], *keys: str) -> Any:
    """The value of the first of the keys that has one."""
    for key in keys:
        if (value := fields.get(key)) is not None and value != "":
            return value
    return None


def hex_id(value: Any, size: int) -> str | None:
    """An id of `size` bytes in hex, from hex, 0x, base64 or an integer. Any other is unchanged."""
    text = str(value or "")
    if text.isascii() and text.isdigit() and (isinstance(value, int) or len(text) > 2 * size):
        number = int(text)
    elif re.fullmatch(r"(?:0x)?[0-9a-f]+", text, re.I):
        number = int(text, 16)
    elif isinstance(value, int):  # languages with no unsigned type write half of them negative
        number = value % 256**size
    elif re.fullmatch(rf"[\w+/-]{{{(size * 4 + 2) // 3}}}={{0,2}}", text, re.A):
        standard = text.replace("-", "+").replace("_", "/")  # either alphabet may be used
        number = int.from_bytes(base64.b64decode(standard + "=="))
    else:
        return None if text in ("", "None", "null") else storable(text)
    return f"{number:0{2 * size}x}" if number else None
