"""What `agentdb sql` and `agentdb query` share: their flags, and printing a result."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import wraps
from typing import Any

import click
from click.core import ParameterSource

from agentdb.cli.options import chosen_db, json_option
from agentdb.cli.progress import progress_bar
from agentdb.config import load_config
from agentdb.core.errors import BadInput
from agentdb.core.text import printable
from agentdb.render.output import print_json, print_table
from agentdb.sql.cache import Progress
from agentdb.sql.catalogue import View
from agentdb.sql.delimited import write_csv
from agentdb.sql.engines import ENGINES
from agentdb.sql.locations import is_url
from agentdb.sql.result import Result
from agentdb.sql.spark_engine import Cluster


def result_options(command: Callable[..., None]) -> Callable[..., None]:
    """Pass on `engine`, `cluster` if --on names one, and `form`: table, json or csv."""

    @click.option(
        "--engine",
        type=click.Choice(ENGINES),
        default=ENGINES[0],
        show_default=True,
        help="DuckDB is quicker over many runs, and SQLite starts sooner.",
    )
    @click.option("--on", metavar="URL", help="Run on Spark, at sc://HOST:PORT, over an export.")
    @click.option(
        "--export",
        metavar="DIR",
        help="The Parquet export, as Spark sees it. Default: AGENTDB_EXPORT, or the setting.",
    )
    @json_option
    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
    @wraps(command)
    def gathered(
        as_json: bool, as_csv: bool, on: str | None, export: str | None, **rest: Any
    ) -> None:
        if as_json and as_csv:
            raise BadInput("--json and --csv do not go together.", "Choose one.")
        form = "json" if as_json else "csv" if as_csv else "table"
        command(form=form, cluster=_cluster(on, export), **rest)

    return gathered


def _cluster(url: str | None, export: str | None) -> Cluster | None:
    context = click.get_current_context()
    if url is None:
        if export is not None:
            raise BadInput("--export says what --on reads.", "Add --on sc://HOST:PORT.")
        return None
    if context.get_parameter_source("engine") != ParameterSource.DEFAULT or chosen_db():
        raise BadInput("--on reads an export, and takes no --engine or --db.", "Leave that out.")
    export = export or os.environ.get("AGENTDB_EXPORT")
    if not export and (export := (config := load_config()).export) and not is_url(export):
        export = str(config.root / os.path.expanduser(export))
    if not export:
        raise BadInput(
            "--on needs the location of a Parquet export.",
            "Give --export DIR, or set AGENTDB_EXPORT, or `export` in [tool.agentdb].",
        )
    return context.with_resource(closing(Cluster(url, export)))


@contextmanager
def loading_bar() -> Iterator[Progress]:
    with progress_bar("runs") as draw:
        yield lambda view, done, total: draw(f"Loading {view}", done, total)


def print_result(result: Result, form: str) -> None:
    if form == "json":
        print_json(list(result.plain()))
    elif form == "csv":
        _print_csv(result)
    else:
        print_table(result.columns, result.flat().rows)


def _print_csv(result: Result) -> None:
    text = io.StringIO()
    write_csv(result, text)
    if sys.stdout.isatty():
        click.echo(printable(text.getvalue().replace("\r\n", "\n")), nl=False)
    else:  # as bytes, so that neither the locale nor Windows' line ends alter a value
        click.echo(text.getvalue().encode(), nl=False)


def print_schema(views: Iterable[View], form: str) -> None:
    if form != "table":
        columns = [(view.name, *column) for view in views for column in view.columns]
        print_result(Result(("view", "column", "type", "description"), columns), form)
        return
    for view in views:
        click.echo(f"{click.style(view.name, bold=True)}: {view.description}")
        print_table(("column", "type", "description"), view.columns)
        click.echo()
