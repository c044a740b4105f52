"""`agentdb replay`."""

import sys

import click

from agentdb.cli.options import db_option, json_option, open_run
from agentdb.cli.output import print_json, remark
from agentdb.cli.rerun_options import rerun_options
from agentdb.core.text import count
from agentdb.debug.preflight import Options
from agentdb.debug.replay import describe_outcome, replay


@click.command("replay")
@click.argument("run", required=False)
@rerun_options(refused=1)
@json_option
@db_option
def replay_command(run: str | None, options: Options, as_json: bool) -> None:
    """Execute a run again with today's code, serving every step from the recording.

    No model is called and no tool runs. Exits 0 if the run is reproduced, whatever the program's
    own exit code, and 1 if it diverges. With --json, the program's output goes to stderr.

    \b
    Examples:
      agentdb replay bad
      agentdb replay bad --log agent.py:48 'paid so far: {paid}'
    """
    result = replay(open_run(run), options, sys.stderr.fileno() if as_json else None)
    if as_json:
        print_json(result.to_json())
    if result.divergence:
        remark(str(result.divergence))
        sys.exit(1)
    remark(
        f"replayed {result.run.label}: {count(result.served, 'step')} served from the recording, "
        f"{describe_outcome(result.exit_code, None)}."
    )
