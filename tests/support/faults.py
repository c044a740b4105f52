"""An agent that acknowledges its steps, and what must hold of a store after any fault."""

import json
import os
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path

from agentdb.store.store import Store
from agentdb.store.verify import verify

# Each argument is a number of steps to take, or `wait`, for a line on standard input.
AGENT = """
    import os, sys
    import agentdb

    @agentdb.tool
    def work(n):
        return f"{n:08}" * (1 + n * 37 % 400)

    done = 0
    for order in sys.argv[1:]:
        if order == "wait":
            os.write(1, b"waiting\\n")
            os.read(0, 1)
            continue
        for _ in range(int(order)):
            work(done + 1)
            done += 1
            os.write(1, b"%d\\n" % done)
"""


def acknowledged(output):
    return [int(word) for word in output.split() if word.isdigit()]


def assert_kept(project, name, output):
    """Each acknowledged step is in the store once, with its result. Returns the run's row."""
    with Store.open(project.db) as store:
        [run] = store.named_rows("SELECT * FROM runs WHERE name = ?", [name]) or [None]
        sql = "SELECT args, result FROM tool_calls WHERE run_id = ? AND status = 'ok' ORDER BY step"
        stored = store.rows(sql, [run and run["run_id"]])
    results = {json.loads(args)["n"]: result for args, result in stored}
    assert len(results) == len(stored)
    for n in acknowledged(output):
        assert results[n].strip('"') == f"{n:08}" * (1 + n * 37 % 400)
    return run


def assert_sound(project):
    with Store.open(project.db) as store:
        assert verify(store).problems == []


def assert_tidy(project):
    """Once a minute has passed and the store has been opened, nothing is left over."""
    live = Path(f"{project.db}-live")
    for file in live.glob("*"):
        os.utime(file, (time.time() - 61,) * 2)
    Store.open(project.db).close()
    own = {".gitignore", "agent.db", "agent.db-live", "agent.db-cache"}
    assert set(os.listdir(project.db.parent)) <= own
    for folder in (live, project.env["TMPDIR"], project.env["AGENTDB_SOCKETS"]):
        assert list(Path(folder).glob("*")) == []


@contextmanager
def locked(project):
    """As a long import does, or a forgotten BEGIN in the sqlite3 shell."""
    with closing(sqlite3.connect(project.db, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def damage(store, sql):
    triggers = store.rows("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'")
    for name, _ in triggers:
        store.rows(f"DROP TRIGGER {name}")
    store.rows(sql)
    for _, definition in triggers:
        store.rows(definition)


def make_format_1(path, like):
    """Run only the first migration, and give it the views and the events of another store."""
    import sqlalchemy as sa
    from alembic import command
    from alembic.config import Config

    with sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool).begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "agentdb.migrations:")
        command.upgrade(config, "0001")
    with closing(sqlite3.connect(path, isolation_level=None)) as old:
        old.execute("PRAGMA journal_mode = WAL")
        old.execute("ATTACH ? AS new", [str(like)])
        for table in ("events", "content"):
            columns = ", ".join(row[1] for row in old.execute(f"PRAGMA main.table_info({table})"))
            old.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
        views = old.execute("SELECT sql FROM new.sqlite_master WHERE type = 'view'").fetchall()
        [(application,)] = old.execute("PRAGMA new.application_id")
        old.execute("DETACH new")
        for (sql,) in views:
            old.execute(sql.replace("'suspended'", "'running'"))  # which format 1 did not know
        old.executescript(f"PRAGMA application_id = {application}; PRAGMA user_version = 1")
