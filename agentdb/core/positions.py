"""The grammar of a POSITION, which is a point in a run as users write it.

    7               just before step 7
    checked         the first time that the run passed the checkpoint `checked`
    checked#2       the second time
    agent.py:42#3   the third time that the run came to that line

Every command, the debugger and the editor read a position here, so that it means the same in each.
Finding it in a run is left to them.
"""

import re
from collections.abc import Container
from typing import Final, NamedTuple

from agentdb.core.errors import BadInput

FORMS: Final = (
    "A position is a step number, a checkpoint's label, or FILE:LINE with an optional #HIT."
)


class Place(NamedTuple):
    file: str
    line: int


class Counted(NamedTuple):
    """A position that is not a step: a label or FILE:LINE, and which time the run came there."""

    name: str
    hit: int

    def __str__(self) -> str:
        return f"{self.name}#{self.hit}"


def step_number(text: str) -> int | None:
    """Return the step that the text names, or None if it is no number that SQLite could hold."""
    return int(text) if re.fullmatch(r"-?\d{1,18}", text, re.ASCII) else None


def place_in(text: str) -> Place | None:
    """Return the parts of FILE:LINE, or None for any other text."""
    found = re.fullmatch(r"(.+):(\d{1,9})", text, re.ASCII)
    return Place(found[1], int(found[2])) if found else None


def counted(text: str, labels: Container[str | None] = ()) -> Counted:
    """Split off the #HIT, which is 1 if it is left out.

    A label may itself end in `#2`. If the whole text is among the run's `labels`, it means that.
    """
    found = re.fullmatch(r"(.+)#(\d{1,18})", text, re.ASCII)
    if found is None or text in labels:
        return Counted(text, 1)
    if int(found[2]) == 0:
        raise BadInput(f"{text}: hits count from 1.")
    return Counted(found[1], int(found[2]))
