"""Where a driver's `continue` stops: the store's breakpoints, its own, and steps."""

from contextlib import suppress
from dataclasses import replace
from itertools import count

from agentdb.config import load_config
from agentdb.core.errors import BadInput, StoreError
from agentdb.core.positions import place_in
from agentdb.debug.matching import root_of
from agentdb.debug.placing import place_breakpoint
from agentdb.debug.session import Session
from agentdb.source.lines import split_lines
from agentdb.store.breakpoints import (
    Breakpoint,
    add_breakpoint,
    list_breakpoints,
    remove_breakpoints,
)
from agentdb.store.recording import Recording
from agentdb.store.sources import Sources


class Stops:
    """A breakpoint goes in the store, where the editor sees it, and failing that in memory."""

    def __init__(self, session: Session, *, is_temporary: bool) -> None:
        self._session, self._is_temporary = session, is_temporary
        self.steps: set[int] = set()
        self._own: list[Breakpoint] = []
        self._own_ids = count(-1, -1)
        self._hidden: set[int] = set()  # those that a read-only store would not give up

    def breakpoints(self) -> list[Breakpoint]:
        stored = list_breakpoints(self._session.store)
        return [each for each in stored if each.id not in self._hidden] + self._own

    def lines(self, file: str, source: str) -> dict[int, list[Breakpoint]]:
        """Those of a file, by their line in this version of it."""
        found: dict[int, list[Breakpoint]] = {}
        for each in self.breakpoints():
            if each.file == file and (line := each.line_in(source)):
                found.setdefault(line, []).append(each)
        return found

    def toggle_step(self, recording: Recording, step: int) -> bool:
        """Returns whether there is now a breakpoint there."""
        self.steps ^= {recording.step(step).number}
        return step in self.steps

    def toggle_line(self, recording: Recording, file: str, line: int) -> bool:
        """The line is of the source as it was recorded."""
        source = Sources(recording, root_of(recording)).recorded[file]
        there = self.lines(file, source).get(line)
        if there:
            self.remove(*there)
        else:
            self.add(recording, f"{file}:{line}")
        return not there

    def add(self, recording: Recording, where: str) -> Breakpoint:
        """At FILE:LINE of the recorded source, or at a function."""
        root = root_of(recording)
        sources = Sources(recording, root)
        place = place_in(where)
        if place is None:
            return self._keep(place_breakpoint(load_config(root), where, Breakpoint()))
        path, line = place
        files = (name for name in sources.recorded if f"/{name}".endswith(f"/{path}"))
        if (file := path if path in sources.recorded else next(files, None)) is None:
            known = ", ".join(list(sources.recorded)[:8]) or "none"
            raise BadInput(f"This run has no file {path}.", f"Its files: {known}.")
        lines = split_lines(sources.recorded[file])
        text = lines[line - 1].strip() if 1 <= line <= len(lines) else ""
        if not text or text.startswith("#"):
            raise BadInput(f"There is no statement at {file}:{line}.")
        wanted = Breakpoint(file, line, text=text)
        with suppress(BadInput):  # the file or the line may be gone by now
            today = f"{root / file}:{wanted.line_in(sources.today(file))}"
            placed = place_breakpoint(load_config(root), today, Breakpoint())
            if (placed.file, placed.text) == (file, text):
                return self._keep(placed)
        return self._keep_in_memory(wanted)

    def _keep(self, wanted: Breakpoint) -> Breakpoint:
        if not self._is_temporary:
            with suppress(StoreError):
                self._session.store.check_writable()
                return add_breakpoint(self._session.store, wanted)
        return self._keep_in_memory(wanted)

    def _keep_in_memory(self, wanted: Breakpoint) -> Breakpoint:
        self._own.append(added := replace(wanted, id=next(self._own_ids)))
        self._session.set_breakpoints(self._own)
        return added

    def remove(self, *unwanted: Breakpoint) -> None:
        if stored := [each for each in unwanted if each not in self._own]:
            try:
                self._session.store.check_writable()
                remove_breakpoints(self._session.store, *stored)
            except StoreError:
                self._hidden |= {each.id for each in stored}
        self._own = [each for each in self._own if each not in unwanted]
        self._session.set_breakpoints(self._own)
