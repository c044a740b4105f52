"""`tail`: watch a run's steps as they finish."""

import json
import sys

import click

from agentdb.analysis.reading.follow import follow
from agentdb.analysis.reading.overview import step_with_values
from agentdb.cli.options import db_option, open_run
from agentdb.render import phrases
from agentdb.render.output import print_lines, terminal_width
from agentdb.render.styled import Text
from agentdb.store.recording import Recording, Step
from agentdb.store.runs import read_run


@click.command()
@click.argument("run", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each step.")
@db_option
def tail(run: str | None, as_json: bool) -> None:
    """Print a run's steps as they finish, until it ends.

    \b
    Example:
      agentdb run agent.py & sleep 1; agentdb tail
    """
    recording = open_run(run)
    for step in follow(recording.store, recording.run_id):
        if as_json:
            click.echo(json.dumps({"event": "step", **step_with_values(recording, step)}))
        else:
            print_lines(_line(recording, step))
            sys.stdout.flush()
    ended = read_run(recording.store, recording.run_id)
    if as_json:
        click.echo(json.dumps({"event": "end", **vars(ended)}))
    else:
        phrases.print_summary(ended)


def _line(recording: Recording, step: Step) -> Text:
    number = Text(f"{step.number:>4}  {'└ ' if step.start.parent_step else ''}", "dim")
    call, outcome = phrases.call_of(recording, step), phrases.outcome_of(recording, step)
    # A price may be written a moment after its step, so "unknown" would be hasty here.
    cost = Text() if step.cost_usd is None else phrases.cost_figure(step)
    marks = Text(" ".join(phrases.marks_of(step)), "yellow")
    figures = filter(None, (marks, cost, phrases.time_figure(step.duration_ms)))
    end = sum((Text("  ") + figure for figure in figures), Text())
    if (width := terminal_width()) is None:
        return number + call + Text(" → ", "dim") + outcome + end
    room = max(width - number.width - end.width, 20)
    call = call.cut(max(room // 2, room - outcome.width - 3))
    middle = (call + Text(" → ", "dim") + outcome).cut(room)
    return number + middle + " " * (room - middle.width) + end
