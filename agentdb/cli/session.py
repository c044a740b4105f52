"""The verbs of `agentdb session`."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import click

from agentdb.cli import session_text as text
from agentdb.cli.edit_flags import json_or_text
from agentdb.cli.options import chosen_db, open_run
from agentdb.cli.output import print_block, print_lines, remark
from agentdb.cli.rerun_options import with_options
from agentdb.cli.session_verb import session_group, verb
from agentdb.config import load_config
from agentdb.core.edits import OPS, parse_json
from agentdb.core.errors import BadInput, Refused
from agentdb.core.limits import limit_of
from agentdb.debug.adapters.registry import list_adapters
from agentdb.debug.adapters.starting import attach_with, launch_with
from agentdb.debug.preflight import Options
from agentdb.debug.session import Session, list_programs
from agentdb.debug.session.keeping import Keeper, load_checkpoint, save_checkpoint
from agentdb.debug.session.launching import ENTRY_SECONDS, launch_python
from agentdb.debug.session.session import SETTLE_SECONDS
from agentdb.store.connection import locate

__all__ = ["session_group"]

Record = dict[str, Any]
_TEXT: Record = {"ignore_unknown_options": True}  # a value may begin with a minus
_frame_option = click.option("--frame", default=0, metavar="N", help="The frame, as in `stack`.")
_adapter_option = click.option(
    "--adapter", metavar="NAME", help="Go through this debugger. `adapters` lists them."
)
_branch_option = click.option("--branch", type=int, metavar="STEP", help="Look inside this branch.")


def _lines(show: Any, otherwise: str, rows: list[Record]) -> None:
    print_lines(*map(show, rows)) if rows else remark(otherwise)


# Beginning


@verb("list", text.print_programs, starts=True)
def _list(_: Keeper) -> list[Record]:
    """List your programs that can be attached to."""
    return list_programs()


@verb("attach", text.print_where, "48213", starts=True)
@click.argument("pid", type=int)
@click.option("--run", "run_id", metavar="ID", help="Which run, in a server that records several.")
@click.option("--idle", default="10m", metavar="10m", help="Let it go after this long unattended.")
@_adapter_option
def _attach(keeper: Keeper, pid: int, run_id: str | None, idle: str, adapter: str | None) -> Record:
    """Stop a running program at its next statement."""
    seconds = limit_of("time", idle)
    if adapter:
        session = attach_with(chosen_db(), adapter, pid, keeper.driver, idle=seconds)
    else:
        session = Session.attach(pid, keeper.driver, run_id=run_id, idle=seconds)
    keeper.keep(session, chosen=bool(adapter))
    return session.where(SETTLE_SECONDS)


@verb("launch", text.print_where, starts=True, allow_interspersed_args=False)
@_adapter_option
@click.option("--name", help="A name to refer to the run by.")
@click.option("--idle", default="10m", metavar="10m", help="Give it up after this long unattended.")
@click.argument("program")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def _launch(
    keeper: Keeper, adapter: str | None, name: str | None, idle: str, program: str, args: list[str]
) -> Record:
    """Start a program in the background, stopped at its entry. Options go before PROGRAM.

    \b
    Examples:
      agentdb session launch agent.py 5
      agentdb session launch --adapter gdb ./orders
    """
    settings: Record = {"name": name, "idle": limit_of("time", idle)}
    if adapter:
        session = launch_with(chosen_db(), adapter, program, args, keeper.driver, **settings)
    else:
        session = launch_python(chosen_db(), program, args, keeper.driver, **settings)
    keeper.keep(session, chosen=True)
    return session.where(ENTRY_SECONDS)


@verb("adapters", text.print_adapters, starts=True)
def _adapters(_: Keeper) -> list[Record]:
    """List the debuggers for other languages, and how to get those that are missing."""
    return list_adapters(load_config())


@verb("open", text.print_where, "last --at 6", starts=True)
@click.argument("run", required=False)
@click.option("--at", metavar="POSITION", help="Where to begin. Default: the start.")
@with_options
def _open(keeper: Keeper, run: str | None, at: str | None, options: Options) -> Record:
    """Step through a recorded run."""
    session = Session.open(open_run(run, to_change=True), keeper.driver, options)
    where = session.rewind(at) if at else session.where()
    keeper.keep(session, chosen=True)
    return where


# Looking


@verb("where", text.print_where)
def _where(session: Session) -> Record:
    """Say where the program is, what it is waiting on, and what to do next."""
    return session.where()


@verb("stack", text.print_stack)
@_branch_option
def _stack(session: Session, branch: int | None) -> list[Record]:
    """List the frames, innermost first."""
    return session.stack(branch)


@verb("frame", text.print_frame, "1")
@click.argument("number", default=0, metavar="[N]")
@click.option("--globals", "is_global", is_flag=True, help="Its module's variables.")
@_branch_option
def _frame(session: Session, number: int, is_global: bool, branch: int | None) -> Record:
    """Show a frame's variables."""
    variables = session.variables(number, "globals" if is_global else "locals", branch=branch)
    return {**next(iter(session.stack(branch)[number:]), {}), "variables": variables}


