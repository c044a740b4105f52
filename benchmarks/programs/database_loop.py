"""Changes one row of a large database in each step, and prints the seconds of a step."""

import json
import sqlite3
import time
from pathlib import Path

import agentdb

database = sqlite3.connect("large.db")


@agentdb.tool
def count(row):
    with database:
        database.execute("UPDATE t SET n = n + 1 WHERE rowid = ?", [row])


steps, began = json.loads(Path("task.json").read_bytes()), time.perf_counter()
for step in range(steps):
    count(1000 * step + 1)
print((time.perf_counter() - began) / steps)
