"""Where there are no namespaces, the real folder is used, and nothing of the user's is lost."""

import os
import signal
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from support.file_agents import SHELL, assert_repeats, record, record_commands
from support.live import eventually
from support.project import AGENTDB

# With WAIT set, it says where it is and waits for a line.
WAITING = """
    import os, pathlib

    @agentdb.tool
    def wait():
        pathlib.Path("new.txt").write_text("the fork's")
        if os.environ.get("WAIT") == "python":
            os.write(1, b"waiting\\n"), os.read(0, 1)
        elif os.environ.get("WAIT") == "shell":
            subprocess.run("echo lost > other.txt; echo waiting; read line", shell=True)

    bash("echo 1 > a.txt; echo 1 > b.txt")
    print("paid", file=open("ledger.txt", "a"))
    wait()
    bash("echo 2 > a.txt; echo 2 > b.txt")
"""


@pytest.fixture
def recorded(journaled):
    journaled.write("other.txt", "other\n")
    record(journaled, WAITING)
    journaled.write("b.txt", "typed after the run\n")
    return journaled


@contextmanager
def waiting_fork(project, where="python"):
    command = (AGENTDB, "fork", "it", "--at", 3)
    with project.start(*command, env={"WAIT": where}, start_new_session=True) as fork:
        try:
            assert fork.stdout.readline() == "waiting\n"
            assert project.lines("a.txt") == ["1"]
            yield fork
        finally:
            if fork.poll() is None:
                os.killpg(fork.pid, signal.SIGKILL)


def test_the_journal_is_used_where_the_system_refuses_a_namespace(confined):
    confined.write("n.txt", "0\n")
    said = record_commands(confined, "echo 1 >> n.txt", "cat n.txt; echo 2 >> n.txt")
    assert_repeats(confined, said, 1, 3)
    assert list((confined.home / ".local/state/agentdb/journals").iterdir())


def test_an_edit_made_meanwhile_is_kept(recorded):
    with waiting_fork(recorded) as fork:
        recorded.write("other.txt", "edited\n")
        recorded.write("mine.txt", "new\n")
        recorded.write("b.txt", "edited meanwhile\n")
        with open(recorded.path / "ledger.txt", "a") as ledger:
            ledger.write("by another\n")
        _, errors = fork.communicate("\n")
    assert fork.returncode == 0, errors
    assert [recorded.lines(f"{name}.txt") for name in ("a", "b", "other", "mine", "ledger")] == [
        ["2"],
        ["edited meanwhile"],
        ["edited"],
        ["new"],
        ["paid", "by another"],
    ]
    [aside] = recorded.home.rglob("kept/*/b.txt")
    assert aside.read_text() == "typed after the run\n" and str(aside) in errors


@pytest.mark.parametrize("where", ["python", "shell"])
def test_the_next_command_puts_back_what_a_killed_fork_left(recorded, where):
    before = recorded.contents()
    with waiting_fork(recorded, where):
        pass
    assert recorded.contents() != before
    assert "putting back" in recorded.agentdb("ls").stderr
    assert recorded.contents() == before


@pytest.mark.parametrize("where", ["python", "shell"])
def test_an_edit_made_after_the_kill_is_kept(recorded, where):
    with waiting_fork(recorded, where):
        pass
    time.sleep(0.5)  # a person is no quicker
    recorded.write("a.txt", "edited\n")
    recorded.write("mine.txt", "new\n")
    recorded.agentdb("ls")
    assert [recorded.lines(f"{name}.txt") for name in ("a", "b", "other", "mine")] == [
        ["edited"],
        ["typed after the run"],
        ["other"],
        ["new"],
    ]


def test_an_edit_to_a_file_that_a_waiting_tool_has_written_is_kept(recorded):
    with waiting_fork(recorded) as fork:
        [notes] = recorded.home.rglob("journals/*/notes")
        eventually(lambda: f'"done": ["{recorded.path}/new.txt"]' in notes.read_text())
        recorded.write("new.txt", "edited")
        fork.communicate("\n")
    assert recorded.lines("new.txt") == ["edited"]


