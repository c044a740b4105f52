"""`agentdb sql`."""

import io
import sys

import click

from agentdb.analysis.sql import ENGINES, VIEWS, Result, query
from agentdb.analysis.sql.delimited import write_csv
from agentdb.cli.options import db_option, json_option, open_store
from agentdb.cli.output import print_json, print_table
from agentdb.cli.progress import progress_bar
from agentdb.core.errors import BadInput
from agentdb.core.text import decode_file, printable


@click.command()
@click.argument("text", metavar="QUERY", required=False)
@click.option(
    "--engine",
    type=click.Choice(ENGINES),
    default=ENGINES[0],
    show_default=True,
    help="DuckDB is quicker over many runs, and SQLite starts sooner.",
)
@click.option("--schema", is_flag=True, help="Describe every view and column.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@db_option
def sql(text: str | None, engine: str, schema: bool, as_json: bool, as_csv: bool) -> None:
    """Run one read-only SQL query. With `-` as QUERY, read it from stdin.

    \b
    Examples:
      agentdb sql "SELECT model, sum(billed_usd) FROM model_calls GROUP BY model"
      agentdb sql "SELECT run_id, step FROM tool_calls WHERE result ->> 'cur' = 'jpy'"
      agentdb sql - --csv < report.sql
      agentdb sql --schema
    """
    if as_json and as_csv:
        raise BadInput("--json and --csv do not go together.", "Choose one.")
    if schema == (text is not None):
        raise BadInput(
            "Give either a query or --schema.", 'For example: agentdb sql "SELECT * FROM runs"'
        )
    if text is not None:
        store = open_store()
        with progress_bar("runs") as draw:
            source = _read_stdin() if text == "-" else text
            result = query(
                store,
                source,
                engine=engine,
                progress=lambda view, *done: draw(f"Loading {view}", *done),
            )
    elif as_json or as_csv:
        columns = [(view.name, *column) for view in VIEWS.values() for column in view.columns]
        result = Result(("view", "column", "type", "description"), columns)
    else:
        _print_schema()
        return
    if as_json:
        print_json(list(result.plain()))
    elif as_csv:
        _print_csv(result)
    else:
        print_table(result.columns, result.flat().rows)


def _read_stdin() -> str:
    try:
        return decode_file(sys.stdin.buffer.read())
    except UnicodeError:
        raise BadInput("The query on stdin is not text.", "Save it as UTF-8.") from None


def _print_csv(result: Result) -> None:
    text = io.StringIO()
    write_csv(result, text)
    if sys.stdout.isatty():
        click.echo(printable(text.getvalue().replace("\r\n", "\n")), nl=False)
    else:  # as bytes, so that neither the locale nor Windows' line ends alter a value
        click.echo(text.getvalue().encode(), nl=False)


def _print_schema() -> None:
    for view in VIEWS.values():
        click.echo(f"{click.style(view.name, bold=True)}: {view.description}")
        print_table(("column", "type", "description"), view.columns)
        click.echo()
