"""What one run did to its files, as its events tell it."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from agentdb.core import events as kinds
from agentdb.store.recording import Recording
from agentdb.workspace.reads import has_changed, reads_in
from agentdb.workspace.states import Change, Found, State, changes_of


class History:
    """Its paths are absolute, for the project being at `root`."""

    def __init__(
        self, recording: Recording, root: str, restore: Callable[[str], str] = lambda name: name
    ) -> None:
        """`restore` fills in the placeholders of a stored path."""
        self.recording = recording
        self.root = root
        self._restore = restore
        self.changes = changes_of(recording)
        for change in self.changes:
            change.path = self._absolute(change.path)
            change.before, change.after = self._led(change.before), self._led(change.after)

    def _absolute(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.root, self._restore(name)))

    def _led(self, state: State | None) -> State | None:
        """Where a link leads may hold a placeholder too."""
        return state and replace(state, identity=self._restore(state.identity))

    @cached_property
    def _announced(self) -> list[Found]:
        found = [Found.from_event(event) for event in self.recording.events(kinds.FILE_FOUND)]
        for each in found:
            each.path, each.state = self._absolute(each.path), self._led(each.state)
        return found

    @cached_property
    def _cut_off(self) -> list[Found]:
        """The writes that were announced, and that the run did not live to see the end of."""
        if self.recording.run.status in ("ok", "error"):
            return []
        steps = self.recording.steps
        last = max((step.end or step.start).seq for step in steps.values()) if steps else 0
        unfinished = {number for number, step in steps.items() if step.end is None}
        return [each for each in self._announced if each.seq > last or each.inside in unfinished]

    @cached_property
    def found(self) -> dict[str, State | None]:
        """Each path that is to be put back for the run to begin again, and what it held."""
        firsts = [(each.seq, each.path, each.state) for each in self._announced if each.inherited]
        firsts += [(each.seq, each.path, each.state) for each in self._cut_off]
        firsts += [(change.seq, change.path, change.before) for change in self.changes]
        found: dict[str, State | None] = {}
        for _, path, state in sorted(firsts, key=lambda first: first[0]):
            found.setdefault(path, state)
        return found

    def before_step(self, number: int | None) -> list[Change]:
        """The changes that were made by then, or all of them."""
        return [change for change in self.changes if number is None or change.step < number]

    def states_at(self, number: int | None) -> dict[str, State | None]:
        """What each path of `found` held just before a step, or at the end."""
        return self.found | {change.path: change.after for change in self.before_step(number)}

    @cached_property
    def reads(self) -> dict[str, str]:
        """The files that the program read, each with its stamp at the time."""
        events = self.recording.events(kinds.FILES_READ)
        return {self._absolute(name): stamp for name, stamp in reads_in(events).items()}

    @cached_property
    def used_otherwise(self) -> set[str]:
        """The paths to which the run did anything but append."""
        writes: list[Change | Found] = [*self.changes, *self._announced]
        return {write.path for write in writes if not write.appended}.union(self.reads)

    @cached_property
    def logs(self) -> set[str]:
        """The files that the run only ever opened for appending."""
        writes: list[Change | Found] = [*self.changes, *self._announced]
        appended = {write.path for write in writes if write.appended}
        return appended.intersection(self.found) - self.used_otherwise

    def read_and_since_changed(self) -> list[str]:
        """Those that the run changed itself are put back, so they do not count."""
        reads = ((path, stamp) for path, stamp in self.reads.items() if path not in self.found)
        return [path for path, stamp in reads if stamp and has_changed(path, stamp)]
