"""A file that was opened before a marked test began is as private in its replay as any other."""

import sqlite3
from contextlib import closing

import pytest

SUITE = """
    import agentdb, logging, pathlib, pytest, sqlite3
    BOOKS = open("ledger.txt", "MODE")
    BOOKS.write("opened\\n")
    OTHER = open("private.txt", "r+")
    DB = sqlite3.connect("shop.db")
    DB.execute("SELECT * FROM paid")

    @agentdb.tool
    def price():
        return 5

    @pytest.mark.agentdb
    def test_books():
        print("paid", price(), file=BOOKS, flush=True)
        with DB:
            DB.execute("INSERT INTO paid VALUES (5)")
        logging.warning("reported")
        assert "paid 5" in pathlib.Path("ledger.txt").read_text()

    def test_afterwards():
        print("closed", file=BOOKS, flush=True)
"""


@pytest.mark.parametrize("mode", ["a", "w"])
def test_a_replay_writes_nothing_for_real(project, mode):
    project.write("test_books.py", SUITE.replace("MODE", mode))
    project.write("private.txt", "Ada lives at 1 Elm Street")
    with closing(sqlite3.connect(project.path / "shop.db")) as db:
        db.execute("CREATE TABLE paid (usd)")
        project.python("-m", "pytest", "-q")
        first = project.lines("ledger.txt")
        assert first == ["opened", "paid 5", "closed"]
        [recording] = project.path.glob("recordings/*/*.jsonl")
        assert "Elm Street" not in recording.read_text()

        project.python("-m", "pytest", "-q", "--agentdb-record=none", "--log-file", "tests.log")
        assert project.lines("ledger.txt") == [*(first if mode == "a" else []), "opened", "closed"]
        assert db.execute("SELECT * FROM paid").fetchall() == [(5,)]
        assert "reported" in (project.path / "tests.log").read_text()
