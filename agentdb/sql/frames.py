"""A result as a pandas, Polars or Arrow table, typed alike whichever engine gave it."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, Final

from agentdb.core.errors import AgentdbError
from agentdb.sql import catalogue
from agentdb.sql.cells import flat_cell

Names = Sequence[str]
Rows = Sequence[tuple[Any, ...]]

_PYTHON: Final[dict[str, type]] = {
    catalogue.TEXT: str,
    catalogue.INTEGER: int,
    catalogue.FLAG: int,
    catalogue.REAL: float,
    catalogue.TIME: datetime,
    catalogue.BLOB: bytes,
}


class MissingLibrary(AgentdbError, ImportError):
    """An optional library is not installed."""


def to_pandas(names: Names, rows: Rows) -> Any:
    pandas = _load("pandas")
    # Int64, as plain int64 has no NULL and would turn into floats.
    types = {int: "Int64", float: "float64", bool: "boolean", str: "string"}
    types[datetime] = "datetime64[us]"
    return pandas.DataFrame(
        {
            name: pandas.Series(values, dtype=types.get(kind, "object"))
            for name, kind, values in _columns(names, rows)
        }
    )


def to_polars(names: Names, rows: Rows) -> Any:
    polars = _load("polars")
    types = {int: polars.Int64, float: polars.Float64, str: polars.String, bytes: polars.Binary}
    types[datetime] = polars.Datetime("us")
    return polars.DataFrame(
        {
            name: polars.Series(name, values, types.get(kind))
            for name, kind, values in _columns(names, rows)
        }
    )


def to_arrow(names: Names, rows: Rows) -> Any:
    arrow = _load("pyarrow")
    types = {int: arrow.int64(), float: arrow.float64(), str: arrow.string(), bytes: arrow.binary()}
    types[datetime] = arrow.timestamp("us")
    return arrow.table(
        {name: arrow.array(values, types.get(kind)) for name, kind, values in _columns(names, rows)}
    )


def _load(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise MissingLibrary(f"{name} is not installed.", f"Run `pip install {name}`.") from None


def _declared(name: str) -> type:
    """The type of the views' columns of this name, if they agree."""
    types = {
        _PYTHON.get(column.type, object)
        for view in catalogue.VIEWS.values()
        for column in view.columns
        if column.name == name and view.name != "events"  # whose `at` is a number
    }
    return types.pop() if len(types) == 1 else object


def _columns(names: Names, rows: Rows) -> Iterator[tuple[str, type, list[Any]]]:
    for index, name in enumerate(names):
        yield name, *_typed([row[index] for row in rows], _declared(name))


def _typed(values: list[Any], declared: type) -> tuple[type, list[Any]]:
    """One type for a column, or `object` to leave it to the library, and its values as that."""
    kinds = {type(value) for value in values if value is not None}
    if not kinds:
        return declared, values
    if kinds == {str} and declared is datetime:  # SQLite's times are text
        with suppress(ValueError):
            values = [None if each is None else datetime.fromisoformat(each) for each in values]
            kinds = {datetime}
    if kinds == {int} and declared is not float:
        fits = all(-(2**63) <= each < 2**63 for each in values if each is not None)
        if fits:
            return int, values
    if kinds <= {int, float, Decimal}:
        return float, [None if each is None else float(each) for each in values]
    if len(kinds) > 1:  # SQLite lets one column hold numbers and text
        return str, [None if each is None else str(flat_cell(each)) for each in values]
    if kinds == {datetime} and any(each and each.tzinfo for each in values):
        return object, values
    return kinds.pop(), values
