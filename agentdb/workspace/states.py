"""What a path held at one moment, and a change from one such state to another.

A path that holds nothing has the state None. Only this module spells the stored keys of the events
`file.found` and `file.changed`.
"""

from dataclasses import dataclass, field
from typing import Any, Final, Self

from agentdb.core.events import FILE_CHANGED, FILE_FOUND, Event, digest
from agentdb.core.text import storable
from agentdb.store.recording import Recording

FILE: Final = "file"
LINK: Final = "link"
FOLDER: Final = "folder"
PIPE: Final = "pipe"
UNWATCHED: Final = "unwatched"  # a folder with too many entries to tell what changed in it


@dataclass(frozen=True, slots=True)
class State:
    """Two states are equal if a program could tell them apart only by their times."""

    kind: str
    mode: int = 0
    size: int = 0
    # Of a file's bytes, or `stamp_of` it if it was not read. For a link, where it leads.
    identity: str = ""
    mtime_ns: int = field(default=0, compare=False)

    @property
    def is_stamped(self) -> bool:
        """Whether it is a file that was not read."""
        return self.identity == stamp_of(self.size, self.mtime_ns)

    def to_json(self) -> list[Any]:
        return [self.kind, self.mode, self.size, self.identity, self.mtime_ns]

    @classmethod
    def from_json(cls, stored: list[Any] | None) -> Self | None:
        if stored is None:
            return None
        kind, mode, size, identity, mtime_ns = stored
        return cls(str(kind), int(mode), int(size), str(identity), int(mtime_ns))


def stamp_of(size: int, mtime_ns: int) -> str:
    """Stands in for the digest of a file that is too large to read."""
    return digest(f"{size} bytes at {mtime_ns}")


def is_file(state: State | None) -> bool:
    return state is not None and state.kind == FILE


def is_folder(state: State | None) -> bool:
    return state is not None and state.kind == FOLDER


@dataclass(slots=True)
class Change:
    path: str
    before: State | None
    after: State | None
    # The step whose work it was, or None for the program's own code outside any step.
    inside: int | None = None
    # That step, or else the latest one that had started.
    step: int = 0
    # Whether the new bytes are the old ones and some more.
    grew: bool = False
    # Whether the program made it through a file that it had opened only to append.
    appended: bool = False
    inherited: bool = False
    seq: int = 0

    @property
    def word(self) -> str:
        if self.before is None:
            return "created"
        return "removed" if self.after is None else "changed"

    def to_event(self, at: float, nth: int) -> Event:
        event = _naming(Event(FILE_CHANGED, at, self.step, self.inside, self.word), self.path)
        event.inherited, event.number = int(self.inherited), nth
        for key, state in (("from", self.before), ("to", self.after)):
            if state is not None:
                event.data[key] = state.to_json()
        for key, flag in (("grew", self.grew), ("appended", self.appended)):
            if flag:
                event.data[key] = True
        return event

    @classmethod
    def from_event(cls, event: Event) -> Self:
        data = event.data
        return cls(
            _name_in(event),
            State.from_json(data.get("from")),
            State.from_json(data.get("to")),
            event.parent_step,
            event.step or 0,
            "grew" in data,
            "appended" in data,
            bool(event.inherited),
            event.seq,
        )


@dataclass(slots=True)
class Found:
    """What a path held when the run came to it.

    It is stored before the program writes there, in case the run is killed before the change is.
    A fork stores one, marked `inherited`, for each path that it put back as its parent found it.
    """

    path: str
    state: State | None
    inside: int | None = None
    appended: bool = False
    inherited: bool = False
    seq: int = 0

    def to_event(self) -> Event:
        event = _naming(Event(FILE_FOUND, parent_step=self.inside), self.path)
        event.inherited = int(self.inherited)
        if self.state is not None:
            event.data["from"] = self.state.to_json()
        if self.appended:
            event.data["appended"] = True
        return event

    @classmethod
    def from_event(cls, event: Event) -> Self:
        state, appended = State.from_json(event.data.get("from")), "appended" in event.data
        name, inherited = _name_in(event), bool(event.inherited)
        return cls(name, state, event.parent_step, appended, inherited, event.seq)


def changes_of(recording: Recording) -> list[Change]:
    """In order, with their paths as they are stored: relative, if they are in the project."""
    return [Change.from_event(event) for event in recording.events(FILE_CHANGED)]


def _naming(event: Event, path: str) -> Event:
    event.name = storable(path)
    if event.name != path:  # it is not UTF-8, which only JSON can spell
        event.data["path"] = path
    return event


def _name_in(event: Event) -> str:
    return str(event.data.get("path", event.name))
