"""A result as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

from agentdb.sql.result import Result

_FORMULA = ("=", "+", "-", "@", "\t", "\r")
# `->>` gives a number as text, and a spreadsheet should still add it up.
_NEGATIVE_NUMBER = re.compile(r"-(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?", re.ASCII)


def write_csv(result: Result, stream: TextIO) -> None:
    writer = csv.writer(stream)
    writer.writerow(_cells(result.columns))
    writer.writerows(map(_cells, result.flat().rows))


def _cells(row: Iterable[Any]) -> list[Any]:
    return [f"'{cell}" if _looks_like_a_formula(cell) else cell for cell in row]


def _looks_like_a_formula(cell: Any) -> bool:
    if not isinstance(cell, str):
        return False
    return cell.startswith(_FORMULA) and not _NEGATIVE_NUMBER.fullmatch(cell)