def test_a_project_that_was_renamed_after_the_kill_is_put_back_where_it_is(recorded, tmp_path):
    before = recorded.contents()
    with waiting_fork(recorded):
        pass
    recorded.path = recorded.path.rename(tmp_path / "renamed")
    recorded.agentdb("ls")
    assert recorded.contents() == before and not (tmp_path / "project").exists()


def test_a_fork_that_waited_its_turn_does_not_undo_the_putting_back(recorded):
    # It has begun, and has not yet needed the folder, when the other takes that.
    source = "import os\nos.write(1, b'begun\\n'), os.read(0, 1)\nbash('true')"
    recorded.write("late.py", SHELL + source)
    recorded.agentdb("run", "--name", "late", "late.py")
    before = recorded.contents()
    with recorded.start(AGENTDB, "fork", "late", "--at", 1) as late:
        assert late.stdout.readline() == "begun\n"
        with waiting_fork(recorded) as fork:
            print(file=late.stdin, flush=True)
            assert "waiting for another" in late.stderr.readline() + late.stderr.readline()
            fork.communicate("\n")
        late.communicate()
    assert (late.returncode, recorded.contents()) == (0, before)


def test_a_program_that_dies_is_cleaned_up_after_at_once(journaled):
    record(journaled, "import os\npause()\nopen('n.txt', 'w').write(os.environ.get('N', '1'))\n")
    journaled.write("agent.py", (journaled.path / "agent.py").read_text() + "os._exit(3)\n")
    journaled.agentdb("fork", "it", "--at", 1, env={"N": "2"}, code=3)
    assert journaled.lines("n.txt") == ["1"]


def test_what_others_put_in_a_shared_folder_is_left_alone(journaled):
    record(journaled, "subprocess.run('cd ~/; echo x > own; echo begun; read a', shell=True)")
    (journaled.home / "own").unlink()
    with journaled.start(AGENTDB, "fork", "it", "--at", 1) as fork:
        assert fork.stdout.readline() == "begun\n"
        (journaled.home / "theirs").mkdir()
        fork.communicate("\n")
    assert (journaled.home / "theirs").exists() and not (journaled.home / "own").exists()


def test_one_has_the_folder_at_a_time(recorded):
    before = recorded.contents()
    with waiting_fork(recorded) as fork, recorded.start(AGENTDB, "replay", "it") as replay:
        assert "waiting for a replay or fork" in replay.stderr.readline()
        fork.communicate("\n")
        replay.communicate()
    assert (fork.returncode, replay.returncode, recorded.contents()) == (0, 0, before)


def test_the_rows_in_a_dead_programs_log_are_put_back(journaled):
    script = "PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS t (n); INSERT INTO t VALUES (1)"
    source = f"import os, sqlite3\n(db := sqlite3.connect('a.db')).executescript({script!r})\n"
    record(journaled, source)
    journaled.python("-c", source + "os._exit(0)")
    assert (journaled.path / "a.db-wal").stat().st_size
    journaled.agentdb("replay")
    with closing(sqlite3.connect(journaled.path / "a.db")) as db:
        assert db.execute("SELECT n FROM t").fetchall() == [(1,), (1,)]


def test_a_database_that_another_program_has_open_is_not_rewound_under_it(journaled):
    with closing(sqlite3.connect(journaled.path / "shop.db")) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n)")
        script = "INSERT INTO t VALUES (1)"
        record(journaled, f"import sqlite3\nsqlite3.connect('shop.db').executescript({script!r})")
        assert "has the database" in journaled.agentdb("replay", code=1).stderr
        assert db.execute("SELECT n FROM t").fetchall() == [(1,)]
    journaled.agentdb("replay")
