"""What there is to say about a run or a step, gathered from its events as plain data."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.core.values import Record
from agentdb.store.questions import open_questions
from agentdb.store.recording import Recording, Step
from agentdb.store.runs import Run
from agentdb.store.store import Store


@dataclass(frozen=True)
class Overview:
    run: Run
    steps_by_kind: dict[str, int]
    failed_steps: int
    inherited_steps: int
    observed_steps: int
    fork: Record | None
    edits: list[Record]
    notes: list[Record]
    warnings: list[Record]
    effects_outside_steps: list[Record]
    why_not_replayable: str | None
    questions: list[Record]
    files_changed: list[str]

    def to_json(self) -> Record:
        return vars(self.run) | {key: item for key, item in vars(self).items() if key != "run"}


def overview(recording: Recording) -> Overview:
    store, run = recording.store, recording.run
    # Counted by SQLite, so that a long run's steps are never loaded.
    counts = store.rows(
        "SELECT kind, count(*), sum(status = 'error'), sum(inherited) FROM steps "
        "WHERE run_id = ? GROUP BY kind ORDER BY kind",
        (run.run_id,),
    )
    [(observed,)] = store.rows(
        "SELECT count(*) FROM tool_calls WHERE run_id = ? AND observed", (run.run_id,)
    )
    paths = store.rows(
        "SELECT DISTINCT path FROM file_changes WHERE run_id = ? ORDER BY path", (run.run_id,)
    )
    effects = (event for event in recording.events(kinds.EFFECT) if event.parent_step is None)
    return Overview(
        run,
        {kind: total for kind, total, _, _ in counts},
        sum(row[2] for row in counts),
        sum(row[3] for row in counts),
        observed,
        _fork(recording),
        _edits(recording),
        _remarks(recording.events(kinds.NOTE)),
        _remarks(recording.events(kinds.WARNING)),
        [_effect(event) for event in effects],
        _why_not_replayable(run),
        questions_of(store, run),
        [path for (path,) in paths],
    )


def questions_of(store: Store, run: Run) -> list[Record]:
    """What a suspended run is waiting for."""
    asked = open_questions(store, run.run_id) if run.status == "suspended" else []
    return [{"step": q.step, "text": q.text, "answer_with": q.commands()} for q in asked]


def _place(event: Event) -> Record:
    return {"step": event.step, "file": event.file, "line": event.line}


def _effect(event: Event) -> Record:
    how = {"how": event.data["how"]} if "how" in event.data else {}
    return {**_place(event), "kind": event.type, "target": event.name, **how}


def _remarks(events: Iterable[Event]) -> list[Record]:
    return [{**_place(event), "text": event.data.get("text")} for event in events]


def _fork(recording: Recording) -> Record | None:
    for event in recording.events(kinds.FORK):
        sql = "SELECT name FROM events WHERE kind = 'run.started' AND run_id = ?"
        names = recording.store.rows(sql, (event.name,))
        return {
            "parent_run_id": event.name,
            "parent_name": names[0][0] if names else None,
            "step": event.step,
            "position": event.data.get("position"),
            "strategy": event.data.get("strategy"),
        }
    return None


def _edits(recording: Recording) -> list[Record]:
    applied = {event.number for event in recording.events(kinds.EDIT_APPLIED)}
    return [
        {
            "step": event.step,
            "op": event.name,
            "detail": recording.store.value(event),
            "applied": event.number in applied,
            "inherited": bool(event.inherited),
        }
        for event in recording.events(kinds.EDIT)
    ]


def _why_not_replayable(run: Run) -> str | None:
    if run.replayable:
        return None
    if run.incomplete:
        return "the recorder could not write all of it"
    return "it has no command to execute again"


def outermost(recording: Recording) -> list[Step]:
    steps = recording.steps
    return [step for step in steps.values() if step.start.parent_step not in steps]


def is_edited(step: Step) -> bool:
    return step.asked is not None or (
        step.end is not None and step.end.data.get("served") == "edit"
    )


def step_record(step: Step) -> Record:
    """All but the step's values."""
    start, end = step.start, step.end or Event(kinds.STEP_ENDED)
    record = {
        "step": step.number,
        "parent_step": start.parent_step,
        "kind": step.kind,
        "name": step.name,
        "status": step.status,
        "error": step.error,
        "inherited": bool(start.inherited),
        "edited": is_edited(step),
        "observed": step.observed,
        "served": end.data.get("served"),
        "span": start.data.get("span"),
        "file": start.file,
        "line": start.line,
        "duration_ms": step.duration_ms,
        "requested_by": start.data.get("requested_by"),
        "opaque": end.data.get("opaque", []),
    }
    if step.kind == "model":
        record |= {
            "provider": start.data.get("provider"),
            "conversation": start.data.get("conversation"),
            "input_tokens": end.input_tokens,
            "cached_tokens": end.cached_tokens,
            "output_tokens": end.output_tokens,
            "cost_usd": step.cost_usd,
            "ttft_ms": end.data.get("ttft_ms"),
            "finish_reason": end.data.get("finish_reason"),
        }
    return record


def step_with_values(recording: Recording, step: Step) -> Record:
    """A model step's messages are left out: all of them at every step would be quadratic."""
    args = {} if step.kind == "model" else recording.input(step.start)
    return {**step_record(step), **args, "result": recording.result(step)}


def step_in_full(recording: Recording, step: Step) -> Record:
    from agentdb.analysis.diff.contexts import context_change  # which `info` need not wait for

    change = context_change(recording, step)
    return {
        "run_id": recording.run_id,
        **step_with_values(recording, step),
        "input": recording.input(step.start),
        "asked": recording.input(step.asked) if step.asked else None,
        "context_change": change.to_json() if change else None,
    }
