"""A debugger whose program is another process, which an adapter stops and moves.

The bridge is a process of agentdb's own that stands in for the program. Drivers talk to it as they
do to a Python program. It passes their moves on to the adapter, and its `Scribe` records each stop.
"""

import re
import sys
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Final

from agentdb.adapters.client import AdapterProcess, Broken, Client
from agentdb.adapters.scribe import Scribe
from agentdb.adapters.traps import AdapterTraps
from agentdb.adapters.view import View
from agentdb.core.edits import Moment
from agentdb.core.errors import Refused
from agentdb.core.values import JsonObject
from agentdb.runtime.live.debugger import Debugger
from agentdb.runtime.live.drivers import Driver
from agentdb.runtime.live.offers import offer_of
from agentdb.runtime.live.stacks import Level
from agentdb.runtime.live.steering import LiveStop, commit_edits
from agentdb.runtime.run.recorder import Recorder
from agentdb.runtime.scope.scopes import Lane, Scope, current_owner

_QUIET_SECONDS: Final = 0.25
_LAST_OUTPUT_SECONDS: Final = 2.0  # a child of the program may never stop printing
_STOPS_AT_ENTRY: Final = ("stopOnEntry", "stopAtBeginningOfMainSubprogram")
# What gdb says of breakpoints and stops, which it sends as if the program had printed it.
_GDBS_OWN: Final = re.compile(
    r"(Temporary b|B)reakpoint \d+(,| at 0x| \(.*\) pending)"
    r'|\W*(No source file named /|No (compiled code for )?line \d+ in |Function ".*" not defined)'
)
_DLVS_EXIT: Final = re.compile(r"Process \d+ has exited with status (-?\d+)")
_REQUESTS: Final = {"step": "stepIn", "in": "stepIn", "next": "next", "out": "stepOut"}


