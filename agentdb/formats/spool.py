"""Grouping records on disk, for formats that interleave their runs."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import TypeVar

T = TypeVar("T")


def grouped(records: Iterable[tuple[str, T]]) -> Iterator[tuple[str, list[T]]]:
    """Each key with its records, both in order of first appearance. One group is held at a time."""
    keys: dict[str, int] = {}
    # An empty name makes a private file that SQLite removes. Only our own pickles go through it.
    with closing(sqlite3.connect("")) as spool:
        spool.execute("CREATE TABLE records (key INTEGER, record BLOB)")
        rows = ((keys.setdefault(key, len(keys)), pickle.dumps(item)) for key, item in records)
        spool.executemany("INSERT INTO records VALUES (?, ?)", rows)
        spool.execute("CREATE INDEX by_key ON records (key)")
        names = list(keys)
        ordered = spool.execute("SELECT key, record FROM records ORDER BY key, rowid")
        for key, group in groupby(ordered, key=lambda row: row[0]):
            yield names[key], [pickle.loads(record) for _, record in group]
