"""What `lk agent debugger` prints with `--json`: turns, histories, summaries and the event feed."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from agentdb.core.messages import Reply
from agentdb.core.values import JsonObject
from agentdb.formats.backlog import Backlog
from agentdb.formats.builder import RunBuilder
from agentdb.formats.fields import as_array, as_object, as_time
from agentdb.formats.sink import Sink
from agentdb.formats.source import Source
from agentdb.formats.transcript import mark, unasked_call
from agentdb.providers import shape
from agentdb.providers.loose import without

# The fields that each type of event has, beside `type`, `time` and `earlier`.
_FIELDS = {
    "message": {"role", "text", "interrupted", "metrics"},
    "tool_call": {"name", "arguments", "output", "is_error"},
    "handoff": {"from", "to"},
    "config": {"changes"},
    "error": {"text"},
    "log": {"text"},
    "state": {"from", "to"},
}
# What makes two reports the same event. Times differ between the feed and the history.
_IDENTITY = ("type", "role", "text", "name", "arguments", "from", "to", "changes")
_TAGS = ("agent_id", "entrypoint", "project_type", "turns")


def _is_event(record: JsonObject) -> bool:
    fields = _FIELDS.get(str(record.get("type")), set())
    own = record.keys() - {"type", "time", "earlier"}
    return bool(own) and own <= fields


def _is_status(record: JsonObject) -> bool:
    return record.keys() >= {"pid", "port", "turns"}


def _is_report(record: JsonObject) -> bool:
    if _is_status(record) or _is_status(as_object(record.get("status"))):
        return True
    if record.keys() >= {"text", "events", "reply", "duration_ms"}:
        return True
    return any(_is_telling(as_object(event)) for event in as_array(record.get("events")))


def _is_telling(event: JsonObject) -> bool:
    """Any program's log could have a line with a `type` of error and a `text`."""
    if event.get("type") == "message":
        return _is_event(event) and event.keys() >= {"role", "text"}
    return _is_event(event) and event["type"] not in ("log", "error")


def detect(head: list[Any]) -> bool:
    records = [as_object(value) for value in head]
    if any(map(_is_report, records)):
        return True
    events = [record for record in records if _is_event(record)]
    return len(events) * 2 > len(records) and any(map(_is_telling, events))


def read(source: Source, sink: Sink) -> None:
    for number, events in groupby(_events(source), lambda numbered: numbered[0]):
        # A session has no id, so all of its steps must be known before it is looked up.
        with Backlog[tuple[str, JsonObject]]() as backlog:
            key, first, steps = "", None, []
            for _, event in events:
                key = mark(key, _identity(event))
                first = first or event
                backlog.add((key, event))
                if event.get("type") == "tool_call" or _is_reply(event):
                    steps.append(key)
            run = sink.run(
                mark(source.stem, number, first),
                name=source.stem,
                at=as_time(as_object(first).get("time")),
                step_keys=steps,
            )
            session = _Session(run)
            for key, event in backlog:
                session.add(key, event)
            run.close()


def _identity(event: JsonObject) -> str:
    return mark(*map(event.get, _IDENTITY))


def _is_reply(event: JsonObject) -> bool:
    return event.get("type") == "message" and event.get("role") == "assistant"


def _events(source: Source) -> Iterator[tuple[int, JsonObject]]:
    """Each event once, with the number of its session."""
    number, stopped = 0, False
    seen: Counter[str] = Counter()
    for document in source:
        record = as_object(document.value) or {"value": document.value}
        if stopped or _opens_a_session(record, seen):
            number, seen = number + 1, Counter()
        stopped = _is_status(record) and "running" not in record
        # A history repeats what the turns before it have reported.
        is_history = not record.keys() & {"type", "text", "status"}
        repeated = seen.copy() if is_history else Counter[str]()
        for event in _unpacked(record, is_history):
            identity = _identity(event)
            if repeated[identity] and event.get("type") in _FIELDS:
                repeated[identity] -= 1
                if event["type"] == "tool_call" and not event.get("running"):
                    yield number, {**event, "type": "tool_result"}
            else:
                seen[identity] += 1
                yield number, event


def _opens_a_session(record: JsonObject, seen: Counter[str]) -> bool:
    if record.get("type") == "handoff":  # in the feed, only the first agent comes from nowhere
        return not record.get("from") and seen[_identity(record)] > 0
    return bool(seen) and _is_status(as_object(record.get("status")))


