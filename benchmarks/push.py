"""Pushing and pulling 200 runs of 50 steps, against a plain copy of their rows."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.commands import Command, agentdb, take
from benchmarks.harness import Ratio, scratch
from benchmarks.synthetic import support_runs, write_runs
from tests.support.postgres import find_programs, running_postgres

RUNS = 200

# The least that a transfer could do: SQLite alone, with no comparing, checking or Python objects.
_COPY = """
import sqlite3, sys
from agentdb.store.store import Store
Store(sys.argv[2], create=True).close()
with sqlite3.connect(sys.argv[2]) as db:
    db.execute("ATTACH ? AS source", [sys.argv[1]])
    for table in ("events", "content"):
        db.execute(f"INSERT INTO {table} SELECT * FROM source.{table}")
"""


def measure() -> Iterator[Ratio]:
    with scratch() as project, ExitStack() as stack:
        store, folder = project.store, project.folder
        write_runs(store, support_runs(range(RUNS)))
        megabytes = project.stored_bytes() / 1e6
        copy = take(Command([sys.executable, "-c", _COPY, str(store), f"{folder}/copy.db"], ""))

        def ratio(label: str, command: Command) -> Ratio:
            seconds, memory, _ = take(command)
            rates = f"{RUNS / seconds:,.0f} runs/s, {megabytes / seconds:.1f} MB/s"
            detail = f"{seconds:.1f} s for {megabytes:.0f} MB: {rates}, in {memory:.0f} MB"
            return Ratio(label, seconds / copy.seconds, detail)

        new, same = f"{RUNS} new", f"{RUNS} runs unchanged"
        yield ratio("file: push, with the scan", agentdb(store, "push", f"{folder}/a.db", says=new))
        remotes = {"file": f"{folder}/b.db"}
        if programs := find_programs():
            remotes["PostgreSQL"] = stack.enter_context(running_postgres(programs, durable=True))
        for name, url in remotes.items():
            yield ratio(f"{name}: push", agentdb(store, "push", url, "--allow-secrets", says=new))
            yield ratio(f"{name}: nothing to send", agentdb(store, "push", url, says=same))
            yield ratio(f"{name}: pull", agentdb(folder / "pulled" / "a.db", "pull", url, says=new))
            shutil.rmtree(folder / "pulled")
