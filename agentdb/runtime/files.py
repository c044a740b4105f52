"""A run's side of the workspace: whose work each change of a file is, and its events.

Hooks say what is about to be written, and the boundary settles at every step's start and end.
Nothing of the tracker is loaded until the program first writes, starts a process or loads compiled
code that might write by itself.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import get_ident
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet

from agentdb.core.errors import AgentdbError
from agentdb.core.events import Event
from agentdb.runtime.plan import Stop
from agentdb.runtime.scope import Scope
from agentdb.store.store import Store
from agentdb.workspace.places import Exclusions, cache_folder, is_under, state_folder, stored_name
from agentdb.workspace.reads import MOST_READS, reads_event, stamp_now

if TYPE_CHECKING:
    from agentdb.runtime.private import PrivateFiles
    from agentdb.runtime.recorder import Recorder
    from agentdb.workspace.disk import Snapshot
    from agentdb.workspace.keeping import Keeper
    from agentdb.workspace.states import Change, State
    from agentdb.workspace.tracker import Blame, Difference, How, Tracker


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
        own = [os.path.realpath(store.path), cache_folder(), state_folder()] if store else []
        self.exclusions = Exclusions(self.root, own)
        self._tracker: Tracker | None = None
        self._keeper: Keeper | None = None
        # For a replay or a fork.
        self.private: PrivateFiles | None = None
        # The steps that cannot be served, each with what it left in a file that is still open.
        self._entangled: dict[int, str] = {}
        self.transactions: WeakSet[Transaction] = WeakSet()
        self._unwatched: set[str] = set()
        self._working: int | None = None  # the thread whose own use of files is not the program's
        self._opened: set[str] = set()
        self._reads: dict[str, str] = {}
        self._unwritten_reads: dict[str, str] = {}
        self._first_states: dict[str, State | None] = {}
        self._named: set[str] = set()  # the last parts of the paths that commands have held
        self._has_compiled_code = False
        self._has_child = False
        self._child_is_a_step = False
        self._last_ended: dict[int | None, int] = {}  # for each body, its latest step to end
        self._ending: int | None = None

    # What the program is about to do

    def will_write(self, scope: Scope, path: str, how: "How") -> None:
        """`path` is absolute, with no link among its folders."""
        if not self._is_on or self._working == get_ident():
            return
        if self._tracker and self._tracker.is_announced(path, how, scope.step):
            return
        if self.exclusions.is_ignored(path) or _is_an_output_stream(path):
            return
        recorder, private = self._recorder, self.private
        if recorder.tape and not recorder.in_prefix and recorder.journal.store:
            recorder.keep_fork()  # it is about to act
        with self._at_work():
            if private:
                private.guard(path, how)
            # A replay keeps no versions, but must flush an open file when the recording did.
            is_flushed = private and how in ("write", "append") and private.was_changed(path)
            if is_flushed or self._is_tracked(path):
                self._tracked().notice(path, how, scope.step)

    def will_read(self, path: str) -> None:
        if path in self._opened or not self._is_on or self._working == get_ident():
            return
        real = os.path.realpath(path)
        if self.private:
            self.private.check_needed(real)
        if len(self._opened) < 10 * MOST_READS and not (self.private and self.private.lost):
            self._opened.add(path)
        if real in self._reads or len(self._reads) >= MOST_READS or not self._keeps_versions:
            return
        self._reads[real] = ""
        if not (self.exclusions.is_ignored(real) or self.exclusions.is_unversioned(real)):
            self._reads[real] = self._unwritten_reads[real] = stamp_now(real)

    def will_start_process(self, scope: Scope, folder: str, command: str) -> None:
        if not self._is_on or self._working == get_ident():
            return
        from agentdb.workspace.commands import folders_entered

        with self._at_work():
            if self.private:
                self.private.check_needed()
            made = [path for path, was in self._first_states.items() if was is None]
            for each in (self.root, folder, *folders_entered(command, folder), *made):
                self._watch(each)
            self._expect(scope, folder, command)
            self._has_child, self._child_is_a_step = True, scope.step is not None
            if self.private:
                known = list(self._tracked().known)
                self.private.will_start_process(folder, command, known)

    def will_command(self, scope: Scope, command: str) -> None:
        """A process that is already running, such as a shell, is about to be given this."""
        if self._has_child:
            with self._at_work():
                self._expect(scope, os.getcwd(), command)

    def expect_compiled_code(self) -> None:
        if self._is_on and not self._has_compiled_code and self._working != get_ident():
            with self._at_work():
                self._watch(self.root)
                self._has_compiled_code = True

    def _expect(self, scope: Scope, folder: str, command: str) -> None:
        from agentdb.workspace.commands import paths_named, words_of

        if len(self._named) < 100_000:
            self._named.update(map(os.path.basename, words_of(command)))
        named = paths_named(command, folder)
        paths = [path for path in named if self._is_tracked(path) and not self._is_ours(path)]
        if self._tracker or paths:
            tracker = self._tracked()
            for path in filter(tracker.is_being_appended_to, paths):
                self._reads[path] = self._unwritten_reads[path] = ""  # so it is no mere log
            outside = (path for path in tracker.known if not is_under(path, self.root))
            tracker.expect([*paths, *outside], scope.step)

    def _watch(self, folder: str) -> None:
        trees = self._tracker.trees if self._tracker else ()
        if any(tree.root == folder or tree.has_listed(folder) for tree in trees):
            return
        if not (os.path.isdir(folder) and self._is_tracked(folder) and os.access(folder, os.W_OK)):
            return
        if self.exclusions.is_ignored(folder) or folder in self._unwatched:
            return
        from agentdb.workspace.trees import Tree

        is_journaled = bool(self.private and self.private.view.is_journaled(folder))
        tree = Tree(folder, self.exclusions, with_environments=is_journaled)
        if is_journaled and not tree.is_whole:
            tree.close()
            tree = Tree(folder, self.exclusions, with_environments=False)
        if not tree.is_whole:
            tree.close()
            self._give_up_on(folder)
            return
        self._tracked().watch(tree, tidy=self.private is None)
        if self.private:
            self.private.watching(tree)

    def _give_up_on(self, folder: str) -> None:
        from agentdb.workspace.states import UNWATCHED, Found, State
        from agentdb.workspace.trees import MOST_ENTRIES

        self._unwatched.add(folder)
        if self.private:
            self.private.cannot_watch(folder)
        found = Found(self.name_of(folder), State(UNWATCHED), inherited=True)
        self._recorder.record(found.to_event())
        self._recorder.warn(
            f"{folder} has more than {MOST_ENTRIES:,} entries, so what subprocesses change there "
            "is not recorded, and a fork will be refused."
        )

    # Settling

    def settle(self, body: int | None, ending: int | None = None, *, last: bool = False) -> None:
        """Record what has changed. `body` is the step whose code ran last; `ending` ends now."""
        if ending is not None:
            self._last_ended.pop(ending, None)
            self._last_ended[body] = ending
        tracker = self._tracker
        if tracker is None or tracker.is_idle or self._working == get_ident():
            return
        with self._at_work():
            self._ending = ending
            blame = self.blame(body)
            has_child = self._has_child and (_has_children() or self._open_process() is not None)
            is_tool = self._kind_of(ending) == "tool"
            tracker.settle(blame, thorough=last or blame.has_child or is_tool)
            self._has_child, self._ending = has_child, None
            if self.private:
                self.private.at_rest(tracker, has_child)

    def blame(self, body: int | None) -> "Blame":
        from agentdb.workspace.tracker import Blame

        ending, steps = self._ending, self._recorder.open_steps
        kind = self._kind_of(ending)
        own = ending if kind == "tool" else body
        unnoticed = own
        if self._has_child and self._child_is_a_step:
            # No replay starts that process, so some served step has to bring its changes.
            by_step = ending or self._open_process() or self._last_ended.get(body)
            unnoticed = ending if kind == "process" else by_step or own
        # A person is most likely to save a file while the program waits for a reply.
        has_waited = kind not in (None, "tool", "process") and len(steps) <= 1 + (body is not None)

        def is_runs(path: str) -> bool:
            if not (self._has_child or self._has_compiled_code) or self._is_ours(path):
                return False
            if self._is_source(path) and os.path.basename(path) not in self._named:
                return False
            return self._has_child or not has_waited or _is_open(path)

        is_open = steps.__contains__
        return Blame(own, is_open, is_runs, unnoticed, self._has_child, kind == "process")

    def _kind_of(self, step: int | None) -> str | None:
        opened = self._recorder.open_steps.get(step or 0)
        return opened.call.kind if opened else None

    def _open_process(self) -> int | None:
        steps = (n for n in reversed(self._recorder.open_steps) if n != self._ending)
        return next((number for number in steps if self._kind_of(number) == "process"), None)

    def _is_source(self, path: str) -> bool:
        """The program's own code, which its author may well be editing while it runs."""
        return self._recorder.has_source(stored_name(path, self.root))

    def _is_ours(self, path: str) -> bool:
        return self.exclusions.is_ignored(path) or _is_an_output_stream(path)

    # What the tracker reports

    def about_to_write(self, path: str, now: "Snapshot", how: "How", inside: int | None) -> None:
        from agentdb.workspace.keeping import MOST_OF_A_BASE
        from agentdb.workspace.states import Found

        if how == "connect" or path in self._first_states or not self._is_versioned(path):
            return
        self._first_states[path] = now.state
        found = Found(self.name_of(path), self._shown(now.state), inside, how == "append")
        events = [found.to_event()]
        if how not in ("append", "mode"):
            local = self._is_local(path)
            events += self.keeper.earlier(now.state, now.content, MOST_OF_A_BASE, local=local)
        self._recorder.record(*events)

    def changed(self, difference: "Difference", *, served: "Change | None" = None) -> None:
        """`served` is the recorded change that this one repeats."""
        change, recorder = difference.change, self._recorder
        path = change.path
        if self.private:
            self.private.changed(difference, is_served=served is not None)
        if not self._is_versioned(path):
            return
        self._first_states.setdefault(path, change.before)
        if served is None and change.inside is not None:
            self._note_if_entangled(difference)
        stored = replace(change, path=self.name_of(path), step=change.inside or recorder.latest)
        stored.before, stored.after = self._shown(change.before), self._shown(change.after)
        stored.inherited = served is not None
        local, was_read = self._is_local(path), path in self._reads
        versions = self.keeper.both(difference, local=local, was_read=was_read)
        recorder.record(*versions, stored.to_event(time.time()))

    def edited_by_another(self, path: str, was: "Snapshot", now: "Snapshot") -> None:
        if self.private and not self._is_ours(path):
            self.private.edited_by_another(path, was, now)

    def is_stored(self, state: "State") -> bool:
        return not self._keeps_versions or not self.keeper.lacks(state)

    def _note_if_entangled(self, difference: "Difference") -> None:
        """New bytes cannot be slipped under whatever holds a file open, but for a log or SQLite."""
        from agentdb.workspace import databases

        change = difference.change
        if self._kind_of(change.inside) != "tool" or not _is_open(change.path):
            return
        if databases.is_database(change.path):
            is_entangled = change.inside == self._ending and databases.is_being_read(change.path)
        else:
            is_log = self._tracked().is_held_by_python(change.path)
            is_entangled = not (is_log and (change.grew or change.before is None))
        if is_entangled and change.inside == self._ending and change.inside:
            self.entangle(change.inside, f"the open file {self.name_of(change.path)}")

    def entangle(self, step: int, what: str) -> None:
        if step in self._recorder.open_steps:
            self._entangled[step] = what

    def entanglement_of(self, step: int) -> str | None:
        """What a step that is ending has changed, and its recorded changes would not restore."""
        for transaction in list(self.transactions) if self.transactions else ():
            if step in transaction.writers:
                self.entangle(step, f"an open transaction of {transaction.name}")
        return self._entangled.pop(step, None)

    def was_read(self, path: str) -> bool:
        return path in self._reads

    def name_of(self, path: str) -> str:
        redacted = self._recorder.redactor.text
        return stored_name(redacted(path), redacted(self.root))

    def _shown(self, state: "State | None") -> "State | None":
        if state is None or state.kind != "link":
            return state
        return replace(state, identity=self._recorder.redactor.text(state.identity))

    def _is_local(self, path: str) -> bool:
        """A file outside the project that was there already holds more than this run's doings."""
        return not is_under(path, self.root) and self._first_states.get(path) is not None

    # The rest

    @property
    def _keeps_versions(self) -> bool:
        return self._recorder.journal.store is not None

    def _is_versioned(self, path: str) -> bool:
        return self._keeps_versions and not self.exclusions.is_unversioned(path)

    def _is_tracked(self, path: str) -> bool:
        is_journaled = self.private is not None and self.private.view.is_journaled(path)
        return is_journaled or self._is_versioned(path)

    @property
    def keeper(self) -> "Keeper":
        if self._keeper is None:
            from agentdb.workspace.keeping import Keeper

            self._keeper = Keeper(self._recorder.redactor)
        return self._keeper

    def _tracked(self) -> "Tracker":
        if self._tracker is None:
            from agentdb.workspace.tracker import Tracker

            self._tracker = Tracker(self.exclusions, self)
        return self._tracker

    def repeat(self, body: int | None, steps: list[int]) -> None:
        """Make the changes of a step that is served, and of those inside it."""
        private = self.private
        if private is None or not (changes := private.playback.changes_of(steps)):
            return
        self.settle(body)
        with self._at_work():
            tracker = self._tracked()
            for change in changes:
                if not (self._is_tracked(change.path) or change.path in tracker.known):
                    private.repeat(change)
                    continue
                tracker.take_stock(change.path, body)
                private.repeat(change)
                for difference in tracker.differences(change.path, change.inside, change.appended):
                    self.changed(difference, served=change)
            private.at_rest(tracker, self._has_child)

    def leave_prefix(self) -> None:
        """A fork is about to go live."""
        if self.private:
            with self._at_work():
                for path in self.private.leave_prefix():
                    self._tracked().forget(path)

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
                    self._recorder.stop(Stop("files", f"Cannot keep the files private: {error!r}"))
            finally:
                self._working = outer

    def begin(self, private: "PrivateFiles") -> None:
        self.private = private
        with self._at_work():
            private.rewind()

    def flush(self) -> list[Event]:
        """The event for the files read since the last step, but for the program's own code."""
        if not self._unwritten_reads:
            return []
        reads, self._unwritten_reads = self._unwritten_reads, {}
        named = {self.name_of(p): stamp for p, stamp in reads.items() if not self._is_source(p)}
        return [reads_event(named)] if named else []

    def close(self) -> None:
        with self._recorder.lock:
            self._is_on = False
            if self.private:
                self.private.close()
            if self._tracker:
                self._tracker.close()


def _has_children() -> bool:
    if not hasattr(os, "waitid"):
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _is_open(path: str) -> bool:
    from agentdb.workspace.descriptors import descriptors_of

    return bool(descriptors_of(path))


def _is_an_output_stream(path: str) -> bool:
    """As with `agentdb run agent.py > out.txt`, which is the shell's doing."""
    try:
        status = os.stat(path)
        return any(os.path.samestat(status, os.fstat(number)) for number in (1, 2))
    except OSError:
        return False
