"""A run as a redbg session, in which only tool calls are steps."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any, TextIO

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.core.messages import text_of
from agentdb.core.records.runs import Note
from agentdb.core.text import storable
from agentdb.formats.writers.wording import as_text
from agentdb.store.recording import Recording, Step

# One of our events, with the type and the fields of what it becomes.
_Entry = tuple[Event, str, dict[str, Any]]


def write(recordings: Sequence[Recording], out: TextIO) -> None:
    [recording] = recordings
    run = recording.run
    steps = recording.steps.values()
    calls = [step for step in steps if step.kind != "model"]
    middle = chain(
        _prompts(recording),
        (
            _response(recording, step, step.end)
            for step in steps
            if step.kind == "model" and step.end
        ),
        *(_call(recording, step, number) for number, step in enumerate(calls, 1)),
        ((note.to_event(), "note", {"text": note.text}) for note in recording.records(Note)),
    )
    start = {"agent": run.name or run.run_id, "meta": run.tags}
    entries: list[_Entry] = [(recording.start, "session_start", start)]
    entries += sorted(middle, key=lambda entry: entry[0].seq)
    for end in recording.events(kinds.RUN_ENDED)[-1:]:
        outcome = {"status": run.status, "steps": len(calls), "error": run.error}
        entries.append((end, "session_end", outcome))
    for event, kind, fields in entries:
        base = {"v": 1, "id": _id(recording, event), "ts": _timestamp(event.at), "mono": event.at}
        known = {key: value for key, value in fields.items() if value is not None}
        out.write(json.dumps({**base, "type": kind, "session_id": run.run_id, **known}) + "\n")


def _id(recording: Recording, event: Event) -> str:
    return f"{recording.run_id}-{event.seq}"


def _timestamp(at: float | None) -> str | None:
    try:
        return (
            None if at is None else datetime.fromtimestamp(at, UTC).isoformat("T", "milliseconds")
        )
    except (OverflowError, OSError, ValueError):  # an imported time that no calendar has
        return None


def _prompts(recording: Recording) -> Iterator[_Entry]:
    for event in recording.messages.values():
        if event.status is None and event.name != "tool":
            content = recording.store.value(event)
            text = storable(text_of(content) or as_text(content))
            yield event, "prompt", {"role": event.name or "user", "text": text}


def _response(recording: Recording, step: Step, end: Event) -> _Entry:
    fields = {
        "text": storable(text_of(recording.result(step))),
        "model": step.name,
        "input_tokens": end.input_tokens,
        "output_tokens": end.output_tokens,
        "cost_usd": step.cost_usd,
        "error": step.error,
    }
    return end, "response", fields


def _call(recording: Recording, step: Step, number: int) -> Iterator[_Entry]:
    args, common = recording.store.value(step.start), {"step": number, "tool": step.name}
    if not isinstance(args, dict):
        args = {} if args is None else {"input": args}
    yield step.start, "tool_call", {**common, "args": args}
    if step.end is None:
        return
    fields = {**common, "call_id": _id(recording, step.start), "ok": step.status == "ok"}
    if step.status != "ok":
        fields["error"] = step.error or step.status
    if (result := recording.result(step)) is not None:
        output = storable(as_text(result))
        digest = hashlib.sha256(output.encode()).hexdigest()  # what redbg's diff compares
        fields |= {"output": output, "output_sha256": digest, "output_chars": len(output)}
    yield step.end, "tool_result", fields
