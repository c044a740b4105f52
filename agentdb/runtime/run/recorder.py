"""One run in progress: the parts that the boundary works with, and the run's beginning and end."""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakSet

from agentdb.config import Config, Policy
from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.core.redaction import PLACEHOLDER, Redactor
from agentdb.core.text import storable
from agentdb.protocol.plan import CAPTURE, STOPPED, Plan, Stop, Stopped, host_name
from agentdb.runtime.files.files import Files
from agentdb.runtime.journal.call import Call, OpenStep
from agentdb.runtime.journal.costs import Costs
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.journal.tickets import Turns
from agentdb.runtime.limits import placeholders
from agentdb.runtime.limits.fence import Fence
from agentdb.runtime.limits.guards import Guards
from agentdb.runtime.live import listener
from agentdb.runtime.probes.moments import Moments
from agentdb.runtime.probes.probes import Lines
from agentdb.runtime.probes.statements import Statements
from agentdb.runtime.probes.traps import Traps
from agentdb.runtime.run.requests import ToolRequests
from agentdb.runtime.scope.scopes import Frame, Scope
from agentdb.runtime.tape.ambient import Ambient
from agentdb.runtime.tape.editor import Editor
from agentdb.source.project import Project
from agentdb.store.conversations import Conversations
from agentdb.store.store import Store
from agentdb.system.remarks import say

if TYPE_CHECKING:
    from agentdb.runtime.live.debugger import Debugger
    from agentdb.runtime.tape.inheritance import Inheritance
    from agentdb.runtime.tape.tape import Tape
    from agentdb.runtime.tools.overlap import Change

# The fields of `data` that may hold the program's own text.
_FREE_TEXT = frozenset(("error", "exception", "text", "span", "command", "program", "returned"))

open_recorders: WeakSet["Recorder"] = WeakSet()


