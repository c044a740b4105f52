"""The verbs of `agentdb session` that only look."""

from functools import partial
from typing import Any

import click

from agentdb.cli.rerun_options import with_options
from agentdb.cli.session_verb import TAKES_TEXT, verb
from agentdb.core.errors import Refused
from agentdb.core.values import JsonObject
from agentdb.debug.session import Session
from agentdb.launch.request import Options
from agentdb.render import session_text as text
from agentdb.render.output import print_block, print_lines, remark

_frame_option = click.option("--frame", default=0, metavar="N", help="The frame, as in `stack`.")
_branch_option = click.option("--branch", type=int, metavar="STEP", help="Look inside this branch.")


def _lines(show: Any, otherwise: str, rows: list[JsonObject]) -> None:
    print_lines(*map(show, rows)) if rows else remark(otherwise)


@verb("where", text.print_where)
def _where(session: Session) -> JsonObject:
    """Say where the program is, what it is waiting on, and what to do next."""
    return session.where()


@verb("stack", text.print_stack)
@_branch_option
def _stack(session: Session, branch: int | None) -> list[JsonObject]:
    """List the frames, innermost first."""
    return session.stack(branch)


@verb("frame", text.print_frame, "1")
@click.argument("number", default=0, metavar="[N]")
@click.option("--globals", "is_global", is_flag=True, help="Its module's variables.")
@_branch_option
def _frame(session: Session, number: int, is_global: bool, branch: int | None) -> JsonObject:
    """Show a frame's variables."""
    variables = session.variables(number, "globals" if is_global else "locals", branch=branch)
    return {**next(iter(session.stack(branch)[number:]), {}), "variables": variables}


@verb("eval", lambda found: print_block(found["shown"]), "'len(messages)'", **TAKES_TEXT)
@click.argument("expression", metavar="EXPR")
@_frame_option
@_branch_option
@with_options
def _eval(
    session: Session, expression: str, frame: int, branch: int | None, options: Options
) -> JsonObject:
    """Evaluate an expression here, in the program's language. In the past, that takes a replay."""
    session.permit(options)
    return session.evaluate(expression, frame, branch)


_THREADS = ("thread", "model", "span", "messages", "step", "active")


@verb("threads", lambda rows: text.print_rows(rows, "No model has been asked yet.", *_THREADS))
def _threads(session: Session) -> list[JsonObject]:
    """List the conversations."""
    return list(session.where(shown=False)["conversations"])


@verb("thread", text.print_messages, "--last 4")
@click.argument("number", type=int, required=False, metavar="[N]")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the last N messages.")
def _thread(session: Session, number: int | None, last: int | None) -> list[JsonObject]:
    """Show a conversation's messages. Default: the active one."""
    messages = [{"index": n, **each} for n, each in enumerate(session.messages(number))]
    return messages[-(last or 0) :]


@verb("branches", partial(_lines, text.branch_text, "No step is in flight."))
def _branches(session: Session) -> list[JsonObject]:
    """List the steps in flight."""
    return list(session.where(shown=False)["branches"])


def _print_branch(found: JsonObject) -> None:
    text.print_stack(found["stack"])
    text.print_frame(found)


@verb("branch", _print_branch, "4")
@click.argument("step", type=int)
def _branch(session: Session, step: int) -> JsonObject:
    """Show the stack and variables of a step in flight."""
    stack = session.stack(step)
    return {
        "step": step,
        "stack": stack,
        "variables": session.variables(branch=step) if stack else [],
    }


@verb("guards", partial(_lines, text.guard_text, "No guard is in force."))
def _guards(session: Session) -> list[JsonObject]:
    """Show each guard's spend against its budget."""
    return list(session.where(shown=False)["guards"])


@verb("source", text.print_source)
@click.option("--context", default=5, type=click.IntRange(0), metavar="N", help="Lines each side.")
def _source(session: Session, context: int) -> list[JsonObject]:
    """Show the source around the current line."""
    where = session.where(shown=False)
    if not where["file"]:
        raise Refused("The program is at no line of the project.", "`where` says what it is doing.")
    lines = session.source(where["file"], where["line"], context)
    return [each | {"current": each["line"] == where["line"]} for each in lines]


_CHECKPOINTS = ("position", "kind", "after_step", "file", "line")


@verb("checkpoints", lambda rows: text.print_rows(rows, "Only the steps, so far.", *_CHECKPOINTS))
def _checkpoints(session: Session) -> list[JsonObject]:
    """List the labels and stops that `rewind` takes. It takes any step's number too."""
    return session.checkpoints()
