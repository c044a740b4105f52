"""Finding the files of an export that are no longer as they were written."""

import hashlib
from pathlib import Path

import duckdb

from agentdb.archive.parquet.ledger import OF_RUNS, Part, Written
from agentdb.archive.parquet.target import Target
from agentdb.sql.transfer import read_parquet


def checksum_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def look_over(part: Part, target: Target, connection: duckdb.DuckDBPyConnection) -> None:
    """Fill in `part.damaged`. If there is damage, all of the part's runs are unsettled."""
    before = dict(part.written)
    for view in OF_RUNS:
        name = part.file(view)
        if name not in target.files:
            # The release that kept no checksums had no such view either.
            is_whole = not part.written and view.name == "file_changes"
        elif view.name in part.written:
            is_whole = _is_as_written(part, view.name, name, target)
        else:
            is_whole = _is_readable(target.fetch(name), connection)
        if not is_whole:
            part.damaged.append(name)
    if part.damaged:
        part.unsettled = list(dict.fromkeys((*part.runs, *part.unsettled)))
    elif part.written != before:
        part.save(target)


def _is_as_written(part: Part, view: str, name: str, target: Target) -> bool:
    """An object store's file is downloaded only if its stamp has changed."""
    written, stamp = part.written[view], target.stamp(name)
    if stamp is not None and stamp == written.stamp:
        return True
    checksum = checksum_of(target.fetch(name))
    if checksum not in written.checksums:
        return False
    part.written[view] = Written([checksum], stamp)
    return True


def _is_readable(file: Path, connection: duckdb.DuckDBPyConnection) -> bool:
    """That is all that can be asked of a file with no checksum."""
    try:
        connection.execute(f"SELECT max(hash(COLUMNS(*))) FROM ({read_parquet([file], ())})")
    except duckdb.Error:
        return False
    return True
