"""A chat's run, read as a conversation."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.core.messages import text_of
from agentdb.core.values import to_json
from agentdb.launch.replay import describe_outcome
from agentdb.protocol.chat import TURN
from agentdb.store.recording import Recording, Step
from agentdb.store.store import Store

_KINDS = (kinds.STEP_STARTED, kinds.STEP_ENDED, kinds.CHAT, kinds.NOTE, kinds.RUN_ENDED)
_LATEST_TURN = """
    SELECT step FROM events WHERE run_id = ?1 AND kind = 'step.started' AND type = ?2 AND name = ?2
    ORDER BY seq DESC LIMIT 1"""
_ENDED = "SELECT 1 FROM events WHERE run_id = ? AND kind = 'step.ended' AND step = ?"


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
    return next((step for (step,) in store.rows(_LATEST_TURN, (run_id, TURN))), None)


def waiting_at(store: Store, run_id: str) -> int | None:
    """The step at which the program is waiting for a turn."""
    step = latest_turn(store, run_id)
    return None if step is None or store.rows(_ENDED, (run_id, step)) else step


class Transcript:
    """`items` are those past the sequence number `after`. All else is of the whole run."""

    def __init__(self, store: Store, run_id: str, after: int = 0) -> None:
        self._recording = recording = Recording(store, run_id)
        self._after = after
        self.items: list[Item] = []
        self.seq = self.turns = 0
        self.state = "initializing"
        self.prompt = ""
        self.ended: Event | None = None
        # Why the chat was told to end.
        self.reason: str | None = None
        self._agent: dict[str, Any] = {}
        self._printing: Item | None = None
        self._model: Step | None = None  # this turn's latest
        self._request: Step | None = None  # the run's latest
        self._has_answered = False
        with store.transaction("DEFERRED"):
            events, self._steps = recording.events(*_KINDS), recording.steps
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
        elif event.kind == kinds.NOTE and (handoff := event.data.get("handoff")):
            self._agent["agent"] = handoff["to"]
            self._add("handoff", event, dict(handoff))
        elif event.kind == kinds.RUN_ENDED:
            self._read_end(event)
        elif event.kind != kinds.NOTE and (step := self._steps.get(event.step or 0)):
            begins = event.kind == kinds.STEP_STARTED
            if step.kind == step.name == TURN:
                (self._read_wait if begins else self._read_turn)(event, step)
            elif step.kind == "tool" and begins:
                self._read_tool(step)
            elif step.kind == "model" and event.status == "ok" and not step.start.parent_step:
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
        if not (self._model and (end := self._model.end)):
            return {}
        known = {"llm_ttft": end.data.get("ttft_ms"), "llm_duration": end.duration_ms}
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
        self.ended = event
        if event.status == "ok":
            self._end_turn(event)
        else:
            self._add("error", event, {"text": failure_of(event)})
        self._enter("ended", event)

    def _end_turn(self, event: Event) -> None:
        """A program that has said nothing itself is taken to mean what its model said."""
        if self._model and not self._has_answered:
            self._say(event, {"text": text_of(self._recording.result(self._model))})
        self._model = None

    def _enter(self, state: str, event: Event) -> None:
        self._add("state", event, {"from": self.state, "to": state})
        self.state = state


def failure_of(end: Event) -> str:
    if end.status == "crashed":
        return "The agent's process died."
    return end.data.get("error") or f"The agent ended with {describe_outcome(end.number, None)}."


def _names_in(tool: Any) -> list[str]:
    """Each provider wraps a tool's name in its own way."""
    if isinstance(tool, list):
        return [name for each in tool for name in _names_in(each)]
    if not isinstance(tool, dict):
        return []
    return [str(tool["name"])] if "name" in tool else _names_in(list(tool.values()))
