"""A driver's hold on a run: on its process, on a point of its past, or on both."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Final, Self

from agentdb.core.errors import Refused
from agentdb.core.events import CHECKPOINT
from agentdb.core.lines import split_lines
from agentdb.debug.answering import answer_question
from agentdb.debug.preflight import Options
from agentdb.debug.session.advice import edits_taken, next_commands
from agentdb.debug.session.facts import NOW, Facts
from agentdb.debug.session.forking import start_fork, why_stopped
from agentdb.debug.session.history import Point
from agentdb.debug.session.link import REPLY_SECONDS, Ended, Link, ended, why_unreachable
from agentdb.debug.session.past import Past
from agentdb.debug.session.replies import read_reply
from agentdb.store.breakpoints import Breakpoint
from agentdb.store.questions import open_questions
from agentdb.store.recording import Recording
from agentdb.store.sources import recorded_sources
from agentdb.store.store import Store

Record = dict[str, Any]

MOVES: Final = ("step", "in", "next", "out", "back", "continue")
SETTLE_SECONDS: Final = 2.0  # that a move waits for the next stop
_LAST_CHANGE: Final = """
    SELECT seq FROM events INDEXED BY events_by_run WHERE run_id = ?
    AND kind NOT IN ('lines', 'checkpoint', 'move') ORDER BY seq DESC LIMIT 1"""
_BLANK: Final[Record] = {
    **dict.fromkeys(("pid", "name", "command", "stop", "reason", "position", "question"), None),
    **dict.fromkeys(("about_to", "exit_code", "error", "usage", "log", "step"), None),
    **dict.fromkeys(("stack", "branches", "guards", "pending", "drivers", "since"), ()),
    "conversations": (),
}


class Session:
    """Every method returns JSON data, and raises Refused or Ended when it cannot be done."""

    def __init__(
        self, store: Store, run_id: str, driver: str, options: Options | None = None
    ) -> None:
        self.store, self.run_id, self.driver = store, run_id, driver
        self.options = options or Options()
        self.link: Link | None = None
        # While this is set, the session is looking back, and any live program stays where it is.
        self.past: Past | None = None
        # Where a fork that this session started writes its output.
        self.log: str | None = None
        # The programs that it has forked away from. They stay stopped until they are let go.
        self.left: list[Link] = []
        self._holds = False
        self._breakpoints: list[Record] = []
        self._seen: int | None = None
        self._sources: dict[str, str] = {}
        # A long run takes seconds to read, so it is read again only once it has changed.
        self._read = lru_cache(1)(lambda run_id, _: Recording(self.store, run_id))
        self._facts = lru_cache(1)(Facts)

    @classmethod
    def attach(
        cls,
        pid: int,
        driver: str,
        *,
        run_id: str | None = None,
        hold: bool = False,
        pause: bool = True,
        idle: float | None = None,
    ) -> Self:
        """A driver that `hold`s the program never idles, and lets go when its own process ends."""
        link = Link(pid, driver, run_id)
        try:
            found = link.attach(hold=hold, pause=pause, idle=idle)
        except Ended:
            raise why_unreachable(pid) from None
        session = cls(Store(found["store"]), found["run_id"], driver)
        session.link, session._holds = link, hold
        return session

    @classmethod
    def open(
        cls,
        recording: Recording,
        driver: str,
        options: Options | None = None,
        *,
        hold: bool = False,
    ) -> Self:
        """At the start of a recorded run. `hold` is for the forks that it may make."""
        session = cls(recording.store, recording.run_id, driver, options)
        session.past, session._holds = Past(recording, session.options), hold
        return session

    def permit(self, options: Options) -> None:
        """Adds to the options for replaying and forking from this point. They are not kept."""
        more = {key: value for key, value in asdict(options).items() if value}
        for key in ("rerun", "allow", "ignore", "log"):
            more[key] = [*getattr(self.options, key), *more.get(key, ())]
        if self.past:
            self.past.options = replace(self.options, **more)

    # Looking

    def where(self, wait: float = 0) -> Record:
        """With `wait`, a running program gets that many seconds to stop, ask or end."""
        live = self._status(0 if self.past else wait)
        recording = self.recording()
        if self.past:
            held = {key: live[key] for key in ("pid", "drivers", "since")} if live else {}
            found = {**self.past.status(), **held, "state": "past"}
        else:
            found = live or {"state": "ended"}
        where = {**_BLANK, "run_id": self.run_id, "log": self.log, **found}
        if recording:
            run = recording.run
            seq, facts = self._moment(recording)
            where |= {"name": run.name, "command": run.command, "usage": facts.usage(seq)}
            where["conversations"] = facts.conversations(seq)
            if where["state"] == "ended" or where["reason"] == "end":
                where |= {"status": run.status, "exit_code": run.exit_code, "error": run.error}
            for asked in open_questions(self.store, self.run_id)[: where["question"] is None]:
                if not self.past or where["step"] + 1 >= asked.step:
                    where["question"] = {"kind": "ask", "text": asked.text, "step": asked.step}
        if where["state"] == "ended" and self.log and (refusal := why_stopped(Path(self.log))):
            where["error"] = str(refusal)
        top: Record = next(iter(where["stack"] or where["branches"][::-1]), {})
        where |= {key: top.get(key) for key in ("file", "line", "function")}
        where["text"] = next(iter(self._lines(where["file"])[(where["line"] or 1) - 1 :]), None)
        where.pop("offers", None)
        return where | {"next": next_commands(where)}

    def recording(self) -> Recording | None:
        """As it is now. None for a fork that has not yet gone live."""
        if self.past:
            return self.past.recording
        stored = self.store.rows(_LAST_CHANGE, (self.run_id,))
        return self._read(self.run_id, stored[0]) if stored else None

    def _moment(self, recording: Recording) -> tuple[int, Facts]:
        return (
            (self.past.point.seq, self.past.facts) if self.past else (NOW, self._facts(recording))
        )

    def _status(self, wait: float) -> Record | None:
        deadline = time.monotonic() + wait
        while self.link:
            part = max(0, min(deadline - time.monotonic(), 60))
            try:
                status: Record = self.link.ask("status", wait=part, patience=part + REPLY_SECONDS)
            except Ended:
                break
            if status["state"] == "ended":
                break
            if status["state"] != "running" or time.monotonic() >= deadline:
                self._seen = status["stop"]
                return status
        if self.link:
            self._see_it_end()
        return None

    def _see_it_end(self) -> None:
        """The socket closes a moment before or after the run's last event."""
        deadline = time.monotonic() + REPLY_SECONDS
        while time.monotonic() < deadline:
            self.store.mark_crashed()
            recording = self.recording()
            if self.past or recording is None or recording.events("run.ended"):
                break
            time.sleep(0.02)
        if link := self.link:
            self.link = None
            link.close()

    def _live(self) -> Link:
        if self.link is None:
            raise ended()
        return self.link

    def stack(self, branch: int | None = None) -> list[Record]:
        if self.past:
            return [frame._asdict() for frame in self.past.stack(branch)]
        return list(self._live().ask("stack", branch=branch))

    def variables(
        self,
        frame: int = 0,
        scope: str = "locals",
        path: Sequence[str] = (),
        branch: int | None = None,
    ) -> list[Record]:
        """`scope` is locals or globals. `path` leads into a variable that `has_parts`."""
        if self.past:
            return [] if path else self.past.variables(frame, scope, branch)
        fields: Record = {"frame": frame, "scope": scope, "path": list(path), "branch": branch}
        return list(self._live().ask("variables", **fields))

    def evaluate(self, expression: str, frame: int = 0, branch: int | None = None) -> Record:
        """Its `value` as JSON, and `shown` as its repr. In the past it is found by replaying."""
        if self.past:
            return self.past.evaluate(expression, frame)
        found = self._live().ask("eval", expression=expression, frame=frame, branch=branch)
        return {"value": json.loads(found["json"]), "shown": found["shown"]}

    def messages(self, thread: int | None = None) -> list[Record]:
        if (recording := self.recording()) is None:
            return []
        seq, facts = self._moment(recording)
        return facts.messages(seq, thread)

    def _lines(self, file: str | None) -> list[str]:
        if file and file not in self._sources and (recording := self.recording()):
            self._sources = self.past.history.sources if self.past else recorded_sources(recording)
        return (
            split_lines(self._sources.get(file or "", "").rstrip("\n"))
            if file in self._sources
            else []
        )

    def source(self, file: str, line: int = 1, context: float = math.inf) -> list[Record]:
        """The lines around one, as they were when the program loaded the file."""
        lines = enumerate(self._lines(file), 1)
        return [{"line": n, "text": text} for n, text in lines if abs(n - line) <= context]

    def checkpoints(self) -> list[Record]:
        """The labels, stops and breakpoint hits so far. Each step is one too, by its number."""
        recording, passes, found = self.recording(), dict[str | None, int](), []
        for event in recording.events(CHECKPOINT) if recording else ():
            passes[event.name] = nth = passes.get(event.name, 0) + 1
            position = None if event.type == "breakpoint" else f"{event.name}#{nth}"
            place = {"file": event.file, "line": event.line, "after_step": event.step}
            found.append({"position": position, "kind": event.type, **place})
        return found

    # Moving

    def move(self, verb: str, settle: float = SETTLE_SECONDS) -> Record:
        """One of MOVES. From the past, `continue` makes a fork, which the session then follows."""
        if self.past is None and verb != "back":
            self._live().ask("move", move=verb, stop=self._seen)
            return self.where(0 if verb == "continue" else settle)
        if self.past and verb == "continue":
            return self._fork(self.past)
        return self._look_back(lambda past: past.move(verb))

    def rewind(self, position: str) -> Record:
        return self._look_back(lambda past: past.rewind(position))

    def seek(self, wanted: Callable[[Point], bool], direction: int) -> Record:
        """Through the recording, to the nearest such point or else as far as it goes."""
        return self._look_back(lambda past: past.seek(wanted, direction))

    def _look_back(self, move: Callable[[Past], object]) -> Record:
        status, past = self._status(0), self.past
        if past is None:
            if status and status["state"] == "running":
                raise Refused("The program is running.", "Stop it with `pause`, and then `wait`.")
            if (recording := self.recording()) is None:
                raise Refused("Nothing of this run has been recorded.")
            past = Past(recording, self.options, NOW)
            past.index = _present(past) if status else past.index
        dropped = [*past.pending, *(status["pending"] if status else ())]
        move(past)
        if status and status["pending"]:
            self._live().ask("drop")
        self.past = None if status and past.index >= _present(past) else past
        return self.where() | ({"dropped": dropped} if dropped else {})

    def _fork(self, past: Past) -> Record:
        link, log = start_fork(past, self.driver, self._holds, self._breakpoints)
        left, self.link, self._seen = self.link, link, None
        self.run_id, self.past, self.log, self._sources = str(link.run_id), None, str(log), {}
        self.left += [left] if left else []
        return self.where() | {"forked_from": past.recording.run_id, "left": left and left.pid}

    def pause(self, settle: float = SETTLE_SECONDS) -> Record:
        self._live().ask("pause")
        self.past = None
        return self.where(settle)

    def set_breakpoints(self, breakpoints: Sequence[Breakpoint]) -> None:
        """The driver's own, for a live program. Those of the store stop it as well."""
        self._breakpoints = [asdict(each) for each in breakpoints]
        if self.link:
            self.link.ask("breakpoints", breakpoints=self._breakpoints)

    # Changing

    def edits(self) -> list[Record]:
        """What this stop takes."""
        if self.past:
            return edits_taken(self.past.offers())
        self.stack()  # which says so if the program is running
        return edits_taken(self._live().ask("status")["offers"])

    def edit(self, edit: Mapping[str, Any]) -> Record:
        """In its JSON form. It is pending until the program goes on."""
        if self.past:
            self.past.edit(dict(edit))
        else:
            self._live().ask("edit", edit=edit, stop=self._seen)
        return self.where()

    def drop_edits(self) -> Record:
        if self.past:
            self.past.pending = []
        else:
            self._live().ask("drop")
        return self.where()

    def checkpoint(self, label: str = "checkpoint") -> str:
        """Name this stop. Returns its position."""
        if self.past:
            return self.past.position()
        if not label or label.isdecimal() or "#" in label:
            raise Refused(f"{label!r} would not read as a label.", "Use words, with no #.")
        self._live().ask("checkpoint", label=label)
        return str(self.checkpoints()[-1]["position"])

    def answer(self, reply: Any) -> Record:
        """To a guard that has tripped, or to `agentdb.ask()`."""
        where = self.where()
        if (question := where["question"]) is None:
            raise Refused("The program is not asking anything.", "`where` shows what it is doing.")
        if where.get("question_changed"):
            now = f"Now it asks: {question['text']}"
            raise Refused("The question that you saw has been answered.", now)
        approves, value = read_reply(reply, takes_value=question["kind"] != "guard")
        if question["kind"] == "guard":
            self._live().ask("answer", approves=approves, stop=self._seen)
        elif self.link is None:
            verb = "approve" if approves else "deny"
            raise Refused("Its process is gone.", f"To carry on: agentdb {verb} {self.run_id}")
        else:
            recording = Recording(self.store, self.run_id)
            answer_question(recording, approves, value, self.driver, question["step"], wait=False)
        self.past = None
        return self.where()

    def detach(self, *, terminate: bool = False) -> None:
        """With no other driver, the program runs on."""
        with suppress(Ended):
            if self.link:
                self.link.ask("terminate" if terminate else "detach")
        self.close()

    def close(self) -> None:
        for link in filter(None, (self.link, *self.left)):
            link.close()


def _present(past: Past) -> int:
    """The point at which a live program is."""
    points = past.history.points
    return len(points) - 1 - (len(points) > 1 and points[-2].kind == "stop")