def _unpacked(record: JsonObject, is_history: bool) -> list[JsonObject]:
    if "type" in record or not ("events" in record or _is_status(record)):
        return [record]
    events = [as_object(each) or {"value": each} for each in as_array(record.get("events"))]
    if is_history:
        # An empty output is left out too, so only calls at the very end can be still running.
        for event in reversed(events):
            if event.get("type") != "tool_call":
                break
            event["running"] = not event.keys() & {"output", "is_error"}
    elif "text" in record and not any(_is_this_turn(event) for event in events):
        earlier = sum(bool(event.get("earlier")) for event in events)
        events.insert(earlier, {"type": "message", "role": "user", "text": record["text"]})
    if status := as_object(record.get("status")):
        events.insert(0, {"type": "status", "status": status, "opening": True})
    if record.get("reply") and not any(map(_is_reply, events)):
        events.append({"type": "message", "role": "assistant", "text": record["reply"]})
    events += [{"type": "log", "text": line} for line in as_array(record.get("logs"))]
    if _is_status(record):
        events.append({"type": "status", "status": without(record, ("events", "logs"))})
    if record.get("error"):
        events.append({"type": "error", "text": record["error"]})
    return events


def _is_this_turn(event: JsonObject) -> bool:
    return event.get("role") == "user" and not event.get("earlier")


class _Session:
    def __init__(self, run: RunBuilder) -> None:
        self._run = run
        self._conversation = run.conversation()
        self._agent: str | None = None
        self._tools: list[str] = []
        # The step and the made-up id of each call that has no result yet.
        self._running: dict[str, tuple[int, str]] = {}

    def add(self, key: str, event: JsonObject) -> None:
        run, kind, at = self._run, event.get("type"), as_time(event.get("time"))
        if kind == "message":
            self._message(key, event, at)
        elif kind == "tool_call":
            self._call(key, event, at)
        elif kind == "tool_result":
            if call := self._running.pop(_identity({**event, "type": "tool_call"}), None):
                self._finish(*call, event)
        elif kind == "handoff":
            self._agent, before = str(event.get("to") or "") or None, event.get("from")
            start = f"Handoff from {before} to" if before else "Started with the agent"
            run.note(f"{start} {self._agent}", at=at)
        elif kind == "config":
            self._configure([str(change) for change in as_array(event.get("changes"))], at)
        elif kind == "error":
            run.note(f"Error: {event.get('text')}", at=at)
            run.outcome("error", error=event.get("text") or "The agent failed.", at=at)
        elif kind == "log":
            run.note(f"Log: {event.get('text')}", at=at)
        elif kind == "state":
            run.note(f"State: {event.get('from')} to {event.get('to')}", at=at)
        elif kind == "status" and "status" in event:
            self._status(as_object(event["status"]), opening="opening" in event)
        else:
            run.keep(kind or "record", event, at=at)

    def _message(self, key: str, event: JsonObject, at: float | None) -> None:
        message = shape.message_of(event.get("role"), shape.plain_parts(event.get("text")))
        if not _is_reply(event):
            self._conversation.say(message)
            return
        reply = Reply(message, "interrupted" if event.get("interrupted") else "stop")
        settings = {"tools": [{"name": name} for name in self._tools]} if self._tools else {}
        self._run.model(
            key,
            None,
            reply,
            conversation=self._conversation,
            settings=settings,
            at=at,
            span=self._agent,
        )
        if metrics := event.get("metrics"):
            self._run.keep("metrics", metrics, at=at)

    def _call(self, key: str, event: JsonObject, at: float | None) -> None:
        name, args = str(event.get("name") or "unknown"), event.get("arguments")
        call_id = f"call_{key[:12]}"
        step = self._run.tool(key, name, args, at=at, span=self._agent)
        self._conversation.say(unasked_call(call_id, name, shape.read_args(args)))
        if event.get("running"):
            self._running[_identity(event)] = step, call_id
        else:
            self._finish(step, call_id, event)

    def _finish(self, step: int, call_id: str, event: JsonObject) -> None:
        output, failed = event.get("output") or "", event.get("is_error")
        if failed:
            self._run.finish(step, error=output or "The tool failed.")
        else:
            self._run.finish(step, output)
        name = event.get("name")
        self._conversation.say(
            shape.tool_message(output, {}, call_id=call_id, name=name, is_error=failed)
        )

    def _configure(self, changes: list[str], at: float | None) -> None:
        text = f"Configuration changed: {'; '.join(changes)}"
        self._run.note(text, at=at)
        # The new instructions themselves are not in the trace, only the fact that they changed.
        self._conversation.say({"role": "system", "content": f"[{text}]"})
        for change in changes:
            what, _, listed = change.partition(": ")
            names = listed.split(", ")
            if what in ("tools added", "tools removed"):
                self._tools = [tool for tool in self._tools if tool not in names]
                self._tools += names if what == "tools added" else []

    def _status(self, status: JsonObject, *, opening: bool) -> None:
        self._run.tag({key: status[key] for key in _TAGS if key in status})
        self._run.keep("status", status)
        if opening:
            self._tools = [str(tool) for tool in as_array(status.get("tools"))]
            if instructions := status.get("instructions"):
                self._conversation.say({"role": "system", "content": instructions})
