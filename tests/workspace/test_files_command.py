"""Listing a run's changes, showing them, and writing them out."""

import os
import sqlite3
import textwrap
from contextlib import closing

import pytest

import agentdb
from support.file_agents import SHELL, record, record_commands
from support.project import AGENTDB
from support.views import contents_of


@pytest.fixture
def recorded(project):
    project.write("n.txt", "0\n")
    project.write("old.txt", "old\n")
    record_commands(project, "echo 1 >> n.txt", "mv old.txt new.txt", "echo 3 > n.txt")
    return project


def test_changes_are_listed_by_step(recorded):
    listed = [(each["step"], each["path"], each["change"]) for each in recorded.json("files")]
    assert listed == [
        (2, "n.txt", "changed"),
        (4, "old.txt", "removed"),
        (4, "new.txt", "created"),
        (6, "n.txt", "changed"),
    ]
    assert len(recorded.json("files", "--at", 3)) == 1
    query = "SELECT step, path, change FROM file_changes ORDER BY ordinal"
    assert recorded.rows(query) == listed
    assert [tuple(row.values()) for row in recorded.json("sql", query)] == listed
    assert recorded.json("info")["files_changed"] == ["n.txt", "new.txt", "old.txt"]
    assert "no step 9" in recorded.agentdb("files", "--at", 9, code=2).stderr


def test_show_diff_and_the_page_have_a_steps_changes(recorded):
    assert "-old.txt +new.txt" in recorded.agentdb("show").stdout
    assert "-0\n  -1\n  +3\n" in recorded.agentdb("show", 5).stdout
    assert "@@ -1 +1,2 @@\\n 0\\n+1" in recorded.agentdb("export", "it", "--to", "html").stdout
    edit = ("--args", '{"command": "echo 4 > n.txt"}')
    assert "n.txt, kept with the fork" in recorded.agentdb("fork", "--at", 5, *edit).stderr
    assert "-3\n    +4\n" in recorded.agentdb("diff", "it", "last", code=1).stdout


def test_files_are_written_out_as_they_were(recorded, tmp_path):
    recorded.agentdb("files", "--at", 3, "--to", tmp_path / "out")
    assert {path: held for path, (_, held) in contents_of(tmp_path / "out").items()} == {
        "n.txt": b"0\n1\n",
        "old.txt": b"old\n",
    }
    now = recorded.contents()
    recorded.agentdb("files", "--at", 1, "--to", ".")
    assert (recorded.lines("n.txt"), recorded.lines("new.txt")) == (["0"], [])
    recorded.agentdb("files", "--to", ".")
    assert recorded.contents() == now


def test_python_lists_and_writes_them_too(recorded, tmp_path):
    with agentdb.open(recorded.db) as db:
        assert db.files(at=3, diff=True) == recorded.json("files", "--at", 3, "--diff")
        assert len(db.write_files(to=tmp_path / "out").written) == 2
    assert (tmp_path / "out" / "n.txt").read_text() == "3\n"


def test_nothing_is_written_over_what_no_run_holds(recorded):
    recorded.write("new.txt", "typed by hand\n")
    before = recorded.contents()
    assert "new.txt" in recorded.agentdb("files", "--at", 1, "--to", ".", code=1).stderr
    assert "new.txt" in recorded.agentdb("fork", "--at", 3, "--in-place", code=125).stderr
    assert recorded.contents() == before


def test_a_secret_that_is_in_no_run_is_not_written_over(project):
    project.write("settings.txt", "none\n")
    project.env["PART"] = "q7Lm" * 12
    record_commands(project, "echo sk-proj-$PART > settings.txt")
    project.agentdb("files", "--at", 1, "--to", ".", code=1)
    assert project.lines("settings.txt") == ["sk-proj-" + "q7Lm" * 12]


def test_someone_elses_run_writes_only_inside_the_folder(project, tmp_path):
    record_commands(project, "ln -s .. up; echo x > inner.txt; echo y > other.txt")
    text = project.agentdb("export", "it").stdout.replace(project.run_id(), "abcdef123456")
    text = text.replace('"name": "inner.txt"', '"name": "../escaped.txt"')
    project.write("theirs.jsonl", text)
    project.agentdb("files", "theirs.jsonl", "--to", tmp_path / "a" / "out")
    project.write("theirs.jsonl", text.replace('"name": "other.txt"', '"name": "up/escaped.txt"'))
    project.agentdb("files", "theirs.jsonl", "--to", tmp_path / "b" / "out", code=1)
    assert not list(tmp_path.rglob("escaped.txt"))


