"""A program that reads, copies, deletes or replaces the store in which it is being recorded."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from agentdb.core.events import NOTE, Event
from agentdb.store.store import Store
from support.faults import assert_kept, assert_sound, assert_tidy, damage
from support.project import AGENTDB

# As the usual agent, and any other argument is Python for a tool to run.
MEDDLER = """
    import glob, os, shutil, subprocess, sys, tarfile, threading
    import agentdb

    @agentdb.tool
    def work(n):
        return f"{n:08}" * (1 + n * 37 % 400)

    def read_all():
        for file in glob.glob(".agentdb/**", recursive=True):
            if os.path.isfile(file):
                open(file, "rb").close()

    def keep_reading():
        while True:
            for ending in ("", "-wal", "-shm"):
                os.close(os.open(".agentdb/agent.db" + ending, os.O_RDONLY))

    def main(orders):
        done = 0
        for order in orders:
            if order == "wait":
                os.write(1, b"waiting\\n")
                os.read(0, 1)
            elif order.isdigit():
                for _ in range(int(order)):
                    work(done + 1)
                    done += 1
                    os.write(1, b"%d\\n" % done)
            else:
                exec(order)

    if os.environ.get("IN_A_BLOCK"):
        with agentdb.record("meddler"):
            main(sys.argv[1:])
    else:
        main(sys.argv[1:])