@verb("eval", lambda found: print_block(found["shown"]), "'len(messages)'", **_TEXT)
@click.argument("expression", metavar="EXPR")
@_frame_option
@_branch_option
@with_options
def _eval(
    session: Session, expression: str, frame: int, branch: int | None, options: Options
) -> Record:
    """Evaluate an expression here, in the program's language. In the past, that takes a replay."""
    session.permit(options)
    return session.evaluate(expression, frame, branch)


_THREADS = ("thread", "model", "span", "messages", "step", "active")


@verb("threads", lambda rows: text.print_rows(rows, "No model has been asked yet.", *_THREADS))
def _threads(session: Session) -> list[Record]:
    """List the conversations."""
    return list(session.where()["conversations"])


@verb("thread", text.print_messages, "--last 4")
@click.argument("number", type=int, required=False, metavar="[N]")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the last N messages.")
def _thread(session: Session, number: int | None, last: int | None) -> list[Record]:
    """Show a conversation's messages. Default: the active one."""
    messages = [{"index": n, **each} for n, each in enumerate(session.messages(number))]
    return messages[-(last or 0) :]


@verb("branches", partial(_lines, text.branch_text, "No step is in flight."))
def _branches(session: Session) -> list[Record]:
    """List the steps in flight."""
    return list(session.where()["branches"])


def _print_branch(found: Record) -> None:
    text.print_stack(found["stack"])
    text.print_frame(found)


@verb("branch", _print_branch, "4")
@click.argument("step", type=int)
def _branch(session: Session, step: int) -> Record:
    """Show the stack and variables of a step in flight."""
    stack = session.stack(step)
    return {
        "step": step,
        "stack": stack,
        "variables": session.variables(branch=step) if stack else [],
    }


@verb("guards", partial(_lines, text.guard_text, "No guard is in force."))
def _guards(session: Session) -> list[Record]:
    """Show each guard's spend against its budget."""
    return list(session.where()["guards"])


@verb("source", text.print_source)
@click.option("--context", default=5, type=click.IntRange(0), metavar="N", help="Lines each side.")
def _source(session: Session, context: int) -> list[Record]:
    """Show the source around the current line."""
    where = session.where()
    if not where["file"]:
        raise Refused("The program is at no line of the project.", "`where` says what it is doing.")
    lines = session.source(where["file"], where["line"], context)
    return [each | {"current": each["line"] == where["line"]} for each in lines]


_CHECKPOINTS = ("position", "kind", "after_step", "file", "line")


@verb("checkpoints", lambda rows: text.print_rows(rows, "Only the steps, so far.", *_CHECKPOINTS))
def _checkpoints(session: Session) -> list[Record]:
    """List the labels and stops that `rewind` takes. It takes any step's number too."""
    return session.checkpoints()


# Moving

for _name, _help in {
    "step": "Go to the next statement, in any thread or task.",
    "next": "Go to the next statement of this function, over any calls.",
    "in": "Go to the next statement of this thread or task, into any call.",
    "out": "Go on until this function has returned.",
    "back": "Go back one recorded statement, step or stop.",
}.items():

    def _move(session: Session, move: str = _name) -> Record:
        return session.move(move)

    _move.__doc__ = _help
    verb(_name, text.print_where)(_move)


