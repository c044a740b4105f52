"""A run's messages as a diff holds them, in far less memory than their events take."""

import json
from dataclasses import dataclass
from typing import Any

from agentdb.core.events import MESSAGE, Event
from agentdb.core.messages import Message
from agentdb.core.records.steps import StepInput, StoredMessage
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


def length_of(request: StepInput) -> int:
    return sum(length for _, length in request.context)


class Chains:
    def __init__(self, recording: Recording) -> None:
        self._store = recording.store
        self.messages: dict[int, Said] = {}
        same = dict[Any, Any]().setdefault  # one copy of each text
        for event in self._store.each_event(recording.run_id, MESSAGE):
            message = StoredMessage.from_event(event)
            self.messages[message.number] = Said(
                message.number,
                message.after or 0,
                same(message.role, message.role),
                same(message.value, message.value),
                same(message.content, message.content),
                message.extra,
                message.is_quoted,
            )

    def read(self, said: Said) -> Message:
        # The event that the store needs to find the value. A diff builds one for every message.
        event = Event(MESSAGE, value=said.value, content=said.content)
        if said.quoted:
            StoredMessage.from_event(event).is_quoted = True
        return said.holding(self._store.value(event))

    def new_in(self, request: StepInput, earlier: StepInput | None) -> list[tuple[int, Said]]:
        """The messages written since an `earlier` request, with their places."""
        before = earlier.context if earlier else ()
        known = max((last for last, _ in before), default=0)
        found, end = [], length_of(request)
        for number, length in reversed(request.context):
            for index in range(end - 1, end - 1 - length, -1):
                if number <= known:
                    break
                found.append((index, said := self.messages[number]))
                number = said.after
            end -= length
        return found[::-1]
