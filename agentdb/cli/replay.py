"""`agentdb replay`."""

import sys
from typing import TYPE_CHECKING

import click

from agentdb.cli.options import condition_option, db_option, json_option, open_run, open_store
from agentdb.cli.progress import progress_bar
from agentdb.cli.rerun_options import rerun_options
from agentdb.core.errors import BadInput
from agentdb.core.text import count
from agentdb.launch.replay import describe_outcome, replay
from agentdb.launch.request import Options
from agentdb.render.output import (
    print_block,
    print_heading,
    print_json,
    print_lines,
    print_table,
    remark,
)

if TYPE_CHECKING:
    from agentdb.experiments.replay_all import Checked, Replays


@click.command("replay")
@click.argument("run", required=False)
@condition_option("--where", "Replay all these runs.")
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="With --where, replay this many runs at a time. Default: 1.",
)
@rerun_options(refused=1)
@json_option
@db_option
def replay_command(
    run: str | None, where: str | None, jobs: int | None, options: Options, as_json: bool
) -> None:
    """Execute a run again with today's code, serving every step from the recording.

    No model is called and no tool runs. Exits 0 if the run is reproduced, whatever the program's
    own exit code, and 1 if it diverges, as when changed code no longer prints a line that it did.
    With --json, the program's output goes to stderr.

    With --where, the programs' output is not shown, and it exits 1 if any run diverges or is
    refused.

    \b
    Examples:
      agentdb replay bad
      agentdb replay bad --log agent.py:48 'paid so far: {paid}'
      agentdb replay --where tag:suite=golden --jobs 4
    """
    if where is not None:
        if run is not None:
            raise BadInput(f"Both a run, {run}, and --where were given.", "Give one or the other.")
        sys.exit(0 if _replay_all(where, jobs or 1, options, as_json) else 1)
    if jobs is not None:
        raise BadInput("--jobs is for replaying many runs.", "Choose them with --where CONDITION.")
    result = replay(open_run(run), options, sys.stderr.fileno() if as_json else None)
    if as_json:
        print_json(result.to_json())
    for text in result.remarks:
        remark(text)
    if result.divergence:
        remark(str(result.divergence))
        sys.exit(1)
    remark(
        f"replayed {result.run.label}: {count(result.served, 'step')} served from the recording, "
        f"{describe_outcome(result.exit_code, None)}."
    )


def _replay_all(where: str, jobs: int, options: Options, as_json: bool) -> bool:
    from agentdb.experiments.replay_all import replay_all  # conditions bring in the SQL engines

    with progress_bar("runs") as draw:
        replays = replay_all(
            open_store(), where, options, jobs, lambda done, total: draw("Replaying", done, total)
        )
    if as_json:
        print_json(replays.to_json())
    else:
        _print_replays(replays)
    for warning, times in replays.warnings.items():
        remark(f"in {count(times, 'run')}: {warning}")
    counts = replays.counts
    tally = ", ".join(f"{number:,} {status}" for status, number in counts.items() if number)
    checked = counts["reproduced"] or replays.groups
    remark(f"{count(len(replays.runs), 'run')}: {tally}.{'' if checked else ' None was checked.'}")
    return replays.ok


def _why(checked: "Checked") -> str:
    has_other_output = checked.replay is not None and checked.replay.output is not None
    return checked.brief or ("but it printed something else" if has_other_output else "")


def _print_replays(replays: "Replays") -> None:
    rows = [(r.run.run_id, r.run.name or "", r.status, _why(r)) for r in replays.runs]
    print_table(("run", "name", "result", "why"), rows, optional=("name",))
    for first, *others in replays.groups:
        more = f" and {count(len(others), 'other run')}" if others else ""
        print_heading(f"{first.status.capitalize()}: {first.run.label}{more}")
        print_block(first.why or "", "  ")
        # A command is not wrapped, so that it can be copied.
        print_lines(*(f"  {line}" for line in (first.hint or "").splitlines()))
