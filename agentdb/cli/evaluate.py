"""`agentdb eval`."""

import click

from agentdb.cli.options import db_option, json_option, open_run
from agentdb.cli.rerun_options import rerun_options
from agentdb.core.text import printable
from agentdb.launch.evaluate import evaluate
from agentdb.launch.request import Options
from agentdb.render.output import print_json, remark


@click.command("eval")
@click.argument("words", nargs=-1, required=True, metavar="[RUN] EXPR")
@click.option("--at", required=True, metavar="POSITION", help="A step, a label, or FILE:LINE#HIT.")
@rerun_options(refused=1)
@json_option
@db_option
def eval_command(words: tuple[str, ...], at: str, options: Options, as_json: bool) -> None:
    """Evaluate a Python expression at a position of a run, by replaying up to there.

    It sees the variables of the project's frames, innermost first. No model is called, and no
    effect is repeated.

    \b
    Examples:
      agentdb eval bad --at 8 'len(messages)'
      agentdb eval bad --at agent.py:48#2 'result'
    """
    if len(words) > 2:
        raise click.UsageError("Put the expression in quotes.")
    answer = evaluate(open_run(words[0] if words[1:] else None), at, words[-1], options)
    for warning in answer.warnings:
        remark(warning)
    if as_json:
        print_json({"value": answer.value})
    else:
        click.echo(printable(answer.shown))
