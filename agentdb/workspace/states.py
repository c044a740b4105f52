"""What a path held at one moment, and a change from one such state to another.

A path that holds nothing has the state None.
"""

from dataclasses import dataclass, field
from typing import Any, Final, Self

from agentdb.core.events import FILE_CHANGED, Event, digest
from agentdb.core.records.files import FileChanged, FileFound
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
        changed = FileChanged(
            at=at,
            step=self.step,
            inside=self.inside,
            number=nth,
            word=self.word,
            path=self.path,
            before=self.before.to_json() if self.before else None,
            after=self.after.to_json() if self.after else None,
            grew=self.grew,
            appended=self.appended,
            inherited=self.inherited,
        )
        return changed.to_event()

    @classmethod
    def from_event(cls, event: Event) -> Self:
        changed = FileChanged.from_event(event)
        return cls(
            changed.path,
            State.from_json(changed.before),
            State.from_json(changed.after),
            changed.inside,
            changed.step,
            changed.grew,
            changed.appended,
            changed.inherited,
            changed.seq,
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
        found = FileFound(
            path=self.path,
            inside=self.inside,
            before=self.state.to_json() if self.state else None,
            appended=self.appended,
            inherited=self.inherited,
        )
        return found.to_event()

    @classmethod
    def from_event(cls, event: Event) -> Self:
        found = FileFound.from_event(event)
        state = State.from_json(found.before)
        return cls(found.path, state, found.inside, found.appended, found.inherited, found.seq)


def changes_of(recording: Recording) -> list[Change]:
    """In order, with their paths as they are stored: relative, if they are in the project."""
    return [Change.from_event(event) for event in recording.events(FILE_CHANGED)]
