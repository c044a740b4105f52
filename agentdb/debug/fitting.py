"""Fitting edits to the run that they are to change."""

import json
from collections.abc import Sequence
from dataclasses import replace

from agentdb.core.edits import OF_A_STEP, Edit
from agentdb.core.errors import BadInput
from agentdb.core.events import EDIT, EDIT_APPLIED
from agentdb.core.messages import assistant_message
from agentdb.store.recording import Recording, Step


def fit_edits(recording: Recording, at: Step, edits: Sequence[Edit]) -> list[Edit]:
    """The edits that a fork makes: those of the run that it forks, then its own."""
    own = [_fitted(recording, at, replace(edit, step=at.number)) for edit in edits]
    decided = [edit.step for edit in own if edit.op in OF_A_STEP]
    if twice := next((step for step in decided if decided.count(step) > 1), None):
        ops = " and ".join(edit.op for edit in own if edit.op in OF_A_STEP and edit.step == twice)
        raise BadInput(f"Step {twice} can take only one of {ops}.")
    earlier = _earlier_edits(recording, at.number)
    return [*(e for e in earlier if e.op not in OF_A_STEP or e.step not in decided), *own]


def _earlier_edits(recording: Recording, at: int) -> list[Edit]:
    applied = {event.number: event for event in recording.events(EDIT_APPLIED)}
    edits = []
    for event in recording.events(EDIT):
        edit = Edit(event.name or "", recording.store.value(event), event.step or 0, inherited=True)
        if (when := applied.get(event.number)) is None:
            continue
        if (when.step or 0) < at:
            edit.applied = {"step": when.step, **when.data}
        if edit.op in OF_A_STEP:
            request = (step := recording.step(edit.step)).asked or step.start
            edit.expects = [step.kind, request.name or ""]
        edits.append(edit)
    return edits


def _fitted(recording: Recording, at: Step, edit: Edit) -> Edit:
    if edit.op == "set-branch-result":
        return _fitted_to_step(_branch(recording, at, edit.detail["branch"]), edit)
    if edit.op in OF_A_STEP:
        return _fitted_to_step(at, edit)
    models = [step for step in recording.steps.values() if step.kind == "model"]
    if edit.op == "remove-tool":
        tool = edit.detail["tool"]
        settings = {step.start.content or step.start.value: step.start for step in models}
        quoted = json.dumps(tool, ensure_ascii=False)
        if not any(quoted in (recording.store.text(start) or "") for start in settings.values()):
            raise BadInput(
                f"No model request of {recording.run.label} offers a tool called {tool!r}."
            )
    return edit


def _branch(recording: Recording, at: Step, number: int) -> Step:
    step = recording.step(number)
    ended_before = step.end is not None and step.end.seq < at.start.seq
    if ended_before or step in recording.ancestors(at):
        raise BadInput(
            f"At step {at.number}, {step} is not a parallel step in flight.",
            f"To change its result: --at {number} --result JSON",
        )
    return step


def _fitted_to_step(step: Step, edit: Edit) -> Edit:
    if step.observed:
        raise BadInput(
            f"Cannot edit {step}: it was only seen in the conversation, and no function was found.",
            "Record again with --tool MODULE:FUNC, or decorate the function with @agentdb.tool.",
        )
    if step.kind == "model" and "value" in edit.detail:
        try:
            assistant_message(edit.detail["value"])
        except ValueError as why:
            raise BadInput(
                f"Step {step.number} is a model call, and that result is not a reply: {why}.",
                """Give text, or a message: '{"tool_calls": [{"name": "search", "args": {}}]}'""",
            ) from None
    if step.kind == "http" and edit.detail.get("args", {}).keys() - {"method", "url", "body"}:
        raise BadInput(f"The arguments of {step} are method, url and body.")
    if step.kind == "model" and "stream" in edit.detail.get("args", {}):
        raise BadInput("An edit cannot change `stream`: the program could not read the reply.")
    return replace(
        edit, step=step.number, expects=[step.kind, (step.asked or step.start).name or ""]
    )
