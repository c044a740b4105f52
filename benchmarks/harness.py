"""What the measures share: a scratch project to run programs in, and the report."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).with_name("programs")


@dataclass
class Ratio:
    label: str
    value: float
    detail: str
    at_most: float | None = None
    aim: float | None = None

    @property
    def met(self) -> bool:
        return self.at_most is None or self.value <= self.at_most


def report(ratios: Iterable[Ratio]) -> bool:
    """Print each as it comes, and return whether all met their targets."""
    met = True
    for ratio in ratios:
        verdict = f"{'within' if ratio.met else 'MISSES'} {ratio.at_most}x" if ratio.at_most else ""
        print(f"  {ratio.label:<56} {ratio.value:6.2f}x  {verdict:<11}  {ratio.detail}", flush=True)
        met &= ratio.met
    return met


class Scratch:
    """A user's project, with a store of its own. The programs are its files, as a user's are."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = folder / ".agentdb" / "agent.db"
        self.env = {"AGENTDB_DB": str(self.store), "NO_PROXY": "127.0.0.1"}
        (folder / "pyproject.toml").touch()

    def python(self, program: str, task: Any, *through: str) -> str:
        """Run one of programs/ with `task` in task.json, and return what it prints.

        On stdin the task would be recorded, and would count towards the steps' time and size.
        """
        for file in (program, "work.py"):
            shutil.copy(PROGRAMS / file, self.folder)
        (self.folder / "task.json").write_text(json.dumps(task))
        return subprocess.check_output(
            [sys.executable, *through, program],
            stdin=subprocess.DEVNULL,
            cwd=self.folder,
            env=os.environ | self.env,
            text=True,
        )

    def record(self, program: str, task: Any, *flags: str, steps: int) -> str:
        """The same under `agentdb run`. A figure counts only if all the steps were recorded."""
        output = self.python(program, task, "-m", "agentdb", "run", "--quiet", *flags)
        with closing(sqlite3.connect(self.store)) as connection:
            runs = connection.execute("SELECT status, steps, incomplete FROM runs").fetchall()
        if runs != [("ok", steps, 0)]:
            raise RuntimeError(f"Expected one whole run of {steps} steps, and found {runs}.")
        return output

    def stored_bytes(self, folder: str = ".agentdb") -> int:
        files = (self.folder / folder).rglob("*")
        return sum(file.stat().st_size for file in files if file.is_file())


@contextmanager
def scratch() -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="agentdb-benchmark-") as folder:
        yield Scratch(Path(folder))
