"""How the life of a process is stored, and read back.

A process has one step, or one for each *exchange* if the program writes to it over time. What it
does while none of its steps is open is kept in `process.went_on` events. Each step or event is a
*part*. A part's value holds the text, and its `happened` says in what order things came:

    ["stdout", 12]               the process gave this many bytes; likewise "stderr"
    ["end", ["stdout"], 0]       it closed these streams, and exited with this code unless null
    ["write", 4]                 the program wrote to it, from inside step 4 (or null)
    ["close", 4]                 the program closed its input
    ["signal", 4]                the program sent it a signal
    ["timeout", 4]               the program's wait for it ran out

The last four are *prompts*. A served process goes past one only when the program has done it again.
"""

import shlex
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final

from agentdb.core.events import Event
from agentdb.core.records.repeating import ProcessWentOn
from agentdb.core.records.steps import StepEnded
from agentdb.store.recording import Recording, Step

Happening = list[Any]

OUTPUTS: Final = ("stdout", "stderr")
PROMPTS: Final = ("write", "close", "signal", "timeout")


def readable(data: bytes) -> str | bytes:
    """Return text where the bytes are UTF-8, since that is what a person will want to see."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def as_bytes(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    return b"" if value is None else str(value).encode(errors="surrogateescape")


class Transcript:
    """A part that is being recorded."""

    def __init__(self, streams: list[str]) -> None:
        self.happened: list[Happening] = []
        self.writes: list[bytes] = []
        self._output: dict[str, list[bytes]] = {stream: [] for stream in streams}
        self._returncode: int | None = None

    def add(self, happening: Happening, data: bytes = b"") -> None:
        self.happened.append(happening)
        if happening[0] in OUTPUTS:
            self._output[happening[0]].append(data)
        elif happening[0] == "write":
            self.writes.append(data)
        elif happening[0] == "end" and happening[2] is not None:
            self._returncode = happening[2]

    def value(self) -> dict[str, Any]:
        """Return it in the shape of `subprocess.run`'s result. A running process has no code."""
        value: dict[str, Any] = {"returncode": self._returncode, "stdout": None, "stderr": None}
        for stream, chunks in self._output.items():
            value[stream] = readable(b"".join(chunks))
        if self.writes:
            value["input"] = [readable(data) for data in self.writes]
        return value


def happenings_of(result: dict[str, Any]) -> list[Happening]:
    """Return the plainest order for a result that has none, such as one that an edit gave."""
    sizes = {stream: len(as_bytes(result.get(stream))) for stream in OUTPUTS}
    happened: list[Happening] = [[stream, size] for stream, size in sizes.items() if size]
    if result.get("returncode") is not None:
        happened.append(["end", list(OUTPUTS), result["returncode"]])
    return happened


def is_exit(happening: Happening) -> bool:
    return happening[0] == "end" and happening[2] is not None


@dataclass(eq=False)
class Part:
    event: Event | None  # a step's end, or a `process.went_on`
    step: Step | None = None

    @property
    def happened(self) -> list[Happening]:
        if self.event is None:
            return []
        record = StepEnded if self.step else ProcessWentOn
        return record.from_event(self.event).happened or []


@dataclass
class History:
    """The parts of one process, in order."""

    recording: Recording
    first: Step
    parts: list[Part] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        return [part.step for part in self.parts if part.step]

    @cached_property
    def command(self) -> str:
        command = self.recording.input(self.first.start)["args"]["command"]
        return shlex.join(map(str, command)) if isinstance(command, list) else str(command)

    def exit(self) -> Part | None:
        """Return the part in which it exited. None if it was still running when the run ended."""
        if self.first.error:  # it failed to start
            return self.parts[0]
        for part in self.parts:
            if any(map(is_exit, part.happened)):
                return part
        return None


def histories(recording: Recording) -> dict[int, History]:
    """Return the history of each `Popen`, by the number of its first step."""
    later: dict[int, list[Event]] = {}
    for went_on in recording.records(ProcessWentOn):
        later.setdefault(went_on.after, []).append(went_on.to_event())

    found: dict[int, History] = {}
    for step in recording.steps.values():
        if step.kind != "process":
            continue
        if step.started.streams is not None:
            found[step.number] = History(recording, step)
        history = found.get(step.started.first_step or step.number)
        if history:
            history.parts.append(Part(step.end, step))
            history.parts += map(Part, later.get(step.number, ()))
    return found
