"""Reading a journal's notes, and putting the real files back as they say.

Nothing of a person's is overwritten. A path that holds something other than what the view left
there keeps it, and the version that was saved is set aside. The notes are removed last, so a kill
in the middle only means doing it again.
"""

import json
import mmap
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Final, Self

from agentdb.core.events import digest
from agentdb.system.user_folders import cache_folder, state_folder
from agentdb.workspace import databases, descriptors, disk
from agentdb.workspace.disk import Snapshot
from agentdb.workspace.journal_folders import NOTES, Say
from agentdb.workspace.places import Exclusions, is_under
from agentdb.workspace.states import Change, State, is_file, is_folder
from agentdb.workspace.tracker import order_of

HEARTBEAT: Final = "heartbeat"
_LAST_WRITES_NS: Final = 150_000_000  # after the last heartbeat, within which they have landed


@dataclass(slots=True)
class Saved:
    state: State | None
    copy: str | None = None  # the name of the file that has its bytes
    owner: list[int] | None = None
    twin: str | None = None  # the name of a hard link to it, if it had others
    content: bytes | None = None  # its bytes, if no file has them
    has_grown: bool = False


@dataclass
class Notes:
    folder: str
    pid: int | None = None
    root: str = ""
    saved: dict[str, Saved] = field(default_factory=dict)
    left: dict[str, State | None] = field(default_factory=dict)
    # The paths that the program may have written since `left`, and whether a subprocess may have.
    in_doubt: set[str] = field(default_factory=set)
    has_child: bool = False
    trees: list[dict[str, Any]] = field(default_factory=list)
    ended_ns: int = 0

    @classmethod
    def read(cls, folder: str) -> Self:
        notes = cls(folder)
        with suppress(FileNotFoundError), open(os.path.join(folder, NOTES), "rb") as file:
            notes.ended_ns = os.fstat(file.fileno()).st_mtime_ns
            for line in file:
                with suppress(ValueError):  # cut short, and so never acted on
                    notes.take(json.loads(line))
            beat_ns = os.stat(os.path.join(folder, HEARTBEAT)).st_mtime_ns
            notes.ended_ns = max(notes.ended_ns, beat_ns)
        return notes

    def move_to(self, root: str) -> None:
        """The project has been renamed since."""

        def moved(path: str) -> str:
            return root + path.removeprefix(self.root) if is_under(path, self.root) else path

        self.saved = {moved(path): saved for path, saved in self.saved.items()}
        self.left = {moved(path): state for path, state in self.left.items()}
        self.in_doubt = set(map(moved, self.in_doubt))
        self.root, self.trees = root, []

    def fits_the_folder(self) -> bool:
        """Whether anything is as the view left it. A new folder may get a removed one's inode."""
        sure = {path: state for path, state in self.left.items() if is_under(path, self.root)}
        return any(is_file(state) and disk.holds(path, state) for path, state in sure.items())

    def abandon(self, say: Say) -> None:
        """Put nothing back, and keep the copies."""
        for path in self.saved:
            if (original := self.original(path)).content is not None:
                say(f"A replay that was cut short had saved {_set_aside(path, original)}")
        put_back(Notes(self.folder), say)

    def take(self, note: dict[str, Any]) -> None:
        path = note.get("path", "")
        match note["what"]:
            case "process":
                self.pid, self.root = note["pid"], note["root"]
            case "saved":
                state = self.left[path] = State.from_json(note["state"])
                self.saved[path] = Saved(state, note["copy"], note["owner"], note["twin"])
            case "created":
                self.saved[path] = Saved(State.from_json(note["state"]), note["copy"])
            case "appended":
                saved = self.saved[path]
                saved.has_grown = True
                saved.state = saved.state and replace(saved.state, mtime_ns=note["at"])
            case "writing":
                self.in_doubt.add(path)
            case "left":
                self.left[path] = State.from_json(note["state"])
            case "rest":
                self.in_doubt.difference_update(note["done"])
                self.has_child = note["has_child"]
            case "tree":
                self.trees.append(note)

    def original(self, path: str) -> Snapshot:
        saved = self.saved[path]
        if saved.copy is None:
            return Snapshot(saved.state, saved.content)
        with open(os.path.join(self.folder, saved.copy), "rb") as file:
            if os.fstat(file.fileno()).st_size > disk.MOST_OF_A_DATABASE:
                mapped: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                return Snapshot(saved.state, mapped)
            content = file.read()
        state = saved.state
        if state and saved.has_grown:
            state = replace(state, size=len(content), identity=disk.identity_of(content))
        return Snapshot(state, content)

    def added_to(self, path: str, now: bytes | None) -> bytes | None:
        """If someone has only appended to what the view left, what they added."""
        left = self.left[path]
        if now is None or left is None or not is_file(left) or len(now) <= left.size:
            return None
        is_whole = self.saved[path].state is None or self.saved[path].copy
        return now[left.size :] if is_whole and digest(now[: left.size]) == left.identity else None

    def set_original_aside(self, path: str, say: Say) -> None:
        original = self.original(path)
        if original.content is not None and original.state != self.left[path]:
            aside = _set_aside(path, original)
            say(
                f"{path} was edited while a replay or fork had an earlier version there. "
                f"The edit is kept. What the file held before is in {aside}"
            )


