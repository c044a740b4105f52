"""A query in DuckDB's dialect, checked and put into Spark's."""

import logging
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from agentdb.core.errors import BadInput
from agentdb.sql import faults
from agentdb.sql.catalogue import VIEWS, View

_WRITING: Final = (exp.DML, exp.DDL, exp.Into, exp.Command)
_REACHING_OUT: Final = {"reflect", "try_reflect", "java_method", "identifier"}
_LARGEST_LIMIT: Final = 2**31 - 1

# It warns of each statement that it does not know, all of which are refused here.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


class Translation(NamedTuple):
    sql: str
    parameters: dict[str, Any]  # to bind to its `:name`s
    views: list[View]


def translate(sql: str, parameters: Mapping[str, Any]) -> Translation:
    faults.check_text(sql)
    try:
        tree = _parse(sql)
        views, values = _views(tree, sql), _values(tree, parameters)
        _keep_meaning(tree)
        text = tree.sql("spark", unsupported_level=ErrorLevel.RAISE, comments=False, identify=True)
    except ParseError as error:
        near = f" near `{error.errors[0]['highlight']}`" if error.errors else ""
        raise _untranslatable(f"it cannot be parsed{near}") from None
    except (SqlglotError, RecursionError) as error:
        raise _untranslatable(str(error)) from None
    return Translation(text, values, views)


def _untranslatable(why: str) -> BadInput:
    return BadInput(
        f"The query cannot be translated for Spark: {why.rstrip('.')}.",
        "Write a SELECT in DuckDB's dialect. Without --on, DuckDB itself runs it.",
    )


def _parse(sql: str) -> exp.Query:
    parsed = sqlglot.parse(sql, "duckdb")
    trees = [tree for tree in parsed if tree and not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1:
        raise faults.not_one_statement()
    [tree] = trees
    if not isinstance(tree, exp.Query):
        if tree.find(exp.DML, exp.DDL):
            raise faults.not_read_only()
        raise _untranslatable("it is not a SELECT")
    called = {call.name.lower() for call in tree.find_all(exp.Anonymous)}
    if tree.find(*_WRITING) or called & _REACHING_OUT:
        raise faults.not_read_only()
    return tree


def _views(tree: exp.Query, sql: str) -> list[View]:
    own, names = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}, set()
    for table in tree.find_all(exp.Table):
        name = table.name.lower()
        if isinstance(table.this, exp.GenerateSeries):
            continue
        # Spark would read parquet.`/any/path`, or a table of its own catalogue.
        if table.db or not isinstance(table.this, exp.Identifier):
            raise faults.not_read_only()
        if name == "content" and name not in own:
            raise BadInput(
                "An export has no `content` table.", "The views hold their long values in full."
            )
        if name not in own and name not in VIEWS:
            raise faults.bad_query("Spark", f"no such table: {table.name}", sql)
        names.add(name)
    return [view for view in VIEWS.values() if view.name in names - {"content"}]


def _values(tree: exp.Query, parameters: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for placeholder in tree.find_all(exp.Placeholder):
        if (name := placeholder.name) not in parameters:
            raise BadInput(
                f"The query has no value for {placeholder.sql('duckdb')}.",
                "Parameters are written $name, in a file that `agentdb query` runs.",
            )
        value = parameters[name]
        if isinstance(placeholder.parent, exp.Limit) and isinstance(value, int):
            name, value = f"{name}__rows", min(value, _LARGEST_LIMIT)
            placeholder.set("this", name)
        values[name] = value
    return values


def _keep_meaning(tree: exp.Query) -> None:
    """Mend, or refuse, what sqlglot would turn into a query with other rows."""
    for like in list(tree.find_all(exp.Like, exp.ILike)):
        if not isinstance(like.parent, exp.Escape):  # only to Spark is a backslash an escape
            one, two = exp.Literal.string("\\"), exp.Literal.string("\\\\")
            like.set("expression", exp.func("replace", like.expression, one, two))
    for select in tree.find_all(exp.Select):
        if select.args.get("qualify") and select.is_star:
            raise _untranslatable("with QUALIFY, name the columns instead of *")
    if any(not _is_operand(found) for found in tree.find_all(exp.JSONExtract)):
        raise _untranslatable("Spark has no JSON type for -> and json_extract, so use ->>")


def _is_operand(found: exp.JSONExtract) -> bool:
    """As in `args -> 'a' ->> 'b'`, where the JSON is only passed on."""
    return isinstance(found.parent, exp.JSONExtract | exp.JSONExtractScalar)
