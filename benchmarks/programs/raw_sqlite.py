"""The least that could record tool_loop.py as safely: one table, no index, two commits a step."""

import json
import sqlite3
import time

from work import pages

connection = sqlite3.connect("kept/raw.db", isolation_level=None)
connection.execute("PRAGMA journal_mode = WAL")
connection.execute("PRAGMA synchronous = NORMAL")
connection.execute("CREATE TABLE events (position INTEGER PRIMARY KEY, at, step, kind, data)")


def append(step: int, kind: str, data: object) -> None:
    row = (time.time(), step, kind, json.dumps(data))
    connection.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", row)


def read_page(number: int) -> str:
    append(number, "started", {"name": "read_page", "args": {"number": number}})
    append(number, "ended", {"result": pages[number]})
    return pages[number]


began = time.perf_counter()
for number in range(len(pages)):
    read_page(number)
print(time.perf_counter() - began)
