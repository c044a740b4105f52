"""Rewinding a view to the files that a run found, and repeating a served step's changes."""

import errno
import os
import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Final

from agentdb.core.errors import Refused
from agentdb.workspace import databases, descriptors, disk
from agentdb.workspace.history import History
from agentdb.workspace.places import is_environment, is_under
from agentdb.workspace.states import UNWATCHED, Change, State, is_file, is_folder
from agentdb.workspace.tracker import order_of
from agentdb.workspace.trees import entries_under
from agentdb.workspace.versions import Content, Versions
from agentdb.workspace.view import View

_NOT_STORED: Final = (
    "that version is not stored and today's file is not it. It was too large, or hid a secret, "
    "or was left out of an export"
)
_seq = attrgetter("seq")


class Playback:
    def __init__(self, history: History, versions: Versions, view: View) -> None:
        self.history = history
        self._versions = versions
        self._view = view
        self._of_step: dict[int | None, list[Change]] = defaultdict(list)
        self._waiting: dict[str, deque[Change]] = defaultdict(deque)  # by path
        for change in history.changes:
            self._of_step[change.inside].append(change)
            self._waiting[change.path].append(change)
        # The paths that are not as they should be, and why.
        self.lost: dict[str, str] = {}
        # Those in which a placeholder stands for a secret.
        self.lacking_secrets: set[str] = set()

    def rewind(
        self, skip: Callable[[str], bool], *, whole_folders: bool
    ) -> dict[str, State | None]:
        """Returns the paths that now hold what the run found there.

        With `whole_folders`, a folder that the run made in the project goes with all that it holds
        today. Otherwise it stays unless it is empty.
        """
        found = {path: state for path, state in self.history.found.items() if not skip(path)}
        extra: dict[str, State | None] = {}
        for path, state in found.items():
            if state and state.kind == UNWATCHED:
                self.lost[path] = "it has too many entries for its changes to have been recorded"
            elif whole_folders and not is_folder(state) and is_under(path, self.history.root):
                inside = () if os.path.islink(path) else entries_under(path, is_environment)
                extra |= {inner: None for inner, _ in inside}
        changes = [
            Change(path, disk.snapshot(path, read=False).state, state)
            for path, state in (extra | found).items()
            if path not in self.lost and databases.owner_of(path) == path
        ]
        for change in sorted(changes, key=order_of):
            if not disk.holds(change.path, change.after):
                self._guarded(change.path, self._rewind_one, change.after)
        self._view.journal.note_what_is_left()
        return found

    def _rewind_one(self, path: str, state: State | None) -> None:
        if state and state.is_stamped and self._still_goes_on_as_it_did(path):
            os.truncate(path, state.size)
        else:
            self._put(path, state)

    def _still_goes_on_as_it_did(self, path: str) -> bool:
        """Whether the run only added to a file that it did not read, and today's has that there."""
        changes = [change for change in self.history.changes if change.path == path]
        if not (changes and all(change.grew for change in changes) and os.path.isfile(path)):
            return False
        before, after = changes[0].before, changes[0].after
        tail = before and after and self._versions.tail(path, before, after)
        return bool(
            before and tail and descriptors.read(path, before.size, len(tail.data)) == tail.data
        )

    def take_changes(
        self, steps: Iterable[int], is_served: Callable[[int], bool], before: float
    ) -> list[Change]:
        """Those of these steps that were recorded `before` an event, to be made now, in order.

        Steps that ran at once may end in another order than they wrote in. So a change brings with
        it the earlier ones to its path by any step that is yet to be served.
        """
        own = [each for step in steps for each in self._of_step.get(step, ()) if each.seq < before]
        due = []
        for path, latest in {change.path: change.seq for change in sorted(own, key=_seq)}.items():
            waiting = self._waiting[path]
            while waiting and waiting[0].seq <= latest:
                change = waiting.popleft()
                if change.inside is not None and is_served(change.inside):
                    due.append(change)
        return sorted(due, key=_seq)

    def repeat(self, change: Change) -> bytes | None:
        """Returns the bytes that it appended, if that is what it did.

        Raises `databases.Busy` if the program is using a database that is to be replaced.
        """
        return self._guarded(change.path, self._repeat, change)

    def _repeat(self, path: str, change: Change) -> bytes | None:
        before, after = change.before, change.after
        # Appending leaves the lines that other threads, or today's code, have added.
        if after and change.appended and not os.path.lexists(path):
            if not (before or self._versions.content(path, after)):
                self._put(path, after)
                return None
            disk.make_empty(path)  # if there was a beginning, it is lost
        if after and (change.grew or change.appended) and os.path.isfile(path):
            tail = self._versions.tail(path, before, after) if before else None
            if tail := tail or (None if before else self._versions.content(path, after)):
                disk.append(path, added := self._taken(path, tail))
                disk.put(path, after)
                if not before and os.path.getsize(path) == after.size:
                    os.utime(path, ns=(after.mtime_ns, after.mtime_ns))
                return added
        is_only_mode = before and after and before.identity == after.identity
        if is_only_mode and is_file(after) and os.path.isfile(path):
            disk.put(path, after)
        else:
            self._put(path, after)
        return None

    def _guarded(self, path: str, change: Callable[..., bytes | None], to: object) -> bytes | None:
        view = self._view
        if view.is_journaled(path):
            if databases.is_open_elsewhere(path):
                raise Refused(
                    f"Another program has the database {path} open, and here a replay or fork "
                    "has to change the real file for a while.",
                    "End that program, and try again.",
                )
            missing = os.path.dirname(path)
            while not os.path.lexists(missing):  # these come with the path
                view.journal.writing(missing)
                missing = os.path.dirname(missing)
            view.journal.writing(path)
        try:
            return change(path, to)
        except databases.Busy:
            raise
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EBUSY):  # then the folder just stays
                self.lost[path] = f"it cannot be written ({error.strerror})"
            return None

    def _put(self, path: str, state: State | None) -> None:
        self.lost.pop(path, None)
        if state is None or not is_file(state):
            disk.put(path, state)
        elif state.is_stamped:
            self._put_from_today(path, state)
        elif content := self._versions.content(path, state):
            disk.put(path, state, self._taken(path, content))
        else:
            self.lost[path] = _NOT_STORED

    def _put_from_today(self, path: str, state: State) -> None:
        """A file too large to store may still be there as the run left it."""
        if disk.holds(path, state):
            return
        source = self._view.path_to_real(path)
        real = disk.snapshot(source, read=False).state if source else None
        if self._view.journal.has_saved(path):
            real = self._view.journal.saved_state(path)
        if source and real and replace(real, mode=state.mode) == state:
            disk.put(path, state, b"")
            shutil.copyfile(source, path)
            os.utime(path, ns=(state.mtime_ns, state.mtime_ns))
        else:
            self.lost[path] = _NOT_STORED

    def _taken(self, path: str, content: Content) -> bytes:
        if content.lacks_secrets:
            self.lacking_secrets.add(path)
        return content.data
