"""An agent that is running in the background, and the session commands that drive it."""

import io
import json
import os
import tempfile
import time
from contextlib import chdir, redirect_stdout

import pytest

from agentdb.cli.main import agentdb
from support.project import AGENTDB


def eventually(check):
    deadline = time.monotonic() + 60
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Live:
    def __init__(self, project):
        self.project = project
        self.processes = []

    def start(self, *args, **options):
        process = self.project.start(AGENTDB, "run", *args, **options)
        self.processes.append(process)
        eventually(lambda: any(each["pid"] == process.pid for each in self("list")))
        return process

    def __call__(self, *args, code=0):
        """The real command, but in this process, as a test may give a hundred of them."""
        with chdir(self.project.path), redirect_stdout(out := io.StringIO()):
            try:
                verb, *rest = map(str, args)  # what follows a launched program is its own
                exited = agentdb(["session", verb, "--json", *rest], standalone_mode=False)
            except SystemExit as end:
                exited = end.code
        assert code in (None, exited), f"{args}: {out.getvalue()}"
        return json.loads(out.getvalue())

    def stop(self, *args):
        """After a move, wait for the stop however busy the machine is."""
        self(*args)
        return self("wait", "--for", "60s")

    def variables(self, *args):
        return {each["name"]: each["value"] for each in self("frame", *args)["variables"]}

    def output(self, process, code=0):
        out, err = process.communicate(timeout=60)
        assert process.returncode == code, err
        return out


@pytest.fixture
def live(project, monkeypatch):
    monkeypatch.setenv("AGENTDB_DRIVER", "cli")
    # A folder of its own, so that `list` shows no program that another test left.
    monkeypatch.setenv("AGENTDB_SOCKETS", tempfile.mkdtemp(dir=os.environ["AGENTDB_SOCKETS"]))
    driver = Live(project)
    yield driver
    for process in driver.processes:
        process.kill()
        process.communicate()
