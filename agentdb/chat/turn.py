"""What came of one thing that was said, or of a chat's start."""

from dataclasses import dataclass, field
from typing import Any

from agentdb.chat.transcript import Item


@dataclass
class Turn:
    text: str | None  # None for the start
    # None if the text was not sent.
    step: int | None = None
    events: list[Item] = field(default_factory=list)
    duration_ms: int = 0
    # Why waiting for it was given up.
    timed_out: str | None = None
    # What the program now asks with, if it is waiting, and whether it has just changed.
    prompt: str = ""
    prompt_is_new: bool = False
    ended: bool = False

    def take(self, items: list[Item]) -> None:
        """Keep what is to be reported, and mark what was over before the turn began."""
        said = next((i for i in items if i.role == "user" and i.fields["step"] == self.step), None)
        for item in items:
            if said is not None:
                item.earlier = item.seq < said.seq if item.seq else item.at < said.at
            else:  # a program that died before it could take the turn has still failed it
                item.earlier = not (self.step and self.ended and item.type == "error")
            if item is not said and item.type != "state":
                self.events.append(item)

    def _own(self, type: str) -> list[str]:
        # A greeting is `earlier` too. The turns that a fork inherits are no part of its start.
        is_greeting = self.text is None and all(item.role != "user" for item in self.events)
        own = (item for item in self.events if is_greeting or not item.earlier)
        return [item.fields["text"] for item in own if item.type == type]

    @property
    def reply(self) -> str:
        return "\n".join(self._own("message"))

    @property
    def error(self) -> str | None:
        return self.timed_out or next(iter(self._own("error")), None)

    @property
    def silent(self) -> bool:
        return not self.error and all(i.earlier or i.type == "log" for i in self.events)

    def to_json(self) -> dict[str, Any]:
        optional = {
            "silent": self.silent,
            "error": self.error,
            "prompt": self.prompt,
            "ended": self.ended,
        }
        return {
            "text": self.text,
            "events": [item.to_json() for item in self.events],
            "reply": self.reply,
            "duration_ms": self.duration_ms,
            "step": self.step,
            **{key: value for key, value in optional.items() if value},
        }