def test_a_name_that_is_not_utf8_comes_back(project, tmp_path):
    record(project, "open(b'caf\\xe9.txt', 'w').write('x')")
    project.agentdb("files")
    project.agentdb("files", "--to", tmp_path / "out")
    assert os.listdir(bytes(tmp_path / "out")) == [b"caf\xe9.txt"]


CRASHING = """
    import logging, os, pathlib
    logging.basicConfig(filename="audit.log", format="%(message)s")

    @agentdb.tool
    def work(n):
        path = pathlib.Path(f"part-{n}.txt")
        path.write_text(f"{path.exists()}")
        if n == 2 and "CRASH" in os.environ:
            os.kill(os.getpid(), 9)

    for n in (1, 2, 3):
        logging.warning("starting %s", n)
        work(n)
"""


def test_a_crashed_run_is_resumed_in_place(project):
    project.write("agent.py", "import agentdb\nif True:" + CRASHING)
    project.agentdb("run", "--name", "it", "agent.py", env={"CRASH": "1"}, code=-9)
    project.agentdb("fork", "it", "--at", 2, "--name", "private")
    assert "+False" in project.json("files", "private", "--diff")[-3]["diff"]
    project.write("audit.log", "starting 1\nstarting 2\nby another\n")
    assert "in place" in project.agentdb("fork", "it", "--at", 2, "--in-place").stderr
    assert [project.lines(f"part-{n}.txt") for n in (1, 2, 3)] == [["False"]] * 3
    assert project.lines("audit.log") == ["starting 1", "starting 2", "by another", "starting 3"]


def test_a_databases_log_is_not_lost_either(project):
    source = """
        import os, sqlite3
        db = sqlite3.connect("a.db", isolation_level=None)
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n)")
        pause()
        db.execute("INSERT INTO t VALUES (1)")
        os.kill(os.getpid(), 9)
    """
    project.write("agent.py", SHELL + textwrap.dedent(source))
    project.agentdb("run", "agent.py", code=-9)
    assert "a.db, a.db-wal" in project.agentdb("fork", "--at", 2, "--in-place", code=125).stderr
    (project.path / "a.db").unlink()
    assert "a.db-wal" in project.agentdb("fork", "--at", 2, "--in-place", code=125).stderr


def test_a_fork_in_place_that_diverges_leaves_the_folder_as_it_was(recorded):
    recorded.write("agent.py", (recorded.path / "agent.py").read_text().replace("mv ", "cp "))
    before = recorded.contents()
    recorded.agentdb("fork", "--at", 5, "--in-place", code=125)
    assert recorded.contents() == before


def test_a_divergence_names_the_files_that_were_read_and_have_changed(project):
    for name in ("prompt.txt", "same.txt"):
        project.write(name, "echo a")
    record(project, "open('same.txt').read()\nbash(open('prompt.txt').read())")
    project.write("prompt.txt", "echo b")
    project.write("same.txt", "echo a")
    assert (
        "Changed since the run read them: prompt.txt\n" in project.agentdb("replay", code=1).stderr
    )


def test_versions_obey_redact_push_verify_and_prune(project, tmp_path):
    project.write("notes.txt", "the word is swordfish\n" + "padding\n" * 20)
    record_commands(project, "echo more >> notes.txt", "rm notes.txt")
    project.agentdb("push", f"sqlite:///{tmp_path}/team.db", "it")
    assert project.json("files", "--db", tmp_path / "team.db", "--diff") == project.json(
        "files", "--diff"
    )
    project.agentdb("redact", "--secret-env", "WORD", "--yes", env={"WORD": "swordfish"})
    assert "swordfish" not in project.agentdb("files", "--diff").stdout
    kept = [*(project.path / ".agentdb").rglob("*"), *project.home.rglob("*")]
    assert not [path for path in kept if path.is_file() and b"swordfish" in path.read_bytes()]
    project.agentdb("verify")
    project.agentdb("prune", "it", "--yes")
    assert project.rows("SELECT count(*) FROM content") == [(0,)]


def test_an_export_leaves_out_what_was_in_a_file_outside_the_project(project):
    (project.home / "history.txt").write_text("another customer\n")
    said = record_commands(project, "echo ours > ~/history.txt", "cat ~/history.txt")
    assert "another customer" in project.agentdb("files", "--diff").stdout
    for format in ("jsonl", "html"):
        assert "another customer" not in project.agentdb("export", "it", "--to", format).stdout
    assert project.agentdb("fork", "--at", 3).stdout == said


