"""`agentdb sql`."""

import sys

import click

from agentdb.cli.options import db_option, open_store
from agentdb.cli.results import print_schema, result_options
from agentdb.cli.sql_prompt import Prompt
from agentdb.core.errors import BadInput
from agentdb.core.text import decode_file
from agentdb.sql.catalogue import VIEWS
from agentdb.sql.spark_engine import Cluster


@click.command()
@click.argument("text", metavar="[QUERY]", required=False)
@click.option("--schema", is_flag=True, help="Describe every view and column.")
@result_options
@db_option
def sql(text: str | None, schema: bool, engine: str, cluster: Cluster | None, form: str) -> None:
    """Run a read-only SQL query, or open a prompt.

    With `-` as QUERY, read it from stdin. With no QUERY, open a prompt with history and
    completion, or run the statements that are piped in.

    \b
    Examples:
      agentdb sql "SELECT model, sum(billed_usd) FROM model_calls GROUP BY model"
      agentdb sql "SELECT run_id, step FROM tool_calls WHERE result ->> 'cur' = 'jpy'"
      agentdb sql - --csv < report.sql
      agentdb sql "SELECT count(*) FROM runs" --on sc://spark:15002 --export /data/runs
      agentdb sql --schema
      agentdb sql
    """
    if schema:
        if text is not None:
            raise BadInput("Give either a query or --schema.", "Leave one of them out.")
        print_schema(VIEWS.values(), form)
        return
    prompt = Prompt(cluster or open_store(), engine, form)
    if text is not None:
        prompt.answer(_read_stdin() if text == "-" else text)
    elif sys.stdin and sys.stdin.isatty():
        prompt.converse()
    else:
        prompt.run_script(_read_stdin())


def _read_stdin() -> str:
    try:
        return decode_file(sys.stdin.buffer.read()) if sys.stdin else ""
    except UnicodeError:
        raise BadInput("The query on stdin is not text.", "Save it as UTF-8.") from None
