"""A run's messages as a diff holds them, in far less memory than their events take."""

import json
from dataclasses import dataclass
from typing import Any

from agentdb.core.events import MESSAGE, Event
from agentdb.core.messages import Message
from agentdb.store.recording import Recording


@dataclass(slots=True)
class Said:
    """As much of a message event as a diff needs."""

    number: int
    after: int
    role: str | None
    value: str | None
    content: str | None
    extra: str | None
    quoted: bool

    def holding(self, content: Any) -> Message:
        extra = json.loads(self.extra) if self.extra else {}
        return {"role": self.role, "content": content, **extra}


def length_of(request: Event) -> int:
    return sum(length for _, length in request.data.get("context", []))


class Chains:
    def __init__(self, recording: Recording) -> None:
        self._store = recording.store
        self.messages: dict[int, Said] = {}
        same = dict[Any, Any]().setdefault  # one copy of each text
        for event in self._store.each_event(recording.run_id, MESSAGE):
            number = event.number or 0
            self.messages[number] = Said(
                number,
                event.data.get("after", 0),
                same(event.name, event.name),
                same(event.value, event.value),
                same(event.content, event.content),
                event.data.get("extra"),
                "quoted" in event.data,
            )

    def read(self, said: Said) -> Message:
        data = {"quoted": 1} if said.quoted else {}
        event = Event(MESSAGE, value=said.value, content=said.content, data=data)
        return said.holding(self._store.value(event))

    def new_in(self, request: Event, earlier: Event | None) -> list[tuple[int, Said]]:
        """The messages written since an `earlier` request, with their places."""
        before = earlier.data.get("context", []) if earlier else []
        known = max((last for last, _ in before), default=0)
        found, end = [], length_of(request)
        for number, length in reversed(request.data.get("context", [])):
            for index in range(end - 1, end - 1 - length, -1):
                if number <= known:
                    break
                found.append((index, said := self.messages[number]))
                number = said.after
            end -= length
        return found[::-1]
