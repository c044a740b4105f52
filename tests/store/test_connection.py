import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from agentdb.core.errors import StoreError
from agentdb.core.events import RUN_STARTED, Event
from agentdb.store.connection import locate
from agentdb.store.liveness import Lease
from agentdb.store.runs import list_runs
from agentdb.store.store import Store
from agentdb.store.verify import verify


def files(folder):
    """SQLite's shared memory is left out: it is no part of the data."""
    found = (file for file in folder.rglob("*") if not file.name.endswith("-shm"))
    return {file: file.is_file() and file.read_bytes() for file in found}


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_the_nearest_store_is_found_unless_one_is_chosen(store, tmp_path, monkeypatch):
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    assert locate() == locate(tmp_path) == locate(store.path.parent) == store.path
    monkeypatch.setenv("AGENTDB_DB", "other.db")
    assert locate() == tmp_path / "deep" / "other.db"
    assert locate("~no-such-user/a.db") == tmp_path / "deep" / "~no-such-user" / "a.db"


def test_a_path_may_hold_what_means_something_in_a_uri(tmp_path):
    path = tmp_path / "a b?c#d%41é.db"
    Store(path, create=True).close()
    assert list(tmp_path.iterdir()) == [path]


def test_everything_belongs_to_the_owner_alone(store):
    lease = Lease(store.path, "a1")
    store.append("a1", [Event(RUN_STARTED)])
    folder = store.path.parent
    made = [file for file in (folder, *folder.rglob("*")) if file.name != ".gitignore"]
    assert len(made) == 6
    assert all(file.stat().st_mode & 0o777 == (0o700 if file.is_dir() else 0o600) for file in made)
    lease.release()


def test_eight_processes_may_meet_an_empty_folder(path):
    script = (
        "import sys\n"
        "from agentdb.core.events import Event\n"
        "from agentdb.store.store import Store\n"
        "print(flush=True), sys.stdin.read()\n"
        "for n in range(5):\n"
        "    with Store(sys.argv[1] + str(n), create=True) as store:\n"
        "        store.append(sys.argv[2], [Event('run.started')])\n"
        "        for _ in range(10): store.append(sys.argv[2], [Event('note')])\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    commands = ([sys.executable, "-c", script, path, f"a{n}"] for n in range(8))
    processes = [subprocess.Popen(command, **pipes) for command in commands]
    for process in processes:
        process.stdout.readline()
        process.stdout.close()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 8
    for n in range(5):
        with Store(f"{path}{n}") as store:
            found = verify(store)
        assert (found.runs, found.events, found.problems) == (8, 88, [])


def newer(path):
    Store(path, create=True).close()
    execute(path, "PRAGMA user_version = 999")


def with_a_wal_left_behind(path):
    source = path.with_name("source")
    with closing(sqlite3.connect(source)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a)")
        shutil.copy(source, path)
        shutil.copy(f"{source}-wal", f"{path}-wal")


@pytest.mark.parametrize("create", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("some notes\n" * 100),
        lambda path: path.write_text("\n"),
        lambda path: execute(path, "CREATE TABLE events (a)"),
        lambda path: execute(path, "PRAGMA user_version = 3"),
        *(with_a_wal_left_behind, Path.mkdir, os.mkfifo, newer),
    ],
)
def test_what_is_not_our_store_is_refused_and_unchanged(tmp_path, make, create):
    make(path := tmp_path / "file")
    before = files(tmp_path)
    message = "newer agentdb" if make is newer else "is not an agentdb store"
    with pytest.raises(StoreError, match=message) as caught:
        Store(path, create=create)
    assert str(path) in caught.value.message and caught.value.hint
    assert files(tmp_path) == before


def test_an_empty_file_cannot_be_read_but_can_be_recorded_into(tmp_path):
    (path := tmp_path / "file").touch(0o644)
    with pytest.raises(StoreError, match="is empty"):
        Store.open(path)
    assert files(tmp_path) == {path: b""}
    Store(path, create=True).close()
    assert path.stat().st_mode & 0o777 == 0o600


def test_reading_creates_nothing(tmp_path, path):
    with pytest.raises(StoreError, match="There is no store"):
        Store.open(path)
    assert files(tmp_path) == {}
    Store(path, create=True).close()
    before = files(tmp_path)
    with Store.open(path) as store:
        assert list_runs(store) == []
    assert files(tmp_path) == before


AS_NOBODY = """
import os, sys
from agentdb.core.errors import StoreError
from agentdb.store.runs import list_runs
from agentdb.store.store import Store

if os.getuid() == 0:
    os.setuid(65534)
with Store.open(sys.argv[1]) as store:
    print(list_runs(store)[0].status)
    for attempt in (store.check_writable, lambda: Store(sys.argv[1] + "2", create=True)):
        try:
            attempt()
        except StoreError as error:
            print(error.message)
        if sys.argv[2] == "file":
            break
"""


@pytest.mark.parametrize(("locked", "mode"), [("folder", 0o555), ("file", 0o777)])
def test_a_read_only_store_is_read_and_unchanged(locked, mode):
    # Not tmp_path, which another user cannot enter.
    with tempfile.TemporaryDirectory() as name:
        folder, path = Path(name), Path(name, "agent.db")
        with Store(path, create=True) as store:
            store.append("a1", [Event(RUN_STARTED, 1.0, type="run")])
        path.chmod(0o444)
        folder.chmod(mode)
        before = files(folder)
        command = [sys.executable, "-c", AS_NOBODY, path, locked]
        lines = subprocess.check_output(command, text=True).splitlines()
        assert files(folder) == before
    assert lines[:2] == ["crashed", f"The store at {path} is read-only."]
    if locked == "folder":
        assert lines[2:] == [f"Cannot use the store at {path}2: Permission denied."]
