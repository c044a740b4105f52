"""A result as CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from typing import Any, TextIO

from agentdb.analysis.sql.result import Result

_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def write_csv(result: Result, stream: TextIO) -> None:
    writer = csv.writer(stream)
    writer.writerow(_cells(result.columns))
    writer.writerows(map(_cells, result.flat().rows))


def _cells(row: Iterable[Any]) -> list[Any]:
    return [
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell for cell in row
    ]