"""
REMOVE = "shutil.rmtree('.agentdb')"
KILL = "os.kill(os.getpid(), 9)"


@pytest.fixture
def project(project, launcher, tmp_path):
    """With an earlier run, and a folder of its own for spares."""
    project.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    project.write("meddler.py", MEDDLER)
    launcher.run(project, "run", "--name", "earlier", "agent.py", "2")
    return project


def start(project, launcher, *orders, name="meddler"):
    return launcher.start(project, "run", "--name", name, "meddler.py", *orders)


def runs(project, launcher):
    launcher.run(project, "ls")
    return project.rows("SELECT name, status, steps FROM runs ORDER BY name")


def spares(project):
    return list(Path(project.env["XDG_STATE_HOME"]).glob("agentdb/spares/*"))


def assert_all_kept(project, launcher, output, status, steps):
    assert runs(project, launcher) == [("earlier", "ok", 2), ("meddler", status, steps)]
    assert_kept(project, "earlier", "1 2")
    assert_kept(project, "meddler", output)
    assert_sound(project)
    assert spares(project) == []


@pytest.mark.parametrize("in_a_block", [False, True])
def test_reading_the_stores_files_lets_nobody_delete_the_wal(project, in_a_block):
    orders = ("meddler.py", "1", "read_all()", "wait", "20", KILL)
    command = (sys.executable,) if in_a_block else (AGENTDB, "run", "--name", "meddler")
    with project.start(*command, *orders, env={"IN_A_BLOCK": "1" * in_a_block}) as agent:
        assert [agent.stdout.readline() for _ in range(2)] == ["1\n", "waiting\n"]
        wal = os.stat(f"{project.db}-wal")
        assert project.rows("SELECT status FROM runs WHERE name = 'meddler'") == [("running",)]
        assert [run["status"] for run in project.json("ls")] == ["running", "ok"]
        assert os.path.samestat(wal, os.stat(f"{project.db}-wal"))
        output, errors = agent.communicate("\n")
    assert errors == ""
    assert assert_kept(project, "meddler", output)["steps"] == 21


def test_writers_exclude_each_other_while_their_threads_close_the_stores_files(project, launcher):
    orders = ("threading.Thread(target=keep_reading, daemon=True).start()", "wait", "150")
    agents = {name: start(project, launcher, *orders, name=name) for name in "abc"}
    for agent in agents.values():
        agent.read_until("waiting")
    for agent in agents.values():
        agent.go_on()
    for agent in agents.values():
        agent.finish()
    for name, agent in agents.items():
        assert assert_kept(project, name, agent.output)["steps"] == 150
    assert_sound(project)


def test_a_write_keeps_others_out_after_sqlites_own_lock_is_dropped(project):
    other = (
        "import sys; from agentdb.store.store import Store; from agentdb.core.events import Event\n"
        "store = Store(sys.argv[1]); store.wait_at_most(0); store.append('x', [Event('note')])"
    )
    with Store(project.db) as store, store.transaction():
        store.append(project.run_id(), [Event(NOTE)])
        open(f"{project.db}-shm").close()
        assert "database is locked" in project.python("-c", other, project.db, code=1).stderr


def test_closing_a_store_leaves_the_programs_own_connection_its_locks(project):
    with closing(sqlite3.connect(project.db)) as own:
        own.execute("SELECT * FROM runs").fetchall()
        Store(project.db).close()
        project.agentdb("ls")
        assert Path(f"{project.db}-wal").exists()
    Store(project.db).close()
    assert not Path(f"{project.db}-wal").exists()
    opened = [os.path.realpath(f"/dev/fd/{each}") for each in os.listdir("/dev/fd")]
    assert not [file for file in opened if file.startswith(str(project.db))]


@pytest.mark.parametrize(
    ("order", "said"),
    [
        (REMOVE, "was deleted or moved during the run. It has been put back, with this run and 1"),
        ("os.rename('.agentdb', 'aside')", "was deleted or moved"),
        ("os.remove('.agentdb/agent.db')", "was deleted or moved"),
        ("os.remove('.agentdb/agent.db-wal')", "is whole again"),
        ("os.remove('.agentdb/agent.db-shm')", "is whole again"),
        ("[os.remove(f'.agentdb/agent.db-{end}') for end in ('wal', 'shm')]", "is whole again"),
    ],
)
def test_a_store_that_the_program_removes_is_put_back(project, launcher, order, said):
    agent = start(project, launcher, "3", order, "2", "wait", "1")
    agent.read_until("waiting")
    assert runs(project, launcher) == [("earlier", "ok", 2), ("meddler", "running", 5)]
    assert agent.finish().code == 0
    assert agent.errors.count(said) == 1 and "recorded meddler" in agent.errors
    assert_all_kept(project, launcher, agent.output, "ok", 6)
    [(warning,)] = project.rows("SELECT text FROM notes")
    assert said in warning
    assert_tidy(project)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_clean_as_the_last_thing_that_a_run_does(project, launcher):
    subprocess.run("git init -q && git add *.py", shell=True, cwd=project.path, check=True)
    agent = start(project, launcher, "3", "subprocess.run(['git', 'clean', '-fdxq'], check=True)")
    assert agent.finish().code == 0 and "has been put back" in agent.errors
    assert runs(project, launcher) == [("earlier", "ok", 2), ("meddler", "ok", 4)]
    assert (project.db.parent / ".gitignore").exists()


@pytest.mark.parametrize("more_steps", [0, 2])
def test_a_kill_after_the_removal_loses_nothing(project, launcher, more_steps):
    agent = start(project, launcher, "3", REMOVE, str(more_steps), KILL).finish()
    assert agent.code == -SIGKILL
    assert "has been put back" in agent.errors + launcher.run(project, "ls").errors
    assert_all_kept(project, launcher, agent.output, "crashed", 3 + more_steps)


def test_a_store_that_is_deleted_well_after_a_kill_stays_deleted(project, launcher):
    start(project, launcher, "3", KILL).finish()
    [spare] = spares(project)
    os.utime(spare, (time.time() - 60,) * 2)
    shutil.rmtree(project.db.parent)
    assert "There is no store" in launcher.run(project, "show", code=2).errors
    assert spares(project) == []


def test_runs_that_share_a_store_all_outlast_its_replacement(project, launcher):
    agents = {name: start(project, launcher, "2", "wait", "2", name=name) for name in "ab"}
    for agent in agents.values():
        agent.read_until("waiting")
    shutil.rmtree(project.db.parent)
    launcher.run(project, "run", "--name", "new", "agent.py", "1")
    agents["a"].finish()
    assert ("b", "running", 2) in runs(project, launcher)
    agents["b"].finish()
    expected = [("a", "ok", 4), ("b", "ok", 4), ("earlier", "ok", 2), ("new", "ok", 1)]
    assert runs(project, launcher) == expected
    assert_sound(project)


def test_an_earlier_copy_that_is_moved_into_place_gets_the_rest(project, launcher):
    restore = f"{REMOVE}; os.rename('copy', '.agentdb')"
    agent = start(project, launcher, "2", "shutil.copytree('.agentdb', 'copy')", "2", restore, "1")
    assert "was replaced during the run" in agent.finish().errors
    assert_all_kept(project, launcher, agent.output, "ok", 5)


def test_without_pins_a_wal_that_another_command_removed_is_noticed(project, launcher):
    unpin = (
        "import fcntl, agentdb.store.locks as locks\n"
        "for pin in locks._pins.values(): locks._set_lock(pin.descriptor, fcntl.F_UNLCK, 0, 0)"
    )
    agent = start(project, launcher, "2", unpin, "read_all()", "wait", "3", KILL)
    agent.read_until("waiting")
    agent.signal(SIGSTOP)  # so that its watch does not notice before the other run
    launcher.run(project, "run", "--name", "other", "agent.py", "1")
    assert not Path(f"{project.db}-wal").exists()
    agent.signal(SIGCONT).finish()
    expected = [("earlier", "ok", 2), ("meddler", "crashed", 5), ("other", "ok", 1)]
    assert runs(project, launcher) == expected
    assert_sound(project)


def test_a_run_whose_lock_is_removed_is_still_alive(project, launcher):
    agent = start(project, launcher, "1", "shutil.rmtree('.agentdb/agent.db-live')", "wait")
    agent.read_until("waiting")
    assert ("meddler", "running", 1) in runs(project, launcher)
    agent.finish()


def test_with_something_else_at_the_path_the_runs_are_saved_beside_it(project, launcher):
    spoil = f"{REMOVE}; os.mkdir('.agentdb'); open('.agentdb/agent.db', 'w').write('mine')"
    agent = start(project, launcher, "2", spoil, "2").finish()
    assert "recorded" not in agent.errors and project.db.read_text() == "mine"
    [saved] = project.db.parent.glob("agent.db-*.db")
    assert f"Its runs are now in {saved}." in agent.errors
    saved.replace(project.db)
    assert_all_kept(project, launcher, agent.output, "ok", 4)


def test_a_run_that_was_taken_out_of_the_store_is_not_called_recorded(project, launcher):
    agent = start(project, launcher, "3", "wait")
    agent.read_until("waiting")
    with Store(project.db) as store:  # as when an earlier copy is written over the same files
        damage(store, f"DELETE FROM events WHERE run_id = '{project.run_id()}' AND seq > 1")
    assert "was overwritten" in agent.finish().errors and "recorded" not in agent.errors
    assert project.rows("SELECT incomplete FROM runs WHERE name = 'meddler'") == [(1,)]
