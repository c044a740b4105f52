"""`agentdb approve` and `deny`."""

import getpass
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from agentdb.cli.fork import report_fork
from agentdb.cli.options import db_option, json_option, open_run
from agentdb.cli.rerun_options import rerun_options
from agentdb.core.edits import parse_json
from agentdb.launch.answering import answer_question
from agentdb.launch.request import Options
from agentdb.render.output import print_json, remark


def _answering(command: Callable[..., None]) -> Callable[..., None]:
    step = click.option("--step", type=int, metavar="N", help="Which question, if it has several.")
    command = rerun_options(refused=1)(json_option(db_option(command)))
    return click.argument("run", required=False)(step(command))


@click.command()
@click.option("--value", metavar="JSON", help="What `agentdb.ask()` returns, in place of true.")
@_answering
def approve(value: str | None, **rest: Any) -> None:
    """Say yes to what a suspended run has asked.

    If its process is gone, the run carries on here in a fork, and this exits as that does.

    \b
    Example:
      agentdb approve last --value '{"limit": 500}'
    """
    _answer(True, True if value is None else parse_json(value, "--value"), **rest)


@click.command()
@_answering
def deny(**rest: Any) -> None:
    """Say no to what a suspended run has asked: `agentdb.ask()` returns False.

    If its process is gone, the run carries on here in a fork, and this exits as that does.

    \b
    Example:
      agentdb deny last
    """
    _answer(False, False, **rest)


def _answer(
    approves: bool, value: Any, run: str | None, step: int | None, options: Options, as_json: bool
) -> None:
    by = "someone"
    with suppress(KeyError, OSError):
        by = getpass.getuser()
    output = sys.stderr.fileno() if as_json else None
    answered = answer_question(open_run(run), approves, value, by, step, options, output)
    question, fork = answered.question, answered.fork
    if as_json:
        print_json({**vars(question), "approved": approves, "fork": fork and fork.to_json()})
    if fork is None or fork.run:
        remark(f"{'approved' if approves else 'denied'}: {question.text}")
    if answered.is_unread:
        remark("The program has yet to read that. Should it end first, answer again.")
    if fork:
        report_fork(fork)
        sys.exit(fork.exit_code if fork.exit_code >= 0 else 128 - fork.exit_code)
