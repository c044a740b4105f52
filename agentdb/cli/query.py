"""`agentdb query`."""

from dataclasses import asdict
from typing import Any

import click

from agentdb.cli.options import db_option, open_run, open_store, parse_pairs
from agentdb.cli.results import loading_bar, print_result, result_options
from agentdb.config import load_config
from agentdb.core.errors import BadInput
from agentdb.core.text import printable
from agentdb.render.output import print_json, remark
from agentdb.sql.library import Library, run_on_cluster, run_query
from agentdb.sql.query_file import Query
from agentdb.sql.result import Result
from agentdb.sql.spark_engine import Cluster


@click.command()
@click.argument("name", required=False)
@click.option(
    "-p",
    "--param",
    "pairs",
    metavar="NAME=VALUE",
    multiple=True,
    help="Set a parameter. Repeatable.",
)
@click.option("--show", is_flag=True, help="Print the query's parameters, columns and SQL.")
@result_options
@db_option
def query(
    name: str | None,
    pairs: tuple[str, ...],
    show: bool,
    engine: str,
    cluster: Cluster | None,
    form: str,
) -> None:
    """Run a query from the library. With no NAME, list them.

    The .sql files in your project's queries/ folder are part of the library.

    \b
    Examples:
      agentdb query
      agentdb query cost_by_model
      agentdb query slowest_steps --param run=last --param limit=5
      agentdb query first_appearance --param text=jpy --json
      agentdb query retry_loops --show
      agentdb query cost_by_day --on sc://spark:15002 --export s3a://team/runs
    """
    library = Library(load_config())
    if name is None:
        if pairs or show:
            raise BadInput("--param and --show need a query's name.", "`agentdb query` lists them.")
        _list(library, form)
        return
    chosen = library.find(name)
    if show and form == "json":
        print_json({**_described(chosen), "sql": chosen.sql})
    elif show:
        click.echo(printable(chosen.sql.rstrip()))
    else:
        given = parse_pairs(pairs, "--param run=last")
        if cluster:
            result = run_on_cluster(chosen, given, cluster)
        else:
            with loading_bar() as bar:
                result = run_query(chosen, given, open_store, open_run, engine=engine, progress=bar)
        print_result(result, form)
        for key, value in () if result.rows else given.items():
            if (choices := chosen.parameters[key].choices) and value not in choices:
                remark(f"`{key}` is one of {', '.join(choices)}, and not {value!r}.")


def _list(library: Library, form: str) -> None:
    queries, faults = library.read_all()
    if form == "json":
        print_json([_described(each) for each in queries])
    else:
        rows = [(each.name, each.question, _signature(each)) for each in queries]
        print_result(Result(("name", "question", "parameters"), rows), form)
    for fault in faults:
        remark(str(fault))


def _signature(query: Query) -> str:
    return " ".join(p.name if p.required else f"[{p.name}]" for p in query.parameters.values())


def _described(query: Query) -> dict[str, Any]:
    return {
        "name": query.name,
        "question": query.question,
        "notes": query.notes,
        "parameters": [asdict(each) for each in query.parameters.values()],
        "columns": [{"name": name, "description": text} for name, text in query.columns.items()],
        "path": str(query.path),
    }