@verb("continue", text.print_where)
@with_options
def _continue(session: Session, options: Options) -> Record:
    """Let the program run to its next breakpoint. From the past, this makes a fork."""
    session.permit(options)
    return session.move("continue")


@verb("rewind", text.print_where, "6")
@click.argument("position")
def _rewind(session: Session, position: str) -> Record:
    """Go to a step, a label, FILE:LINE#HIT, `start` or `end` of the recording."""
    return session.rewind(position)


@verb("pause", text.print_where)
def _pause(session: Session) -> Record:
    """Stop the program at its next statement."""
    return session.pause()


@verb("wait", text.print_where, "--for 5m")
@click.option("--for", "limit", metavar="5m", help="Give up after this long.")
def _wait(session: Session, limit: str | None) -> Record:
    """Wait until the program stops, asks something, or ends."""
    return session.where(math.inf if limit is None else limit_of("time", limit))


# Changing


@verb("set", text.print_where, "paid 0", **_TEXT)
@click.argument("name")
@click.argument("value")
def _set(session: Session, name: str, value: str) -> Record:
    """Set NAME, FUNC.NAME or OBJECT.NAME to JSON or plain text."""
    return session.edit({"op": "set-local", "name": name, "value": json_or_text(value)})


def _print_edit(found: Record | list[Record]) -> None:
    text.print_edits(found) if isinstance(found, list) else text.print_where(found)


@verb("edit", _print_edit, **_TEXT)
@click.argument("op", required=False, metavar="[OP | JSON | drop]")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[--FIELD VALUE]...")
@click.option("--drop", is_flag=True, help="Drop the pending edits.")
def _edit(session: Session, op: str | None, words: tuple[str, ...], drop: bool) -> Any:
    """Make an edit, which is pending until the program goes on. Alone, list what this stop takes.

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


def _edit_from(op: str, words: list[str]) -> Record:
    """Fields are given by flag, or in their order."""
    types = {name.rstrip("?"): kind for name, kind in OPS.get(op, {}).items()}
    edit: Record = {"op": op}
    while words and op in OPS:
        name, has_value, value = (word := words.pop(0)).removeprefix("--").partition("=")
        if not word.startswith("--"):
            name, value = next((each for each in types if each not in edit), word), word
        elif not has_value:
            if not words:
                raise BadInput(f"{word} needs a value.")
            value = words.pop(0)
        edit[name] = value if types.get(name) is str else json_or_text(value)
    return edit


@verb("answer", text.print_where, **_TEXT)
@click.argument("reply", metavar="JSON")
def _answer(session: Session, reply: str) -> Record:
    """Answer a guard that has tripped, or `agentdb.ask()`.

    \b
    Examples:
      agentdb session answer '{"type": "approve"}'
      agentdb session answer '{"type": "reject"}'
    """
    return session.answer(json_or_text(reply))


@verb("checkpoint", lambda found: print_lines(found["position"]), "before-refund")
@click.argument("label", default="checkpoint")
def _checkpoint(session: Session, label: str) -> Record:
    """Name this stop, for `rewind`, `fork --at` and `eval --at`."""
    return {"position": session.checkpoint(label)}


@verb("save", lambda saved: remark(f"saved {saved['position']} of {saved['run_id']}."), "stop.json")
@click.argument("file", type=Path)
def _save(session: Session, file: Path) -> Record:
    """Write this position to a checkpoint file."""
    return save_checkpoint(session, file)


@verb("load", text.print_where, "stop.json", starts=True)
@click.argument("file", type=Path)
@with_options
def _load(keeper: Keeper, file: Path, options: Options) -> Record:
    """Go to the position in a checkpoint file. `continue` then makes a fork."""
    session = load_checkpoint(file, locate(chosen_db()), keeper.driver, options)
    keeper.keep(session, chosen=True)
    return session.where()


# Ending


@verb("detach", lambda _: remark("detached."))
def _detach(session: Session) -> Record:
    """End the session. With no other driver, the program runs on, with any pending edits."""
    session.detach()
    return {"detached": session.run_id}


@verb("terminate", lambda _: remark("the program has been told to end."))
def _terminate(session: Session) -> Record:
    """End the program, as SIGTERM does."""
    session.detach(terminate=True)
    return {"terminated": session.run_id}
