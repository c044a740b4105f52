"""What every part of this package knows of a run's files: their names, and which were read."""

from agentdb.core.events import Event
from agentdb.runtime.journal.journal import Journal
from agentdb.workspace.places import Exclusions, stored_name
from agentdb.workspace.reads import reads_event


class Known:
    def __init__(self, journal: Journal, exclusions: Exclusions) -> None:
        self._journal = journal
        self.root = str(journal.run.project.root)
        self.exclusions = exclusions
        self.read: set[str] = set()
        self._unwritten_reads: dict[str, str] = {}
        # The steps that cannot be served, each with what it left in a file that is still open.
        self.entangled: dict[int, str] = {}

    def name_of(self, path: str) -> str:
        """As it is stored."""
        redacted = self._journal.redactor.text
        return stored_name(redacted(path), redacted(self.root))

    def is_source(self, path: str) -> bool:
        """Whether the program has loaded that file as code of its own."""
        return self._journal.has_source(stored_name(path, self.root))

    def note_read(self, path: str, stamp: str) -> None:
        with self._journal.lock:
            self.read.add(path)
            self._unwritten_reads[path] = stamp

    def was_read(self, path: str) -> bool:
        return path in self.read

    def entangle(self, step: int, what: str) -> None:
        if step in self._journal.open_steps:
            self.entangled[step] = what

    def flush(self) -> list[Event]:
        """The event for the files read since the last step. Call with the journal's lock."""
        if not self._unwritten_reads:
            return []
        reads, self._unwritten_reads = self._unwritten_reads, {}
        named = {self.name_of(p): stamp for p, stamp in reads.items() if not self.is_source(p)}
        return [reads_event(named)] if named else []
