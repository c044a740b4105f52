"""A chat's run, read as a conversation.

Each turn is a step, which starts when the program begins to wait for a person and ends with what
the person said. What the agent says in between is in the run's chat events.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.core.messages import text_of
from agentdb.core.records.runs import Note, RunEnded
from agentdb.core.records.steps import StepEnded
from agentdb.core.values import to_json
from agentdb.launch.replay import describe_outcome
from agentdb.protocol.chat import TURN
from agentdb.store.reading import latest_step_named, record_of_step
from agentdb.store.recording import Recording, Step
from agentdb.store.store import Store


@dataclass
class Item:
    """One thing that happened: a message, tool_call, handoff, config, error, state or log."""

    type: str
    at: float
    fields: dict[str, Any]
    # Of the event that completed it. A line of the log has none.
    seq: int = 0
    earlier: bool = False

    @property
    def role(self) -> str | None:
        return self.fields.get("role")

    @property
    def is_running(self) -> bool:
        return self.type == "tool_call" and "output" not in self.fields

    def to_json(self) -> dict[str, Any]:
        time = datetime.fromtimestamp(self.at, UTC).isoformat(timespec="milliseconds")
        earlier = {"earlier": True} if self.earlier else {}
        return {"type": self.type, **self.fields, "time": time.replace("+00:00", "Z"), **earlier}


def latest_turn(store: Store, run_id: str) -> int | None:
    return latest_step_named(store, run_id, TURN, TURN)


def waiting_at(store: Store, run_id: str) -> int | None:
    """The step at which the program is waiting for a turn."""
    step = latest_turn(store, run_id)
    if step is None or record_of_step(store, run_id, StepEnded, step):
        return None
    return step


class Transcript:
    """`items` are those past the sequence number `after`. All else is of the whole run."""

    def __init__(self, store: Store, run_id: str, after: int = 0) -> None:
        self._recording = recording = Recording(store, run_id)
        self._after = after
        self.items: list[Item] = []
        self.seq = self.turns = 0
        self.state = "initializing"
        self.prompt = ""
        self.ended: RunEnded | None = None
        # Why the chat was told to end.
        self.reason: str | None = None
        self._agent: dict[str, Any] = {}
        self._printing: Item | None = None
        self._model: Step | None = None  # this turn's latest
        self._request: Step | None = None  # the run's latest
        self._has_answered = False
        with store.transaction("DEFERRED"):
            events = recording.timeline(kinds.CHAT, kinds.NOTE, kinds.RUN_ENDED)
        for event in events:
            self.seq = event.seq
            self._read(event)
        for item in self.items:
            if item.role == "assistant":
                item.fields["text"] = item.fields["text"].strip("\r\n").rstrip()
        self.items = [i for i in self.items if i.role != "assistant" or i.fields["text"]]

    def agent(self) -> dict[str, Any]:
        """The active agent's name, tools and instructions: as it says, or as last sent."""
        facts = {"agent": None, "tools": None, "instructions": None}
        if self._request and "tools" not in self._agent:
            request = self._recording.input(self._request.start)
            system = (m for m in request["messages"] if m["role"] in ("system", "developer"))
            names = [name for tool in request.get("tools") or () for name in _names_in(tool)]
            said = "\n".join(text_of(message["content"]) for message in system)
            return facts | {"tools": names, "instructions": said or None} | self._agent
        return facts | self._agent

    def _add(self, type: str, event: Event, fields: dict[str, Any], seq: int = 0) -> Item:
        item, self._printing = Item(type, event.at or 0, fields, seq or event.seq), None
        if item.seq > self._after:
            self.items.append(item)
        return item

    def _read(self, event: Event) -> None:
        if event.kind == kinds.CHAT:
            self._read_said(event, self._recording.store.value(event))
        elif event.kind == kinds.NOTE:
            self._read_note(event)
        elif event.kind == kinds.RUN_ENDED:
            self._read_end(event)
        else:
            self._read_step(event, self._recording.steps[event.step or 0])

    def _read_note(self, event: Event) -> None:
        if handoff := Note.from_event(event).handoff:
            self._agent["agent"] = handoff["to"]
            self._add("handoff", event, dict(handoff))

    def _read_step(self, event: Event, step: Step) -> None:
        """`event` is the step's start or its end."""
        begins = event is step.start
        if step.kind == step.name == TURN:
            if begins:
                self._read_wait(event, step)
            else:
                self._read_turn(event, step)
        elif step.kind == "tool" and begins:
            self._read_tool(step)
        elif step.kind == "model" and event.status == "ok" and not step.started.parent_step:
            self._model = self._request = step

    def _read_said(self, event: Event, fields: dict[str, Any]) -> None:
        if event.type == "agent":
            self._agent = fields
        elif event.type == "end":
            self.reason = fields["text"]
        elif event.type == "printed":
            self._has_answered |= bool(fields["text"].strip())
            if self._printing:
                self._printing.fields["text"] += fields["text"]
                self._printing.fields |= self._metrics()
            elif event.seq > self._after:
                self._printing = self._say(event, fields)
        elif event.type == "message":
            self._has_answered = True
            self._say(event, fields)
        else:
            self._has_answered |= event.type == "error"
            self._add(event.type or "", event, fields)

    def _say(self, event: Event, fields: dict[str, Any]) -> Item:
        return self._add("message", event, {"role": "assistant", **fields, **self._metrics()})

    def _metrics(self) -> dict[str, Any]:
        end = self._model.ended if self._model else None
        if end is None:
            return {}
        known = {"llm_ttft": end.ttft_ms, "llm_duration": end.duration_ms}
        return {"metrics": {k: round(ms / 1000, 6) for k, ms in known.items() if ms is not None}}

    def _read_tool(self, step: Step) -> None:
        store = self._recording.store
        fields = {"name": step.name, "arguments": store.text(step.start), "step": step.number}
        if step.end and step.end.seq > self._after:
            result = step.error or self._recording.result(step)
            output = result if isinstance(result, str) else to_json(result)
            fields |= {"output": output, "is_error": step.status != "ok"}
        self._add("tool_call", step.start, fields, (step.end or step.start).seq)

    def _read_wait(self, event: Event, step: Step) -> None:
        self._end_turn(event)
        self.prompt = self._recording.store.value(event).get("prompt", "")
        self._enter("listening", event)

    def _read_turn(self, event: Event, step: Step) -> None:
        self._model, self._has_answered = None, False
        if (text := self._recording.result(step)) is not None:
            self.turns += 1
            self._add("message", event, {"role": "user", "text": str(text), "step": step.number})
            self._enter("thinking", event)

    def _read_end(self, event: Event) -> None:
        self.ended = end = RunEnded.from_event(event)
        if end.status == "ok":
            self._end_turn(event)
        else:
            self._add("error", event, {"text": failure_of(end)})
        self._enter("ended", event)

    def _end_turn(self, event: Event) -> None:
        """A program that has said nothing itself is taken to mean what its model said."""
        if self._model and not self._has_answered:
            self._say(event, {"text": text_of(self._recording.result(self._model))})
        self._model = None

    def _enter(self, state: str, event: Event) -> None:
        self._add("state", event, {"from": self.state, "to": state})
        self.state = state


def failure_of(end: RunEnded) -> str:
    if end.status == "crashed":
        return "The agent's process died."
    return end.error or f"The agent ended with {describe_outcome(end.exit_code, None)}."


def _names_in(tool: Any) -> list[str]:
    """Each provider wraps a tool's name in its own way."""
    if isinstance(tool, list):
        return [name for each in tool for name in _names_in(each)]
    if not isinstance(tool, dict):
        return []
    return [str(tool["name"])] if "name" in tool else _names_in(list(tool.values()))
