"""A user's folder, in which the real command runs as a subprocess."""

import json
import os
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

AGENTDB = str(Path(sys.executable).with_name("agentdb"))


class Project:
    def __init__(self, path):
        self.path = path
        self.db = path / ".agentdb" / "agent.db"
        self.env = {}
        (path / ".git").mkdir(parents=True)  # marks the project's root

    def write(self, name, source):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(source).lstrip("\n"))
        return file

    def lines(self, name):
        """The lines of a file that a side effect appends to."""
        file = self.path / name
        return file.read_text().splitlines() if file.exists() else []

    def start(self, *command, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [str(part) for part in command],
            env={**os.environ, **self.env, **(env or {})},
            text=True,
            **{"cwd": self.path, **pipes, **options},
        )

    def execute(self, *command, code=0, stdin="", **options):
        """Run a command to its end. It must exit with `code`, unless that is None."""
        with self.start(*command, **options) as process:
            try:
                out, err = process.communicate(stdin, timeout=120)
            finally:
                process.kill()
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def agentdb(self, *args, **options):
        return self.execute(AGENTDB, *args, **options)

    def python(self, *args, **options):
        return self.execute(sys.executable, *args, **options)

    def json(self, *args, **options):
        return json.loads(self.agentdb(*args, "--json", **options).stdout)

    def rows(self, sql, *parameters):
        """Ask the store with nothing but SQLite."""
        with closing(sqlite3.connect(self.db)) as connection:
            return connection.execute(sql, parameters).fetchall()

    def run_id(self, name=None):
        """The newest run, or the newest of that name."""
        starts = self.rows("SELECT run_id, name FROM events WHERE seq = 1 ORDER BY position DESC")
        return next(run_id for run_id, given in starts if name in (None, given))
