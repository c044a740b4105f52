"""What it costs to keep the versions of files."""

import io
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.harness import PROGRAMS, Ratio, Scratch, scratch

FILES, COMMANDS = 20_000, 20
LARGE, SMALL = 500, 50  # megabytes
# The last release that kept no versions.
BEFORE = "4dbc4f9"


def measure() -> Iterator[Ratio]:
    with scratch() as project, scratch() as other:
        project.env["XDG_CACHE_HOME"] = str(other.folder)
        _fill(project.folder)
        yield from _shell_steps(project)
        yield from _no_files(project, other.folder)
    yield from _database()


def _fill(folder: Path) -> None:
    for number in range(FILES):
        file = folder / f"package{number // 400}" / f"module{number // 20}" / f"file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"NUMBER = {number}\n" * 100)
    who = ("-c", "user.name=A", "-c", "user.email=a@example.org")
    for words in (("init", "-q"), ("add", "."), (*who, "-c", "gc.auto=0", "commit", "-qm", "All")):
        subprocess.run(["git", *words], cwd=folder, check=True)
    subprocess.run(["git", "gc", "-q"], cwd=folder, check=True)
    time.sleep(1)  # so that git need not read again what it has just added


def _seconds(project: Scratch, *command: str, **env: str) -> float:
    began = time.perf_counter()
    variables = os.environ | project.env | env
    subprocess.run(command, cwd=project.folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - began


def _shell_steps(project: Scratch) -> Iterator[Ratio]:
    """Each command changes one file. Only the commands are timed, and not Python's start."""

    def commands(*through: str) -> list[float]:
        return [float(each) for each in project.python("shell_loop.py", COMMANDS, *through).split()]

    recorded = ("-m", "agentdb", "run", "--quiet")
    very_first = commands(*recorded)[0]
    repeats = []
    for _ in range(5):
        status = median(_seconds(project, "git", "status") for _ in range(3))
        added = [a - b for a, b in zip(commands(*recorded), commands(), strict=True)]
        repeats.append((status, sum(added) / COMMANDS, added[0], median(added[1:])))
    [(changes,)] = _rows(project, "SELECT count(*) FROM file_changes")
    if changes != 6 * COMMANDS:
        raise RuntimeError(f"Expected {6 * COMMANDS} changes, and found {changes}.")
    status, mean, first, later = map(median, zip(*repeats, strict=True))
    for label, seconds, most in (
        (f"a shell step, the mean of {COMMANDS}", mean, 2),
        ("a run's first", first, None),
        ("each later one", later, 2),
        ("the first ever, which fills the baseline", very_first, None),
    ):
        detail = f"adds {seconds * 1000:,.1f} ms against {status * 1000:.1f} ms"
        yield Ratio(f"{label}, against `git status`", seconds / status, detail, most)


def _no_files(project: Scratch, folder: Path) -> Iterator[Ratio]:
    """In the same large repository. Each version has a store of its own."""
    here = Path(__file__).parents[1]
    packed = subprocess.run(["git", "archive", BEFORE, "agentdb"], cwd=here, capture_output=True)
    if packed.returncode:
        print(f"  no file changed: skipped, as this checkout's history lacks {BEFORE}")
        return
    with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
        archive.extractall(folder / "before")
    shutil.copy(PROGRAMS / "long_run.py", project.folder)
    old = {"PYTHONPATH": str(folder / "before"), "AGENTDB_DB": str(folder / "before.db")}
    new = {"PYTHONPATH": str(here), "AGENTDB_DB": str(folder / "now.db")}
    for steps, times in ((10, 21), (5000, 7)):
        command = (sys.executable, "-m", "agentdb", "run", "--quiet", "long_run.py", str(steps))
        pairs = [
            [_seconds(project, *command, PYTHONDONTWRITEBYTECODE="", **env) for env in (new, old)]
            for _ in range(times + 1)
        ][1:]
        detail = "{:.3f} s against {:.3f} s".format(*map(median, zip(*pairs, strict=True)))
        label = f"{steps:,} steps that change no file, against {BEFORE}"
        yield Ratio(label, median(a / b for a, b in pairs), detail, 1.03)


def _database() -> Iterator[Ratio]:
    (large, seconds), (small, _) = map(_small_writes, (LARGE, SMALL))
    detail = f"{large / 1024:.0f} KB against {small / 1024:.0f} KB; {seconds:.1f} s a step"
    yield Ratio(f"stored for a write to {LARGE} MB, against {SMALL} MB", large / small, detail, 1.2)
    yield Ratio("the same, against the page that it changed", large / 4096, "", 10)


def _small_writes(megabytes: int) -> tuple[float, float]:
    """The bytes that one step adds to the store, and its seconds."""
    with scratch() as project:
        with closing(sqlite3.connect(project.folder / "large.db")) as database, database:
            database.execute("CREATE TABLE t (n, filler)")
            rows = [()] * (megabytes * 256)
            database.executemany("INSERT INTO t VALUES (0, randomblob(4000))", rows)
        seconds = float(project.record("database_loop.py", 3, steps=3))
        [(size,)] = _rows(
            project,
            "SELECT total(length(coalesce(value, body, '')) + length(data)) FROM events "
            "LEFT JOIN content ON hash = content WHERE kind LIKE 'file.%'",
        )
        return size / 3, seconds


def _rows(project: Scratch, sql: str) -> list[tuple[float]]:
    with closing(sqlite3.connect(project.store)) as connection:
        return connection.execute(sql).fetchall()
