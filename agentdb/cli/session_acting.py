"""The verbs of `agentdb session` that move or change the program."""

import math
from pathlib import Path
from typing import Any

import click

from agentdb.cli.rerun_options import with_options
from agentdb.cli.session_verb import TAKES_TEXT, verb
from agentdb.core.edits import OPS, json_or_text, parse_json
from agentdb.core.errors import BadInput
from agentdb.core.limits import limit_of
from agentdb.core.values import JsonObject
from agentdb.debug.keeping import save_checkpoint
from agentdb.debug.session import Session
from agentdb.launch.request import Options
from agentdb.render import session_text as text
from agentdb.render.output import print_lines, remark

for _name, _help in {
    "step": "Go to the next statement, in any thread or task.",
    "next": "Go to the next statement of this function, over any calls.",
    "in": "Go to the next statement of this thread or task, into any call.",
    "out": "Go on until this function has returned.",
    "back": "Go back one recorded statement, step or stop.",
}.items():

    def _move(session: Session, move: str = _name) -> JsonObject:
        return session.move(move)

    _move.__doc__ = _help
    verb(_name, text.print_where)(_move)


@verb("continue", text.print_where)
@with_options
def _continue(session: Session, options: Options) -> JsonObject:
    """Let the program run to its next breakpoint. From the past, this makes a fork.

    It exits 0 once the program is on its way. `wait` tells where it stops, or that it has ended.
    """
    session.permit(options)
    return session.move("continue")


@verb("rewind", text.print_where, "6")
@click.argument("position")
def _rewind(session: Session, position: str) -> JsonObject:
    """Go to a step, a label, FILE:LINE#HIT, `start` or `end` of the recording."""
    return session.rewind(position)


@verb("pause", text.print_where)
def _pause(session: Session) -> JsonObject:
    """Stop the program at its next statement."""
    return session.pause()


@verb("wait", text.print_where, "--for 5m")
@click.option("--for", "limit", metavar="5m", help="Give up after this long.")
def _wait(session: Session, limit: str | None) -> JsonObject:
    """Wait until the program stops, asks something, or ends."""
    return session.where(math.inf if limit is None else limit_of("time", limit))


@verb("set", text.print_where, "paid 0", **TAKES_TEXT)
@click.argument("name")
@click.argument("value")
def _set(session: Session, name: str, value: str) -> JsonObject:
    """Set NAME, FUNC.NAME or OBJECT.NAME to JSON or plain text."""
    return session.edit({"op": "set-local", "name": name, "value": json_or_text(value)})


def _print_edit(found: JsonObject | list[JsonObject]) -> None:
    text.print_edits(found) if isinstance(found, list) else text.print_where(found)


@verb("edit", _print_edit, **TAKES_TEXT)
@click.argument("op", required=False, metavar="[OP | JSON | drop]")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[--FIELD VALUE]...")
@click.option("--drop", is_flag=True, help="Drop the pending edits.")
def _edit(session: Session, op: str | None, words: tuple[str, ...], drop: bool) -> Any:
    """Make an edit, which is pending until the program goes on. Alone, list what this stop takes.

    `set-branch-result` needs no stop: a program that is running takes it at once.

    \b
    Examples:
      agentdb session edit append-message --text 'Write up what you have.'
      agentdb session edit set-guard-limit --guard research --amount 0.75
    """
    if drop or op == "drop":
        return session.drop_edits()
    if op is None:
        return session.edits()
    is_json = op.lstrip().startswith("{")
    return session.edit(parse_json(op, "The edit") if is_json else _edit_from(op, list(words)))


def _edit_from(op: str, words: list[str]) -> JsonObject:
    """Fields are given by flag, or in their order."""
    types = {name.rstrip("?"): kind for name, kind in OPS.get(op, {}).items()}
    edit: JsonObject = {"op": op}
    while words and op in OPS:
        name, has_value, value = (word := words.pop(0)).removeprefix("--").partition("=")
        if not word.startswith("--"):
            name, value = next((each for each in types if each not in edit), word), word
        elif not has_value:
            if not words:
                raise BadInput(f"{word} needs a value.")
            value = words.pop(0)
        given = value if types.get(name) is str else json_or_text(value)
        if name in edit and edit[name] != given:
            raise BadInput(f"--{name} takes one value, and was given different ones.")
        edit[name] = given
    return edit


@verb("answer", text.print_where, **TAKES_TEXT)
@click.argument("reply", metavar="JSON")
def _answer(session: Session, reply: str) -> JsonObject:
    """Answer a guard that has tripped, or `agentdb.ask()`.

    \b
    Examples:
      agentdb session answer '{"type": "approve"}'
      agentdb session answer '{"type": "reject"}'
    """
    return session.answer(json_or_text(reply))


@verb("checkpoint", lambda found: print_lines(found["position"]), "before-refund")
@click.argument("label", default="checkpoint")
def _checkpoint(session: Session, label: str) -> JsonObject:
    """Name this stop, for `rewind`, `fork --at` and `eval --at`."""
    return {"position": session.checkpoint(label)}


@verb("save", lambda saved: remark(f"saved {saved['position']} of {saved['run_id']}."), "stop.json")
@click.argument("file", type=Path)
def _save(session: Session, file: Path) -> JsonObject:
    """Write this position to a checkpoint file."""
    return save_checkpoint(session, file)
