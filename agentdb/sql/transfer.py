"""Handing rows to DuckDB through NDJSON, which is some 200 times quicker than binding them."""

import glob
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentdb.sql.catalogue import View

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=bytes.hex).encode


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    return f"[{', '.join(map(literal, texts))}]::VARCHAR[]"


def stage(view: View, rows: Iterable[tuple[Any, ...]], file: Path) -> str:
    """Write the rows to `file`, and return the DuckDB query that reads them back."""
    names, longest = view.column_names, 0
    with file.open("w", encoding="ascii") as lines:
        for row in rows:
            longest = max(longest, lines.write(_encode(dict(zip(names, row, strict=True))) + "\n"))
    types = ", ".join(f"{literal(column.name)}: {literal(column.type)}" for column in view.columns)
    selected = ", ".join(
        f'unhex(decode("{name}")) AS "{name}"' if type_ == "BLOB" else f'"{name}"'
        for name, type_, _ in view.columns
    )
    return (
        f"SELECT {selected} FROM read_ndjson({pattern(file)}, columns = {{{types}}}, "
        f"hive_partitioning = false, maximum_object_size = {longest + 2**20})"
    )


def pattern(file: Path) -> str:
    """A file's name for DuckDB's readers, which take it as a glob."""
    return literal(glob.escape(str(file)))


def read_parquet(files: Iterable[Path], without: Iterable[str]) -> str:
    """The DuckDB query for the rows in `files`, `without` those of some runs."""
    sql = (
        f"SELECT * FROM read_parquet([{', '.join(map(pattern, files))}], hive_partitioning = false)"
    )
    runs = list(without)
    return f"{sql} WHERE run_id NOT IN (SELECT unnest({literals(runs)}))" if runs else sql