class Recorder:
    def __init__(
        self, store: Store | None, run_id: str, config: Config, project: Project, plan: Plan | None
    ) -> None:
        self.run_id = run_id
        self.project = project
        self.lock = threading.RLock()
        self.redactor = Redactor(os.environ, config.secrets)
        self.conversations = Conversations(self.redactor)
        self.requests = ToolRequests(self)
        self.costs = Costs(config.prices, self.record)
        self.editor = Editor(self, plan.edits if plan else [])
        self.fence = Fence(self, config.allow, plan)
        self.guards = Guards(self)
        self.lines = Lines(self)
        self.statements = Statements()
        self.moments = Moments(self, plan)
        # How often each label has been passed.
        self.labels: Counter[str] = Counter()
        self.traps = Traps(self)
        self.debugger: Debugger | None = None
        # What a debugger is told: of the run, its steps in flight, and its open questions.
        self.about: dict[str, Any] = {}
        self.why_no_attach: str | None = "Nothing is being recorded."
        self.open_steps: dict[int, OpenStep] = {}
        self.questions: dict[int, dict[str, Any]] = {}
        self.offered_tools: set[str] = set()
        rules = plan and Policy(tuple(plan.program.approve), tuple(plan.program.reject))
        self.policies = (rules or Policy(), config.policy)
        self.turns = Turns()
        self.changes: dict[int, Change] = {}  # of the watched tools in flight
        self.next_timer: Callable[[], int] = count(1).__next__
        self.found_tools: set[tuple[str, str]] = set()
        self.latest = 0  # the highest step that has started
        self.finished = False
        # Whether this is no run, and exists only so that a guard can see the steps.
        self.only_guards = False
        self.stopped: Stop | None = None
        self.on_stop: Callable[[], None] | None = None
        self.warnings: list[str] = []
        # What must be wound up if the run ends first, such as a stream that nobody closed.
        self.loose_ends: set[Callable[[], None]] = set()
        # Told first when a scope begins a step, or with None when its body ends. An exchange with
        # a long-lived process has no end of its own, so it ends there.
        self.at_boundary: set[Callable[[Scope, Call | None], None]] = set()
        self._began = time.perf_counter()

        self.tape: Tape | None = None
        self.inheritance: Inheritance | None = None
        self._plan = plan
        self._sources: dict[str, set[int]] = {}  # the hashes of each file's texts
        mode = plan.mode if plan else "run"
        if store and plan and plan.parent:
            self._load_tape(store, plan.parent, plan)
        # A fork that never gets through its prefix leaves nothing behind.
        self.journal = Journal(
            None if mode == "replay" else store,
            run_id,
            held=mode == "fork",
            warn=self.warn,
            sees_real_files=self._sees_real_files,
        )
        self.ambient = Ambient(self)
        self.files = Files(self, store)
        placeholders.begin(self, plan)
        open_recorders.add(self)

    def _sees_real_files(self) -> bool:
        private = self.files.private
        return private is None or private.view.overlays is None

    def _load_tape(self, store: Store, parent_id: str, plan: Plan) -> None:
        """These are imported here, so that a recording does not wait for them."""
        from agentdb.runtime.tape.inheritance import Inheritance
        from agentdb.runtime.tape.tape import Tape
        from agentdb.store.recording import Recording
        from agentdb.store.sources import Sources

        parent = Recording(store, parent_id)
        self.tape = Tape(parent, plan, self.redactor)
        if plan.mode == "fork":
            sources = Sources(parent, self.project.root)
            self.inheritance = Inheritance(self.tape, sources, self.record_source)

    def begin(self, source: str, name: str | None, **data: Any) -> None:
        data |= {"pid": os.getpid(), "host": host_name(), "root": str(self.project.root)}
        data["capture"] = self.tape.capture if self.tape else CAPTURE
        self.record(Event(kinds.RUN_STARTED, time.time(), type=source, name=name, data=data))
        for warning in self._plan.warnings if self._plan else ():
            self.warn(warning)
        if store := self.journal.store:
            command = self.redactor.text(data.get("command") or os.path.basename(sys.argv[0]))
            self.about = {"name": name, "command": command, "started": time.time()}
            self.about |= {"store": str(store.path), "root": data["root"]}
            self.why_no_attach = listener.offer(self)

    def record_source(self, file: str, text: str) -> None:
        known = self._sources.setdefault(file, set())
        if hash(text) in known or self.journal.store is None:
            return
        known.add(hash(text))
        # A secret of several lines leaves them behind, so that every line keeps its number.
        kept = PLACEHOLDER.sub(
            lambda found: found[0] + "\n" * self.redactor.filled(found[0]).count("\n"),
            self.redactor.text(text),
        )
        self.record(Event(kinds.SOURCE, file=file, value=self.redactor.dump(kept)))

    def has_source(self, file: str) -> bool:
        """Whether the program has loaded that file as code of its own."""
        return file in self._sources

    def record(self, *events: Event) -> None:
        """Commit events. Their values are already redacted; their names and data are done here."""
        redactor = self.redactor
        for event in events:
            if event.name:
                event.name = storable(redactor.text(event.name))
            for key in _FREE_TEXT.intersection(event.data):
                event.data[key] = redactor.tree(event.data[key])
        self.journal.append(events)

    def flush(self) -> list[Event]:
        """What is kept back to be committed with a step. Call with the lock held."""
        return self.lines.flush() + self.ambient.flush() + self.files.flush()

    def event(self, kind: str, scope: Scope, **fields: Any) -> Event:
        """An event for something that happens between or inside steps, at the program's line."""
        event = Event(kind, time.time(), self.latest, scope.step, **fields)
        if place := next(self.project.stack(scope.lane), None):
            event.file, event.line, _ = place
        return event

    def warn(self, text: str) -> None:
        """Say something once, and keep it with the run."""
        text = storable(self.redactor.text(text))
        if text not in self.warnings and len(self.warnings) < 100:
            self.warnings.append(text)
            if not (self._plan and text in self._plan.said):
                say(text)
            self.record(Event(kinds.WARNING, time.time(), self.latest, data={"text": text}))

    def number_step(self, recorded: int | None = None) -> int:
        """Call with the lock held. A step of the prefix keeps its number."""
        if recorded is None:
            recorded = self.latest + 1
            while self.inheritance and recorded in self.inheritance.numbers:
                recorded += 1
        self.latest = max(self.latest, recorded)
        return recorded

    def bodies_around(self, step: int | None) -> list[int | None]:
        """That step, each that it is inside, and None for the program itself."""
        outer = opened.scope.step if (opened := self.open_steps.get(step or 0)) else None
        return [None] if step is None else [step, *self.bodies_around(outer)]

    @property
    def in_prefix(self) -> bool:
        return self.tape is not None and not self.tape.is_spent

    def end_prefix_at(self, step: int, inside: int | None = None) -> None:
        """The position is known to lie just before this step, in the body of `inside`."""
        plan = self._plan
        assert self.tape is not None and plan is not None
        with self.lock:
            self.files.settle(inside)
            self.tape.cut(step)
            if self.inheritance:
                self.inheritance.resume(self.conversations)
                data = {"position": plan.position, "strategy": plan.strategy}
                self.record(Event(kinds.FORK, step=step, name=plan.parent, data=data))
                self.editor.announce(step)

    def leave_prefix(self) -> None:
        """Call with the lock held: from here on, a fork is live."""
        tape = self.tape
        if tape is None or tape.live or tape.until is None or self.inheritance is None:
            return
        self.files.leave_prefix()
        self.latest = tape.until - 1
        self.journal.append(self.inheritance.observed_before(tape.until))
        tape.live = True
        tape.schedule.started(tape.until)

    def keep_fork(self) -> None:
        """Leave the prefix and store the run, though it has taken no step of its own."""
        with self.lock:
            self.leave_prefix()
            self.journal.release()

    def stop(self, stop: Stop) -> NoReturn:
        """Unwind the program. This latches, since `gather` and futures swallow any exception."""
        with self.lock:
            if self.stopped is None:
                self.stopped = stop
                if self.on_stop:
                    self.on_stop()
        raise Stopped(self.stopped)

    def raise_if_stopped(self) -> None:
        if self.stopped is not None:
            raise Stopped(self.stopped)

    def finish(self, exit_code: int | None, error: str | None, place: Frame | None = None) -> bool:
        """`place` is where the error was raised. Returns whether the run is in the store."""
        with self.lock:
            if self.finished:
                return False
            with suppress(Stopped):
                self.files.settle(None, last=True)
            self.finished = True
            self.record(*self.flush())
            if self.tape and self.stopped is None:
                self.stopped = self.tape.left_over() or self.moments.missed()
                if self.stopped is None:
                    with suppress(Stopped):
                        self.keep_fork()
            if self.stopped is None:
                self.stopped = self.editor.unapplied()
        try:
            for wind_up in list(self.loose_ends):
                wind_up()
            self.requests.close()
            self.costs.settle(wait=True)
        except Exception as fault:
            self.journal.fault(fault)
        if self.stopped:
            exit_code, error = STOPPED, self.stopped.message
        end = Event(kinds.RUN_ENDED, time.time(), number=exit_code)
        end.status = "error" if exit_code or error else "ok"
        end.duration_ms = round((time.perf_counter() - self._began) * 1000, 3)
        if place and not self.stopped:
            end.file, end.line, _ = place
        if error:
            end.data["error"] = self.redactor.text(error)
        open_recorders.discard(self)
        self.files.close()
        stored = self.journal.close(end)
        listener.withdraw(self)
        return stored


def _after_fork() -> None:
    # A SQLite connection must not be used, or even closed, on both sides of a fork.
    for recorder in open_recorders:
        _inherited_from_parent.append(recorder.journal.store)
        recorder.finished, recorder.debugger = True, None
        recorder.journal.abandon()


_inherited_from_parent: list[Store | None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
