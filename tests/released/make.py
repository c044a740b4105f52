"""Records the fixtures of the store format that agentdb now writes:

    PYTHONPATH=tests python -m released.make

The agents are those in the format's folder, or else the format's before it.
"""

import json
import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import agentdb
from agentdb.sql.catalogue import VIEWS
from agentdb.store.versioning import FORMAT
from support.model_server import ModelServer
from support.project import AGENTDB, Project
from support.refunds import refund_script

HERE = Path(__file__).parent
NEUTRAL = Path("/tmp/shop")  # a run keeps the name of its folder
RENAME_HOST = """
import os
real = os.uname()
os.uname = lambda: os.uname_result((real[0], "shop-host", *real[2:]))
"""


def record(project):
    """Make the runs, and return what each one printed."""
    printed = {}

    def make(command, name, *args, code=0):
        printed[name] = project.agentdb(command, "--name", name, *args, code=code).stdout

    def await_status(name, status):
        deadline = time.monotonic() + 60
        while (name, status) not in project.rows("SELECT name, status FROM runs"):
            assert time.monotonic() < deadline, f"{name} never became {status}"
            time.sleep(0.05)

    make("run", "good", "--tag", "suite=golden", "shop.py", 2)
    project.agentdb("break", "add", "refund", "--if", "usd > 1000")
    make("run", "bad", "shop.py", 5, code=1)
    project.agentdb("tag", "bad", "reviewer=sam")
    edits = ("--result", '{"amount": 5000, "cur": "JPY"}', "--system", "Be brief.")
    make("fork", "fixed", "bad", "--at", 2, *edits, "--message", "Thanks.")
    if FORMAT == 1:
        return printed

    with project.start(AGENTDB, "run", "--name", "asked", "desk.py") as asking:
        await_status("asked", "suspended")
        project.agentdb("approve", "asked", "--value", 500)
        printed["asked"] = asking.communicate()[0]

    with project.start(AGENTDB, "run", "--name", "steered", "--debug", "shop.py", 5) as held:
        while not project.json("session", "list"):
            time.sleep(0.05)
        for verb in (
            ("attach", held.pid),
            ("continue",),
            ("wait", "--for", "60s"),  # at the breakpoint
            ("set", "main.paid", 1),
            ("edit", "append-message", "--text", "Never refund this."),
            ("detach",),
        ):
            project.agentdb("session", *verb)
        printed["steered"] = held.communicate()[0]
    if FORMAT >= 3:
        make("run", "filed", "clerk.py")
    return printed


def keep(project, printed, folder):
    project.agentdb("export", *printed, "-o", "runs.jsonl")
    shutil.copyfile(NEUTRAL / "runs.jsonl", folder / "runs.jsonl")
    with agentdb.open(project.db) as db:
        derived = [view for view in VIEWS if view not in ("events", "content")]
        views = {view: list(db.sql(f"SELECT * FROM {view}", engine="sqlite")) for view in derived}
    expected = json.dumps({"printed": printed, "views": views}, separators=(",", ":"))
    (folder / "expected.json").write_text(expected.replace('{"run_id"', '\n{"run_id"') + "\n")
    with closing(sqlite3.connect(project.db)) as connection:
        connection.execute("VACUUM")
    shutil.copyfile(project.db, folder / "agent.db")


def main():
    folder = HERE / f"format-{FORMAT}"
    if (folder / "agent.db").exists():
        sys.exit(f"Format {FORMAT} has its fixtures, and they must stay as they are.")
    if not folder.exists():
        folder.mkdir()
        for agent in (HERE / f"format-{FORMAT - 1}").glob("*.py"):
            shutil.copy(agent, folder)
    NEUTRAL.mkdir()
    try:
        project = Project(NEUTRAL)
        for agent in folder.glob("*.py"):
            shutil.copy(agent, NEUTRAL)
        site = project.write(".site/sitecustomize.py", RENAME_HOST).parent
        path = os.pathsep.join([str(site), *map(os.path.abspath, filter(None, sys.path))])
        sockets = str(NEUTRAL / ".sockets")
        project.env = {"PYTHONPATH": path, "AGENTDB_DRIVER": "cli", "AGENTDB_SOCKETS": sockets}
        with ModelServer(refund_script) as server:
            project.env |= server.env
            keep(project, record(project), folder)
    finally:
        shutil.rmtree(NEUTRAL)


if __name__ == "__main__":
    main()
