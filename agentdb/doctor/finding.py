"""One line of the doctor's report."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from agentdb.core.errors import AgentdbError


@dataclass(frozen=True)
class Finding:
    name: str
    # A note is no fault: something that is absent, turned off or was not checked.
    status: Literal["ok", "note", "problem"]
    text: str
    advice: str | None = None
    # What the text says, for scripts.
    facts: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_error(cls, name: str, error: AgentdbError) -> Self:
        return cls(name, "problem", error.message, error.hint or "Correct it, and check again.")