class Bridge(Debugger):
    """`Debugger` sees to drivers and idling. One thread does all else, in `run`."""

    view: View

    def __init__(self, recorder: Recorder, process: AdapterProcess, launched: bool) -> None:
        super().__init__(recorder)
        self._process, self._launched = process, launched
        self._inbox: SimpleQueue[JsonObject] = SimpleQueue()
        self.client = self.first_client = Client(process, self._inbox)
        self.traps, self.scribe = AdapterTraps(recorder), Scribe(recorder)
        self.exit_code: int | None = None
        self.program_pid: int | None = None
        self.warned = 0  # how many warnings there were before the latest move
        self._stops = 0
        self._cut_short = self._is_free = False
        # The move under way, and the stop that it began at.
        self._moving: tuple[str, View] | None = None

    def begin(self, request: str, arguments: JsonObject) -> None:
        client, self.reason = self.client, "entry" if self._launched else "pause"
        entry = client.adapter.entry if self._launched else None
        # One that stops by itself gets them then, when it has the program's symbols.
        stops = not self._launched or any(arguments.get(key) for key in _STOPS_AT_ENTRY)
        client.begin(request, arguments, lambda: None if stops else self.traps.send(client, entry))
        if not self._launched:
            self.tell("pause")

    def tell(self, what: str) -> None:
        self._inbox.put({"event": what, "body": {}})

    # What drivers ask for

    def join(self, name: str, idle: float | None = None) -> Driver:
        self._is_free = False
        return super().join(name, idle)

    def pause(self, reason: str = "pause") -> None:
        super().pause(reason)
        self.tell("pause")

    def leave(self, driver: Driver) -> None:
        self.traps.sets.pop(driver.name, None)
        super().leave(driver)

    def _resume(self, by: str, verb: str) -> None:
        super()._resume(by, verb)
        self.tell("resume")

    def _let_go(self, by: str, why: str) -> None:
        self._is_free |= why == "detach"
        if self._launched and self._is_free:  # it runs on to its end, and is still recorded
            return super()._let_go(by, why)
        self.tell("idle" if self._launched else "leave")

    def mark(self, stop: LiveStop, label: str, reason: str | None = None) -> None:
        self.scribe.stop(self.view, self.scribe.locals_of(self.view), label, reason)

    # What the adapter says

    def run(self) -> str:
        """Until the session is over. Returns why: terminated, terminate, idle or leave."""
        while True:
            try:
                message = self._inbox.get(timeout=1)
            except Empty:  # an adapter drops a pause that comes just as the program is resuming
                message = {"event": "pause", "body": {}}
            event, body = message.get("event"), message["body"]
            if event in ("terminate", "idle", "leave"):
                return str(event)
            if event is None:
                self._start_child(message)
            elif event == "output":
                self._output(body)
            elif message.get("client", self.client) is not self.client:
                continue
            elif event == "terminated" or (event == "broken" and self.exit_code is not None):
                self._await_last_output()
                return "terminated"
            elif event == "broken":
                raise self.client.broken or Broken("The adapter has gone.")
            else:
                self._hear(event, body)

    def _await_last_output(self) -> None:
        """Listen until the adapter falls quiet.

        gdb passes output on from a thread of its own, so a program's last lines may follow the
        news of its end. They are lost if gdb is disconnected first.
        """
        deadline = time.monotonic() + _LAST_OUTPUT_SECONDS
        with suppress(Empty):
            while time.monotonic() < deadline:
                message = self._inbox.get(timeout=_QUIET_SECONDS)
                if message.get("event") == "output":
                    self._output(message["body"])

    def hear_the_rest(self) -> None:
        """What `run` has not. dlv gives the exit code only as it is disconnected."""
        for _ in range(self._inbox.qsize()):
            if (message := self._inbox.get()).get("event") != "output":
                continue
            if offer_of(self.recorder).about:
                self._output(message["body"])
            elif message["body"].get("category") == "stderr":  # why it never began
                print(str(message["body"].get("output", "")).rstrip(), file=sys.stderr, flush=True)

    def _output(self, body: JsonObject) -> None:
        text, adapter = str(body.get("output", "")), self.client.adapter.name
        if body.get("category") in ("stdout", "stderr"):
            if not (adapter == "gdb" and _GDBS_OWN.match(text)):
                self.scribe.output(body["category"], text)
        elif adapter == "dlv" and (found := _DLVS_EXIT.match(text)):
            self.exit_code = int(found[1])

    def _hear(self, event: str, body: JsonObject) -> None:
        if event == "exited":
            self.exit_code = int(body.get("exitCode") or -self._fatal_signal())
        elif event == "process" and body.get("isLocalProcess", True):
            self.program_pid = body.get("systemProcessId")
        elif event == "breakpoint":
            self.traps.moved(body.get("breakpoint") or {})
        elif event == "stopped" and self.stop is None:
            self._stopped(body)
        elif event == "resume" and self.stop:
            self._leave_stop(self.stop)
        elif event == "pause" and self.stop is None and self.reason == "pause":
            try:
                self.client.ask("pause", threadId=self._any_thread())
            except Broken:
                raise
            except Refused:  # it has stopped or ended meanwhile, which is heard next
                pass

    def _fatal_signal(self) -> int:
        """gdb reports a program that a signal has killed as having exited with 0."""
        if self.client.adapter.name == "gdb":
            with suppress(Refused, ValueError):
                return int(self.client.ask("evaluate", expression="$_exitsignal")["result"])
        return 0

    def _start_child(self, request: JsonObject) -> None:
        """js-debug debugs the program itself on a second connection. Other children are not."""
        asker, arguments = request["client"], request.get("arguments") or {}
        if not self._process.port or self.client is not self.first_client or self._stops:
            asker.wire.respond(request, error="agentdb debugs one process in a session.")
            return
        asker.wire.respond(request)
        self.client, own = Client(self._process, self._inbox), self.traps.sets
        self.traps = AdapterTraps(self.recorder)
        self.traps.sets = own
        self.begin(arguments.get("request", "launch"), arguments.get("configuration", {}))

    def _any_thread(self) -> int:
        return int(next(iter(self.client.ask("threads")["threads"]), {"id": 1})["id"])

    def _stopped(self, stop: JsonObject) -> None:
        self.view = view = View(
            self.client, self.recorder, stop.get("threadId") or self._any_thread()
        )
        self.scribe.arrived(view)
        said = str(stop.get("reason"))
        counted = self.traps.reached(stop, view, said == "step" and self._passes_unsaid(view))
        if any(each.log is None for each, _ in counted or ()):
            reason: str | None = "breakpoint"
        elif self.reason in ("entry", "pause"):
            reason = self.reason
        else:
            reason = said if counted is None else None
        request = self._carry_on(view, reason)
        found = self.scribe.locals_of(view) if counted or not request else {}
        if reason != "entry":
            self.scribe.values(view, found)
        for each, hit in counted or ():
            self.scribe.hit(view, found, each, hit)
        if said in ("exception", "signal") and reason == said:
            what = stop.get("text") or stop.get("description") or f"a {said}"
            self.recorder.journal.warn(f"The program stopped on {what}.")
        with self.changed:
            if not request and self.drivers.named:
                self._stops += 1
                levels = [Level(frame, None) for frame in view.stack]
                scope, reason = Scope(self.recorder.run, Lane()), reason or "step"
                self.scribe.stop(view, found, "stop", reason=reason)
                self.stop = LiveStop(self._stops, reason, scope, current_owner(), levels, Moment())
                self.reason, self._is_leaving, self._moving = None, False, None
                self.changed.notify_all()
                return
        if request is None or request == "continue":
            self.client.ask("continue", threadId=view.thread)
        else:
            self._move(request)

    def _passes_unsaid(self, view: View) -> bool:
        """dlv does not say so when a step ends on a new line that has a breakpoint."""
        if self.client.adapter.name != "dlv" or self._moving is None or view.is_in_library:
            return False
        start = self._moving[1]
        return view.depth >= start.depth and view.stack[:1] != start.stack[:1]

    def _carry_on(self, view: View, reason: str | None) -> str | None:
        """How to go on with a move that ended at a logpoint, an uncounted hit or in a library."""
        if reason not in (None, "step") or self._moving is None:
            return None if reason else "continue"
        verb, start = self._moving
        if view.thread != start.thread:
            return None
        is_deeper = verb in ("next", "out") and view.depth > start.depth - (verb == "out")
        if is_deeper or view.is_in_library:
            self._cut_short = True
            return "stepOut"
        was_cut_short, self._cut_short = self._cut_short, False
        was_away = was_cut_short or start.is_in_library
        is_there = (view.depth, view.stack[:1]) == (start.depth, start.stack[:1])
        if was_away and is_there and verb != "out":
            self._moving = (verb, view)
            return _REQUESTS[verb]
        return None

    def _leave_stop(self, stop: LiveStop) -> None:
        self.warned = len(self.recorder.journal.warnings)
        self.traps.send(self.client)
        self.traps.warn_of_unset()
        with self.changed:
            by, verb = self.drivers.moves[-1]
            commit_edits(stop)
            self.scribe.move(verb, by)
            self.stop, self._is_leaving = None, False
        self._moving = (verb, self.view) if verb in _REQUESTS else None
        self._move(_REQUESTS.get(verb, "continue"))

    def _move(self, request: str) -> None:
        try:
            self.client.ask(request, threadId=self.view.thread)
        except Broken:
            raise
        except Refused as error:  # such as stepping out of the outermost frame
            self.recorder.journal.warn(f"The program did not move. {error.message}")
            self._moving = None
            self._stopped({"reason": "step", "threadId": self.view.thread})
