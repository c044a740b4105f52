"""Changing a run: edits, answers and forks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agentdb.core.edits import json_or_text
from agentdb.core.errors import BadInput, Refused
from agentdb.core.positions import step_number
from agentdb.core.text import count
from agentdb.core.values import JsonObject
from agentdb.render.output import print_block, print_heading
from agentdb.render.session_text import applied_text, edit_text
from agentdb.store.questions import Question
from agentdb.tui.desk import Desk
from agentdb.tui.rows import Action, Consent, Menu


def editing(desk: Desk, key: str, label: str, words: str, op: str, **given: Any) -> Action:
    return Action(key, label, lambda _: _edit(desk, {"op": op, **given}), words)


def asking(
    desk: Desk, key: str, label: str, words: str, op: str, field: str, **given: Any
) -> Action:
    """An edit with one field for the person to fill in."""
    is_json = field in ("value", "args")
    hints = {"amount": "Such as $0.50, 30s or 2m", "args": "A JSON object, merged over them"}

    def run(typed: str) -> None:
        _edit(desk, {"op": op, **given, field: json_or_text(typed) if is_json else typed})

    return Action(
        key, label, run, words, hints.get(field, "JSON, or plain text" if is_json else "Text")
    )


def assigning(desk: Desk) -> Action:
    def run(typed: str) -> None:
        name, has_value, value = typed.partition("=")
        if not has_value:
            raise BadInput(f"{typed!r} is not NAME=VALUE.")
        _edit(desk, {"op": "set-local", "name": name.strip(), "value": json_or_text(value.strip())})

    return Action("", "", run, "set any variable by name", "NAME=VALUE, or OBJECT.NAME=VALUE")


def _edit(desk: Desk, edit: JsonObject) -> None:
    desk.where = desk.session.edit(edit)
    if desk.where.get("applied"):
        return desk.say(applied_text(edit).capitalize(), "yellow")
    how = "f forks with it" if desk.session.past else "it applies when the program goes on"
    desk.say(f"Pending: {edit_text(edit)}; {how}.", "yellow")


def drop_edits(desk: Desk) -> None:
    dropped = len(desk.where["pending"])
    desk.session.drop_edits()
    desk.say(f"Dropped {count(dropped, 'pending edit')}.")


def answers(desk: Desk) -> Menu:
    if not (question := desk.navigator.waits_for(desk.where)):
        raise Refused("The program is not asking anything.")
    if not desk.where["question"] or not desk.where["pid"]:
        asked = Question(desk.where["run_id"], question["step"], question["text"])
        raise Refused(f"Answer from a shell: {asked.command('approve')}, or deny.")

    def reply(words: str, make: Callable[[str], Any]) -> Action:
        def answer(typed: str) -> None:
            desk.go(lambda: desk.session.answer(make(typed), question))

        return Action("", "", answer, words)

    choices = [reply("approve", lambda _: "approve"), reply("deny", lambda _: "deny")]
    valued = reply("approve with a value", lambda t: {"type": "approve", "value": json_or_text(t)})
    if question["kind"] == "ask":
        choices.append(replace(valued, asks="JSON, or plain text"))
    return Menu(question["text"], choices)


def offer_fork(desk: Desk) -> Consent:
    position = desk.navigator.check_fork()
    where = position if step_number(position) is None else f"step {position}"

    def write() -> None:
        print_block(
            f"The program is replayed up to {where}. From "
            "there it really runs: models are called and billed, and tools have their effects. "
            "This run is left as it is."
        )
        print_heading(count(len(desk.where["pending"]), "pending edit"))
        for edit in desk.where["pending"]:
            print_block(edit_text(edit), "  ")

    def fork(_: str) -> None:
        desk.where = desk.navigator.fork()

    return Consent(desk.page("Fork from here?", write), Action("", "", fork))
