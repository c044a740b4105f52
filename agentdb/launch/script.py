"""A recorded conversation, read as a script for a fork that has no program to execute."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agentdb.core.messages import Message, ToolRequest, tool_requests
from agentdb.core.values import encode, to_json
from agentdb.store.recording import Recording, Step


@dataclass
class Call:
    name: str
    args: dict[str, Any]
    id: str


def result_message(call: Call, result: Any, error: str | None) -> Message:
    content = result if isinstance(result, str) else to_json(encode(result))
    if error is not None and result is None:
        content = f"Error: {error}"
    return {"role": "tool", "content": content, "call_id": call.id, "name": call.name}


def _requests(made: list[tuple[str, Any]], asked: list[ToolRequest]) -> list[ToolRequest | None]:
    """What each call answers. Parallel calls start in any order, so arguments go before order."""
    waiting = list(asked)
    found: list[ToolRequest | None] = [None] * len(made)
    for exact in (True, False):
        for nth, (name, args) in enumerate(made):
            fits = (r for r in waiting if r.name == name and (r.args == args or not exact))
            if found[nth] is None and (request := next(fits, None)):
                waiting.remove(request)
                found[nth] = request
    return found


def with_calls(
    reply: Message | None, step: int, made: list[tuple[str, Any]] | None = None
) -> tuple[Message, list[Call]]:
    """A reply whose every call has an id, and those calls. `made` are the ones that really ran."""
    content = reply.get("content") if reply else None
    parts = (
        list(content)
        if isinstance(content, list)
        else [{"type": "text", "text": content}] * bool(content)
    )
    asked = tool_requests(parts)
    calls = []
    made = [(call.name, call.args) for call in asked] if made is None else made
    for nth, ((name, args), request) in enumerate(zip(made, _requests(made, asked), strict=True)):
        args = args if isinstance(args, dict) else {"input": args}
        calls.append(Call(name, args, (request and request.id) or f"call_{step}_{nth}"))
    if [call.id for call in calls] == [request.id for request in tool_requests(parts)]:
        return reply or {"role": "assistant", "content": ""}, calls
    rest = [part for part in parts if not tool_requests([part])]
    written = [{"type": "tool_call", "id": c.id, "name": c.name, "args": c.args} for c in calls]
    return {"role": "assistant", "content": rest + written}, calls


@dataclass
class Turn:
    """A model call and the tool calls that followed it. A trace may begin with tools."""

    model: Step | None
    tools: list[Step]


class Script:
    def __init__(self, recording: Recording, at: Step) -> None:
        self._recording = recording
        self._at = at
        turns = list(self._turns())
        first = next(n for n, turn in enumerate(turns) if at is turn.model or at in turn.tools)
        # The turn that holds the fork's step, and those after it.
        self.turns = turns[first:]

    def _turns(self) -> Iterator[Turn]:
        """Leaves out what happened inside other tools than the ones around the fork's step."""
        around = {step.number for step in self._recording.ancestors(self._at)}
        turn = Turn(None, [])
        for step in self._recording.steps.values():
            outer = {s.number for s in self._recording.ancestors(step) if s.kind != "model"}
            if not outer <= around or (step.number in around and step.kind != "model"):
                continue
            if step.kind == "model":
                yield turn
                turn = Turn(step, [])
            elif step.kind == "tool":
                turn.tools.append(step)
        yield turn

    def opening(self) -> list[Message]:
        """What the model had been given when the first turn began."""
        recording, turn = self._recording, self.turns[0]
        if turn.model:
            return [recording.message(event) for event in recording.context(turn.model.start)]
        said = [recording.message(event) for event in recording.messages.values()]
        end = next(
            (n for n, m in enumerate(said) if m["role"] not in ("system", "user")), len(said)
        )
        return said[:end]

    def said_before(self, turn: Turn) -> list[Message]:
        """What a person added just before a later turn."""
        assert turn.model is not None
        context = self._recording.context(turn.model.start)
        fresh = (e for e in context if e.step == turn.model.number and e.name == "user")
        return [self._recording.message(event) for event in fresh]

    def reply(self, turn: Turn, step: int) -> tuple[Message, list[Call]]:
        recording = self._recording
        content = recording.result(turn.model) if turn.model else None
        made = [(tool.name, recording.store.value(tool.start)) for tool in turn.tools]
        return with_calls(
            {"role": "assistant", "content": content} if content else None, step, made
        )

    def tool_specs(self) -> list[Any]:
        """The tools that the model was offered, if the trace has them in OpenAI's form."""
        model = next((turn.model for turn in self.turns if turn.model), None)
        tools = self._recording.input(model.start).get("tools") if model else None
        listed = tools if isinstance(tools, list) else []
        return [
            each
            for each in listed
            if isinstance(each, dict) and isinstance(each.get("function"), dict)
        ]