def stored_bytes(project):
    return project.rows("SELECT total(length(body)) FROM content")[0][0]


def test_a_small_write_to_a_large_database_stores_little_and_can_be_undone(project):
    with closing(sqlite3.connect(project.path / "big.db")) as db, db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE t (n, filler)")
        db.executemany("INSERT INTO t VALUES (0, randomblob(4000))", [()] * 10_000)
    source = """
        import sqlite3
        db = sqlite3.connect("big.db")

        @agentdb.tool
        def add():
            with db:
                db.execute("UPDATE t SET n = n + 1 WHERE rowid = 5000")

        for _ in range(2):
            add()
            print(db.execute("SELECT sum(n) FROM t").fetchone())
    """
    said = record(project, source)
    record(project, source, "later")
    assert stored_bytes(project) < 100_000
    assert project.agentdb("fork", "it", "--at", 2).stdout == said
    with closing(sqlite3.connect(project.path / "big.db")) as db, db:
        db.execute("UPDATE t SET n = 7 WHERE rowid = 1")
    refused = project.agentdb("fork", "it", "--at", 2, code=125).stderr
    assert "big.db is needed" in refused and "--allow big.db" in refused
    assert project.agentdb("fork", "it", "--at", 2, "--allow", "big.db").stdout == "(11,)\n(12,)\n"


def test_a_file_too_large_to_store_is_taken_from_today_or_refused(project):
    said = record_commands(project, "truncate -s 40M big.bin", "wc -c < big.bin")
    assert stored_bytes(project) < 10_000
    assert project.agentdb("fork", "it", "--at", 3).stdout == said
    (project.path / "big.bin").unlink()
    project.agentdb("replay", "it")
    assert "not stored" in project.agentdb("fork", "it", "--at", 3, code=125).stderr
    assert project.agentdb("fork", "it", "--at", 1).stdout == said


@pytest.mark.parametrize("lines", [10, 20_000, 200_000])
def test_a_long_log_is_not_stored_and_stops_nothing(project, lines):
    project.write("audit.log", "an earlier line\n" * lines)
    source = """
        @agentdb.tool
        def work(n):
            print(n, file=open("audit.log", "a"))
            open("n.txt", "w").write(str(n))

        work(1), work(2)
    """
    record(project, source)
    assert stored_bytes(project) < 5000
    assert "+2" in project.agentdb("files", "--diff").stdout
    project.agentdb("fork", "it", "--at", 2, "--args", '{"n": 3}')
    project.agentdb("files", "--to", ".")
    assert (project.lines("audit.log")[lines:], project.lines("n.txt")) == (["1", "2", "3"], ["3"])
    (project.path / "audit.log").unlink()
    project.agentdb("fork", "it", "--at", 2)
    assert project.lines("audit.log") == ["2"]


def test_a_large_file_that_only_grew_is_rewound_if_it_still_has_the_runs_lines(project):
    project.write("memory.txt", "an earlier line\n" * 200_000)
    source = "print('new', file=open('memory.txt', 'a'))\nprint(bash('wc -l < memory.txt'))"
    said = record(project, source)
    record(project, source, "later")
    assert project.agentdb("fork", "it", "--at", 1).stdout == said
    project.write("memory.txt", "another line entirely\n" * 200_000)
    project.agentdb("fork", "it", "--at", 1, code=125)


def test_a_change_through_one_hard_link_is_a_change_of_the_other(project):
    said = record_commands(project, "echo 1 > a; ln a b", "echo 2 >> a", "cat b; rm a b")
    assert project.agentdb("fork", "it", "--at", 5).stdout == said


def test_an_agent_on_the_usual_sdks_takes_no_baseline(project):
    record(project, "import anthropic, openai\npause()")
    assert not list(project.home.rglob("baselines"))


def test_a_persons_edit_during_the_run_is_not_the_runs(project):
    project.write("notes.txt", "old")
    source = "bash('echo 1 > n.txt')\nprint(flush=True)\ninput()\nbash('echo 2 > n.txt')"
    record(project, "")
    project.write("agent.py", (project.path / "agent.py").read_text() + source)
    with project.start(AGENTDB, "run", "agent.py") as run:
        run.stdout.readline()
        project.write("notes.txt", "new")
        run.communicate("\n")
    assert {each["path"] for each in project.json("files")} == {"n.txt"}
