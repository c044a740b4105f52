"""A SQLite database as one file, whatever its log holds and whoever has it open.

A database's `-wal`, `-shm` and `-journal` files are never versioned. Its version is the file that
SQLite would have after a checkpoint.
"""

import os
import sqlite3
import sys
from contextlib import closing, suppress
from typing import Final
from urllib.parse import quote

from agentdb.workspace import descriptors

MAGIC: Final = b"SQLite format 3\0"
SIDECARS: Final = ("-wal", "-shm", "-journal")
_WAIT_SECONDS: Final = 5.0
# The bytes that SQLite locks, and those that say whether it keeps a write-ahead log.
_LOCKED: Final = (0x40000000, 512)
_WAL_FLAGS: Final = slice(18, 20)


class Busy(OSError):
    """A connection holds a lock that keeps the database from being read or replaced."""


def is_database(path: str) -> bool:
    try:
        return os.path.isfile(path) and descriptors.read(path, 0, len(MAGIC)) == MAGIC
    except OSError:
        return False


def owner_of(path: str) -> str:
    """The database whose sidecar this is, or else the path itself."""
    if path.endswith(SIDECARS):
        main = path.rpartition("-")[0]
        with suppress(OSError):
            if os.path.getsize(main) == 0 or is_database(main):
                return main
    return path


def has_log(path: str) -> bool:
    """Whether the file alone may not be the database."""
    for ending in ("-wal", "-journal"):
        with suppress(OSError):
            if os.path.getsize(path + ending) > 0:
                return owner_of(path + ending) == path
    return False


def _connect(path: str, mode: str, seconds: float) -> "closing[sqlite3.Connection]":
    address = f"file:{quote(os.fsencode(path))}?mode={mode}"
    return closing(sqlite3.Connection(address, uri=True, timeout=seconds, isolation_level=None))


def image_of(path: str) -> bytes:
    """All that has been committed. It does not wait for a writer."""
    try:
        with _connect(path, "ro", 0) as connection:
            connection.execute("BEGIN")
            [(pages,)] = connection.execute("PRAGMA page_count")
            return connection.serialize() if pages else b""
    except sqlite3.Error as error:
        raise Busy(str(error)) from None


def is_being_read(path: str) -> bool:
    """Whether a query is under way, which would not survive the database being replaced."""
    try:
        with _connect(path, "rw", 0) as connection:
            if connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                return bool(connection.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()[0])
            connection.execute("BEGIN EXCLUSIVE")
            return False
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY


def is_open_elsewhere(path: str) -> bool:
    """Whether another process holds one of SQLite's locks on it."""
    if sys.platform == "win32" or not is_database(path) or descriptors.descriptors_of(path):
        return False
    import fcntl

    try:
        with descriptors.opened(path, os.O_RDWR) as descriptor:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, _LOCKED[1], _LOCKED[0])
    except (BlockingIOError, PermissionError):
        return os.access(path, os.W_OK)
    return False


def replace_through_sqlite(path: str, image: bytes) -> None:
    """Make a database hold `image` in a way that its open connections notice."""
    copy = bytearray(image)
    wants_log = copy[_WAL_FLAGS] == b"\2\2"
    copy[_WAL_FLAGS] = b"\1\1"  # a database in memory cannot have a log

    def give_up_if_busy(status: int, *_: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise Busy("the database is locked")

    try:
        with (
            closing(sqlite3.Connection(":memory:")) as source,
            _connect(path, "rw", _WAIT_SECONDS) as target,
        ):
            source.deserialize(copy)
            source.backup(target, progress=give_up_if_busy)
            if wants_log:
                target.execute("PRAGMA journal_mode = WAL")
    except sqlite3.Error as error:
        raise Busy(str(error)) from None


def remove_sidecars(path: str) -> None:
    for ending in SIDECARS:
        with suppress(FileNotFoundError):
            os.unlink(path + ending)
