"""A run's side of the workspace: where hooks say what the program is about to do with files.

The boundary *settles* at every step's start and end, which records what has changed by then. That
work is in `file_changes.py`, which is not even loaded until the program first writes, starts a
process, or loads compiled code that might write by itself.
"""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import get_ident
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet

from agentdb.core.errors import AgentdbError
from agentdb.core.events import Event
from agentdb.protocol.address import sockets_path
from agentdb.protocol.plan import Stop, Stopped
from agentdb.runtime.scope.scopes import Scope
from agentdb.store.store import Store
from agentdb.system.files import beside
from agentdb.system.user_folders import cache_folder, state_folder
from agentdb.workspace.places import Exclusions, stored_name
from agentdb.workspace.reads import MOST_READS, reads_event, stamp_now

if TYPE_CHECKING:
    from agentdb.runtime.files.changes import FileChanges
    from agentdb.runtime.files.private import PrivateFiles
    from agentdb.runtime.run.recorder import Recorder
    from agentdb.workspace.handles import Use
    from agentdb.workspace.tracker import How


class Transaction(Protocol):
    """A connection to a database, and the steps that have written there and not yet committed."""

    writers: set[int | None]

    @property
    def name(self) -> str: ...


class Files:
    def __init__(self, recorder: "Recorder", store: Store | None) -> None:
        self._recorder = recorder
        self.root = str(recorder.project.root)
        self._is_on = store is not None
        own = [cache_folder(), state_folder()]
        own += [os.path.realpath(store.path), str(beside(store.path, ""))] if store else []
        own += map(os.path.realpath, filter(None, (sys.pycache_prefix, sockets_path())))
        self.exclusions = Exclusions(self.root, own)
        self._changes: FileChanges | None = None
        self.private: PrivateFiles | None = None  # for a replay or a fork
        self.transactions: WeakSet[Transaction] = WeakSet()
        # The steps that cannot be served, each with what it left in a file that is still open.
        self._entangled: dict[int, str] = {}
        self._working: int | None = None  # the thread whose own use of files is not the program's
        self._opened: set[str] = set()  # for reading, under the names that the program used
        self._read: set[str] = set()
        self._unwritten_reads: dict[str, str] = {}

    @property
    def changes(self) -> "FileChanges":
        if self._changes is None:
            from agentdb.runtime.files.changes import FileChanges

            self._changes = FileChanges(self._recorder)
        return self._changes

    @property
    def _hears(self) -> bool:
        return self._is_on and self._working != get_ident()

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        """A recording goes on whatever fails here. A replay might write for real, so it stops."""
        with self._recorder.lock:
            outer, self._working = self._working, get_ident()
            try:
                yield
            except Exception as error:
                if self.private is None:
                    self._recorder.journal.fault(error)
                elif isinstance(error, AgentdbError):
                    self._recorder.stop(Stop("files", error.message, error.hint))
                else:
                    self._recorder.stop(Stop("files", f"Cannot keep the files private: {error}"))
            finally:
                self._working = outer

    def name_of(self, path: str) -> str:
        """As it is stored."""
        redacted = self._recorder.redactor.text
        return stored_name(redacted(path), redacted(self.root))

    def is_source(self, path: str) -> bool:
        """Whether the program has loaded that file as code of its own."""
        return self._recorder.has_source(stored_name(path, self.root))

    # What the program is about to do

    def will_write(self, scope: Scope, path: str, how: "How") -> None:
        """`path` is absolute, with no link among its folders."""
        if not self._hears:
            return
        if self._changes and self._changes.tracker.is_announced(path, how, scope.step):
            return
        if self.exclusions.is_ignored(path) or self.exclusions.is_an_output_stream(path):
            return
        recorder = self._recorder
        if recorder.tape and not recorder.in_prefix and recorder.journal.store:
            recorder.keep_fork()  # it is about to act
        with self._at_work():
            self.changes.will_write(path, how, scope.step)

    def already_open(self, but: Iterable[str]) -> "dict[str, Use]":
        """The files that the program has open for writing before the run has begun."""
        from agentdb.workspace.handles import open_for_writing

        spared, exclusions = set(map(os.path.realpath, but)), self.exclusions

        def is_programs(path: str) -> bool:
            is_ours = exclusions.is_ignored(path) or exclusions.is_an_output_stream(path)
            return not is_ours and path not in spared

        return open_for_writing(is_programs)

    def follow(self, already_open: "dict[str, Use]") -> None:
        """Treat each of them as about to be written."""
        with self._at_work():
            for path, use in already_open.items():
                self.changes.follow_open_file(path, use)

    def will_read(self, path: str) -> None:
        if not self._hears:
            return
        if self.private and self.private.lost:
            self.private.check_needed(os.path.realpath(path))
        if path in self._opened or len(self._read) >= MOST_READS:
            return
        if len(self._opened) < 10 * MOST_READS:
            self._opened.add(path)
        real = os.path.realpath(path)
        if real in self._read or self._recorder.journal.store is None:
            return
        if not (self.exclusions.is_ignored(real) or self.exclusions.is_unversioned(real)):
            self._read.add(real)  # first, as taking the stamp reads it again
            self.note_read(real, stamp_now(real))

    def note_read(self, path: str, stamp: str) -> None:
        with self._recorder.lock:
            self._read.add(path)
            self._unwritten_reads[path] = stamp

    def was_read(self, path: str) -> bool:
        return path in self._read

    def follows(self, descriptor: int) -> bool:
        """Whether it is of a file that the run has opened, which in a replay is a private one."""
        return self._changes is not None and self._changes.tracker.handles.holds(descriptor)

    def will_start_process(self, scope: Scope, folder: str, command: str) -> None:
        if self._hears:
            with self._at_work():
                self.changes.will_start_process(scope.step, folder, command)

    def will_command(self, scope: Scope, command: str) -> None:
        """A process that is already running, such as a shell, is about to be given this."""
        if self._changes and self._hears:
            with self._at_work():
                self._changes.will_command(scope.step, command)

    def expect_compiled_code(self) -> None:
        if self._hears and not (self._changes and self._changes.writers.has_compiled_code):
            with self._at_work():
                self.changes.expect_compiled_code()

    # At the boundary

    def settle(self, body: int | None, ending: int | None = None, *, last: bool = False) -> None:
        """Record what has changed. `body` is the step whose code ran last; `ending` ends now."""
        if self._changes and not self._changes.tracker.is_idle and self._hears:
            with self._at_work():
                self._changes.settle(body, ending, last=last)

    def settle_finished_writes(self) -> None:
        """A journal asks for this often. What then changes such a file is somebody's edit."""
        if self._changes and not self._changes.tracker.is_idle:
            with suppress(Stopped), self._at_work():
                if self._is_on:
                    self._changes.settle_finished_writes()

    def entangle(self, step: int, what: str) -> None:
        if step in self._recorder.open_steps:
            self._entangled[step] = what

    def entanglement_of(self, step: int) -> str | None:
        """What a step that is ending has changed, and its recorded changes would not restore."""
        if self._changes is None:
            return None
        for transaction in list(self.transactions):
            if step in transaction.writers:
                self.entangle(step, f"an open transaction of {transaction.name}")
        return self._entangled.pop(step, None)

    def repeat(self, body: int | None, steps: Iterable[int], before: float = math.inf) -> None:
        """Make the changes of a step that is served and those inside it, up to an event's `seq`."""
        private, tape = self.private, self._recorder.tape
        if not (private and tape and self._hears):
            return
        if changes := private.playback.take_changes(steps, tape.is_served, before):
            self.settle(body)
            with self._at_work():
                self.changes.repeat(changes, body)

    def flush(self) -> list[Event]:
        """The event for the files read since the last step. Call with the recorder's lock."""
        if not self._unwritten_reads:
            return []
        reads, self._unwritten_reads = self._unwritten_reads, {}
        named = {self.name_of(p): stamp for p, stamp in reads.items() if not self.is_source(p)}
        return [reads_event(named)] if named else []

    # The beginning and the end

    def begin(self, private: "PrivateFiles") -> None:
        self.private = private
        with self._at_work():
            private.rewind()

    def leave_prefix(self) -> None:
        """A fork is about to go live."""
        if self.private:
            with self._at_work():
                for path in self.private.leave_prefix():
                    self.changes.tracker.forget(path)

    def close(self) -> None:
        with self._recorder.lock:
            self._is_on = False
            if self.private and self.private.owns_process:
                self.private.close()
            if self._changes:
                self._changes.tracker.close()
