"""Queries on the store's own file."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Final

from agentdb.sql import faults
from agentdb.sql.result import Parameters, Result
from agentdb.sql.snapshot import connect_reader
from agentdb.store.connection import translated

_READING: Final = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_DESCRIBING: Final = {"table_info", "table_xinfo", "table_list", "index_info", "index_list"}
_STORE_FAULTS: Final = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR", "SQLITE_BUSY")


def _allowed(action: int, subject: str | None) -> bool:
    if action == sqlite3.SQLITE_PRAGMA:
        return (subject or "").lower() in _DESCRIBING
    # SQLite asks this when it first sets up json_each and the like, and then writes nothing.
    return action in _READING or (action, subject) == (sqlite3.SQLITE_UPDATE, "sqlite_master")


def run(path: Path, sql: str, parameters: Parameters, limit: int | None = None) -> Result:
    refused = False

    # A read-only connection alone would still ATTACH, VACUUM INTO and make temporary tables.
    def authorize(action: int, subject: str | None, *_: str | None) -> int:
        nonlocal refused
        refused = refused or not _allowed(action, subject)
        return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK

    with translated(path), closing(connect_reader(path)) as connection:
        connection.set_authorizer(authorize)
        # Python handles a signal only while it runs, and Ctrl-C in here aborts the statement.
        connection.set_progress_handler(lambda: 0, 100_000)
        try:
            cursor = connection.execute(sql, parameters)
            rows = cursor.fetchall() if limit is None else cursor.fetchmany(limit)
            return Result((column[0] for column in cursor.description or ()), rows)
        except (sqlite3.Error, OverflowError, UnicodeError) as error:
            name = getattr(error, "sqlite_errorname", None) or ""
            if name == "SQLITE_INTERRUPT":
                raise KeyboardInterrupt from None
            if name.startswith(_STORE_FAULTS):
                raise
            if refused or "be modified" in str(error) or "cannot modify" in str(error):
                raise faults.not_read_only() from None
            if "one statement at a time" in str(error):
                raise faults.not_one_statement() from None
            raise faults.bad_query("SQLite", str(error), sql) from None
