"""What a message may suggest, as values. `core/wording.py` turns them into text.

The same remedy reads differently in each front end. `Rerun("save")` is `--rerun save` in a shell,
`rerun=['save']` in Python, and an argument of the marker in a test.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar


@dataclass(frozen=True)
class Option:
    """One value to add to an option of the replay or fork that was tried."""

    value: str
    name: ClassVar[str]


class Allow(Option):
    """Let an effect happen again. The value is a kind of effect, or a glob on its target."""

    name = "allow"


class Rerun(Option):
    """Run the tool of this name, instead of serving it."""

    name = "rerun"


class Ignore(Option):
    """Leave the field at this path out of matching."""

    name = "ignore"


class Entry(Option):
    """Call this MODULE:FUNC, in place of a recorded command."""

    name = "entry"


class Tool(Option):
    """Treat this MODULE:FUNC as a tool when recording."""

    name = "tool"


@dataclass(frozen=True)
class Trust:
    """Execute a run that was recorded elsewhere."""


@dataclass(frozen=True)
class Given:
    """The options that a replay or fork was given, which a fork that it suggests needs too."""

    rerun: Sequence[str] = ()
    allow: Sequence[str] = ()
    ignore: Sequence[str] = ()
    entry: str | None = None
    trust: bool = False

    def remedies(self) -> list[Option | Trust]:
        found: list[Option | Trust] = [
            *map(Rerun, self.rerun),
            *map(Allow, self.allow),
            *map(Ignore, self.ignore),
        ]
        if self.entry:
            found.append(Entry(self.entry))
        if self.trust:
            found.append(Trust())
        return found


@dataclass(frozen=True)
class ForkAt:
    """Fork a run at a step. `Plan.fork_at` makes one with the options that were given."""

    run_id: str
    step: int
    given: Given = field(default_factory=Given)
    # More of the command line, such as ("--max-cost", "AMOUNT").
    flags: Sequence[str] = ()


@dataclass(frozen=True)
class Command:
    """Any other command, as the words that follow `agentdb`. They are not quoted."""

    words: Sequence[str]


Remedy = Option | Trust | ForkAt | Command
