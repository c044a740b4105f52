"""`export`: runs in a form to share, or to open in another tool."""

import sys

import click

from agentdb.analysis.export import FORMATS, export_file, format_of
from agentdb.analysis.export import export as export_to
from agentdb.cli.options import db_option, open_run
from agentdb.cli.output import remark
from agentdb.core.text import count
from agentdb.formats.references import as_trace_file


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option(
    "--to",
    type=click.Choice(list(FORMATS)),
    help="The format. Default: what the ending of -o suggests, or jsonl.",
)
@click.option(
    "-o", "--output", metavar="PATH", help="Write here instead of stdout. A .gz is compressed."
)
@db_option
def export(runs: tuple[str, ...], to: str | None, output: str | None) -> None:
    """Write runs as a trace file, a report, a diagram or a web page.

    Only jsonl loses nothing. Given two runs, the html page also shows their diff.

    \b
    Examples:
      agentdb export -o run.jsonl.gz
      agentdb export good bad -o compare.html
      agentdb export monday.jsonl --to md
    """
    to = to or format_of(output)
    recordings = [open_run(reference) for reference in runs or [None]]
    if output is None or output == "-":
        export_to(recordings, to, sys.stdout.buffer)
        return
    sources = [file[0] for file in map(as_trace_file, runs) if file]
    export_file(recordings, to, output, sources=sources)
    remark(f"wrote {count(len(recordings), 'run')} to {output} as {to}")
