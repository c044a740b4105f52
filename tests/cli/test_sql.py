import csv
import io
import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from agentdb.sql.catalogue import VIEWS
from agentdb.sql.engines import ENGINES
from agentdb.store.store import Store
from support.project import AGENTDB
from support.sample_runs import tag, whole_run

both_engines = pytest.mark.parametrize("engine", ENGINES)


@pytest.fixture(autouse=True)
def recorded(project):
    with Store(project.db, create=True) as store:
        store.append("a1", [*whole_run("jpy"), tag("note", "\x1b[2J[bold]")])


@both_engines
def test_json_keeps_json_columns_as_text(project, engine):
    sql = "SELECT result, started_at, inherited FROM tool_calls"
    assert project.json("sql", sql, "--engine", engine) == [
        {"result": '{"cur": "jpy"}', "started_at": "2025-06-15 15:06:40.125", "inherited": 0}
    ]


def test_json_is_valid_whatever_the_types(project):
    cases = {
        "'nan'::DOUBLE": "NaN",
        "'-inf'::DOUBLE": "-Infinity",
        "1.50": 1.5,
        "1.00000000000000000001": "1.00000000000000000001",
        "DATE '2025-01-02'": "2025-01-02",
        "TIMESTAMP '2025-01-02 03:04:05.000006'": "2025-01-02 03:04:05.000006",
        "'\\xFF'::BLOB": "ff",
        "[{'a': 'inf'::DOUBLE}]": [{"a": "Infinity"}],
        "MAP {DATE '2025-01-02': 1}": {"2025-01-02": 1},
        "INTERVAL 90 SECOND": "0:01:30",
    }
    sql = "SELECT " + ", ".join(f"{expression} AS x" for expression in cases)
    printed = project.agentdb("sql", sql, "--json").stdout
    [row] = json.loads(printed, parse_constant=pytest.fail)
    assert list(row.values()) == list(cases.values())


def test_a_table_shows_recorded_text_as_text(project):
    printed = project.agentdb("sql", "SELECT key, value FROM tags").stdout
    assert printed.lower().split() == ["key", "value", "note", "\\x1b[2j[bold]"]


@both_engines
def test_csv_is_safe_in_a_spreadsheet(project, engine):
    sql = """SELECT '=1+1' AS "@a", '+1', '-1+1', '@x', '\tx', -1, '-0.5', NULL, 'a,"b"\n🙂'"""
    printed = project.agentdb("sql", sql, "--csv", "--engine", engine).stdout
    head, row = csv.reader(io.StringIO(printed))
    assert head[0] == "'@a"
    assert row == ["'=1+1", "'+1", "'-1+1", "'@x", "'\tx", "-1", "-0.5", "", 'a,"b"\n🙂']


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_query_from_stdin(project, encoding):
    command = [AGENTDB, "--db", project.db, "sql", "-", "--json", "--engine", "sqlite"]
    printed = subprocess.check_output(command, input="SELECT 'é' AS x;\r\n".encode(encoding))
    assert json.loads(printed) == [{"x": "é"}]


def test_the_schema_needs_no_store(project):
    project.db.unlink()
    printed = project.agentdb("sql", "--schema").stdout
    assert all(f"{view.name}: {view.description}" in printed for view in VIEWS.values())
    assert project.json("sql", "--schema")[0] == {
        "view": "runs",
        "column": "run_id",
        "type": "VARCHAR",
        "description": "The run.",
    }


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["SELECT nme FROM runs"], "Did you mean `name`?"),
        (["DELETE FROM events"], "read-only"),
        (["SELECT 1", "--json", "--csv"], "do not go together"),
        (["SELECT 1", "--schema"], "either a query or --schema"),
        ([], "no terminal for a prompt"),
        (["SELECT 1", "--db", "missing.db"], "There is no store"),
    ],
)
def test_bad_input_gets_one_message(project, args, message):
    done = project.agentdb("sql", *args, code=2)
    assert (done.stdout, done.stderr.count("error:")) == ("", 1)
    assert message in done.stderr


@both_engines
def test_ctrl_c_ends_a_long_query(project, engine):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    # The imports come first, so that the signal arrives during the query.
    script = "import duckdb; from agentdb.cli import main, sql; print(flush=True); main.main()"
    with project.start(sys.executable, "-c", script, "sql", endless, "--engine", engine) as process:
        try:
            process.stdout.readline()
            time.sleep(1.5)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=30), process.returncode) == (("", ""), 130)
        finally:
            process.kill()


def test_a_slow_build_shows_a_bar_on_a_terminal(project):
    with Store(project.db) as store:
        store.append("b2", whole_run(tools=1000))
    script = "from agentdb.cli import main, progress; progress.PATIENCE = 0; main.main()"
    screen, terminal = pty.openpty()
    done = project.python("-c", script, "sql", "SELECT count(*) FROM steps", stderr=terminal)
    os.close(terminal)
    shown = os.read(screen, 4096)
    os.close(screen)
    assert b"Loading steps [####################] 2/2 runs" in shown
    assert "1003" in done.stdout.replace(",", "")