def _set_aside(path: str, version: Snapshot) -> str:
    moment = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    os.makedirs(folder := os.path.join(state_folder(), "kept", moment), 0o700)
    aside = os.path.join(folder, os.path.basename(path))
    disk.put(aside, version.state, version.content)
    return aside


def put_back(notes: Notes, say: Say) -> None:
    """Call with the journal's folder locked. If a path cannot be put back, the notes stay."""
    if notes.has_child:
        _add_what_a_child_changed(notes)
    changes = [
        Change(path, disk.snapshot(path, read=False).state, saved.state)
        for path, saved in notes.saved.items()
    ]
    is_done = True
    for change in sorted(changes, key=order_of):
        try:
            _put_one_back(notes, change.path, say)
        except OSError as error:
            is_done = False
            say(f"Cannot put {change.path} back: {error}. Its copy stays in {notes.folder}")
    if is_done:
        names = os.listdir(notes.folder)
        for name in sorted(names, key=lambda name: name != NOTES):
            os.unlink(os.path.join(notes.folder, name))


def _put_one_back(notes: Notes, path: str, say: Say) -> None:
    original, now = notes.original(path), _snapshot(path)
    twin = notes.saved[path].twin
    if twin and now.state in (original.state, notes.left[path]):
        _link_again(os.path.join(notes.folder, twin), path)
        notes.left[path] = (now := _snapshot(path)).state
    if now.state == original.state and not databases.has_log(path):
        if now.state and original.state and now.state.mtime_ns != original.state.mtime_ns:
            os.utime(path, ns=(original.state.mtime_ns,) * 2)
        is_open = descriptors.descriptors_of(path) or databases.is_open_elsewhere(path)
        if databases.is_database(path) and not is_open:
            databases.remove_sidecars(path)
        return
    tail = None
    if now.state != notes.left[path] and not _was_written_by_the_program(notes, path):
        tail = notes.added_to(path, now.content)
        if tail is None or not is_file(original.state):
            notes.set_original_aside(path, say)
            return
    elif now.state != notes.left[path] and now.content and _changed_ns(path) > notes.ended_ns:
        say(f"{path} is put back. What it held last is in {_set_aside(path, now)}")
    if is_file(original.state) and original.content is None:
        say(f"{path} was changed by a subprocess, and was too large to be copied first.")
        return
    if is_folder(now.state) and not is_folder(original.state) and _holds_more(path):
        return  # someone has put a file of their own there
    disk.put(path, original.state, original.content)
    if tail:
        disk.append(path, tail)
    if (owner := notes.saved[path].owner) and original.state:
        with suppress(OSError):
            os.lchown(path, *owner)


def _snapshot(path: str) -> Snapshot:
    try:
        return disk.snapshot(path)
    except databases.Busy:
        return disk.snapshot(path, read=False)


def _holds_more(folder: str) -> bool:
    return bool(set(os.listdir(folder)) - {"__pycache__"})


def _was_written_by_the_program(notes: Notes, path: str) -> bool:
    if path not in notes.in_doubt and not notes.has_child:
        return False
    return _changed_ns(path) <= notes.ended_ns + _LAST_WRITES_NS


def _changed_ns(path: str) -> int:
    while not os.path.lexists(path):  # a removal changes the folder that it was in
        path = os.path.dirname(path)
    return max([os.lstat(path).st_ctime_ns, *disk.signature_of(path)[8:9]])


def _link_again(twin: str, path: str) -> None:
    if not (os.path.lexists(path) and os.path.samestat(os.lstat(path), os.lstat(twin))):
        disk.put(path, None)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.link(twin, path)


def _add_what_a_child_changed(notes: Notes) -> None:
    """The kill came while a subprocess ran, so its changes are in no note."""
    from agentdb.workspace.baseline import Baseline
    from agentdb.workspace.trees import Tree

    for tree in notes.trees:
        with open(os.path.join(notes.folder, tree["listing"]), "rb") as file:
            first = {path: tuple(signature) for path, signature in json.load(file).items()}
        baseline = Baseline(tree["name"])
        exclusions = Exclusions(tree["root"], [state_folder(), cache_folder(), *tree["own"]])
        today = Tree(tree["root"], exclusions, with_environments=tree["with_environments"])
        today.close()
        changed = {path for path, _ in first.items() ^ today.first.items()}
        for path in map(databases.owner_of, changed):
            is_new = path not in notes.saved and _changed_ns(path) >= tree["since_ns"]
            if is_new and _was_written_by_the_program(notes, path):
                earlier = baseline.snapshot(path, first[path]) if path in first else Snapshot(None)
                notes.saved[path] = Saved(earlier.state, content=earlier.content)
                notes.left[path] = earlier.state
        baseline.close()
