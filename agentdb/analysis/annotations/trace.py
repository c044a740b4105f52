"""One run's events, gathered by source line. Catching up reads only what is new."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agentdb.analysis.annotations.history import History, Value
from agentdb.analysis.annotations.position import END, Cutoff
from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.store import liveness
from agentdb.store.questions import open_questions
from agentdb.store.store import Store

Values = dict[int, dict[str, History]]  # by line and name

_MARKS = (kinds.GUARD, kinds.CHECKPOINT, kinds.LOG, kinds.WARNING, kinds.RUN_ENDED)


@dataclass(slots=True)
class Call:
    """As much of a step as a hint needs. A `Step` takes several times as long to read."""

    number: int
    kind: str
    name: str
    file: str | None
    line: int | None
    at: float | None
    inherited: bool
    status: str = "running"
    duration_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    error: str | None = None

    def __str__(self) -> str:
        return f"step {self.number} ({self.kind} {self.name})"


class Trace:
    """A run as far as it has come, or as far as a position."""

    def __init__(self, store: Store, run_id: str, cutoff: Cutoff | None = None) -> None:
        self.run_id, self.cutoff = run_id, cutoff
        self.name: str | None = store.rows(
            "SELECT name FROM events WHERE run_id = ? AND seq = 1", (run_id,)
        )[0][0]
        self.status = "running"
        self.is_suspended = False  # which it stays, even if its process is gone
        self.calls: dict[int, Call] = {}
        # By file and line, for every line on a step's stack.
        self.calls_at: dict[str, dict[int, list[Call]]] = defaultdict(lambda: defaultdict(list))
        # The latest event of each guard that was entered, or the one of its trip.
        self.guards: dict[int | None, Event] = {}
        self.marks: list[Event] = []  # checkpoints, logs and warnings
        self.end: Event | None = None
        self._until = cutoff.seq if cutoff else END
        self._seq = 0
        self._values: dict[str, tuple[Values, int]] = {}
        self._lists_by_stack: dict[tuple[Any, ...], list[list[Call]]] = {}

    @property
    def label(self) -> str:
        return f"{self.name} ({self.run_id})" if self.name else self.run_id

    @property
    def short_label(self) -> str:
        return self.name or self.run_id[:6]

    def catch_up(self, store: Store) -> None:
        # Asked before reading, so that a run which ends in between is not taken for dead.
        alive = liveness.is_alive(store.path, self.run_id)
        with store.transaction("DEFERRED"):
            [(last,)] = store.rows("SELECT max(seq) FROM events WHERE run_id = ?", (self.run_id,))
            if last > self._seq:
                self._read_steps(store)
                self._read_marks(store)
                self.is_suspended = bool(open_questions(store, self.run_id))
                self._seq = last
        if not alive and self.status == "running":
            self.status = "crashed"

    def _select(
        self, store: Store, columns: str, kind: str, after: int, more: str = "", *values: Any
    ) -> Iterator[tuple[Any, ...]]:
        index = "events_by_run" if after else "events_by_kind"
        return store.scan(
            f"SELECT {columns} FROM events INDEXED BY {index} "
            f"WHERE run_id = ? AND seq > ? AND kind = ? {more}",
            (self.run_id, after, kind, *values),
        )

    def _read_steps(self, store: Store) -> None:
        calls, past = self.calls, (self._seq, "AND seq < ?", self._until)
        columns = "step, type, name, file, line, at, inherited, json_extract(data, '$.stack')"
        for *fields, stack in self._select(store, columns, kinds.STEP_STARTED, *past):
            call = calls[fields[0]] = Call(*fields)
            for listed in self._lists_of(call.file, call.line, stack):
                listed.append(call)
        columns = (
            "step, status, duration_ms, input_tokens, output_tokens, cost_usd, "
            "CASE WHEN status <> 'ok' THEN json_extract(data, '$.error') END"
        )
        for step, *outcome in self._select(store, columns, kinds.STEP_ENDED, *past):
            if ended := calls.get(step):
                ended.status, ended.duration_ms, ended.input_tokens = outcome[:3]
                ended.output_tokens, ended.cost_usd, ended.error = outcome[3:]
        for step, cost in self._select(store, "step, cost_usd", kinds.STEP_PRICED, self._seq):
            if step in calls:
                calls[step].cost_usd = cost

    def _lists_of(self, file: str | None, line: int | None, stack: str | None) -> list[list[Call]]:
        key = file, line, stack
        if key not in self._lists_by_stack:
            places = {(file, line)} if file and line else set()
            for frame in json.loads(stack or "[]"):
                name, _, number = frame.rpartition(" ")[0].rpartition(":")
                if number.isdecimal():
                    places.add((name, int(number)))
            self._lists_by_stack[key] = [self.calls_at[name][number] for name, number in places]
        return self._lists_by_stack[key]

    def _read_marks(self, store: Store) -> None:
        for event in store.events(self.run_id, *_MARKS, after=self._seq):
            if event.kind == kinds.RUN_ENDED:
                self.status = event.status or "ok"
                if self.status == "crashed" and event.data.get("incomplete"):
                    self.status = "incomplete"
            if event.seq >= self._until:
                continue
            if event.kind == kinds.RUN_ENDED:
                self.end = event
            elif event.kind != kinds.GUARD:
                self.marks.append(event)
            elif event.number not in self.guards or not self.guards[event.number].type:
                self.guards[event.number] = event

    def values(self, store: Store, file: str) -> Values:
        """Read a file at a time, since a run may have many that nobody opens."""
        values, after = self._values.get(file, ({}, 0))
        until = min(self._seq, self._until)
        more = "AND seq <= ? AND file = ?"
        for step, data in self._select(store, "step, data", kinds.LINES, after, more, until, file):
            for line, name, hit, preview, *_ in json.loads(data)["values"]:
                if name:
                    names = values.get(line) or values.setdefault(line, {})
                    history = names.get(name) or names.setdefault(name, History())
                    history.add(Value(hit, preview, step))
        self._values[file] = values, until
        return values
