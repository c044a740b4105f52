"""What came of one thing that was said, or of a chat's start."""

from dataclasses import dataclass, field
from typing import Any

from agentdb.debug.chat.transcript import Item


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

    def _own(self, type: str) -> list[str]:
        own = (item for item in self.events if self.text is None or not item.earlier)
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
