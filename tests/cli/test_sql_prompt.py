import os
import pty
import select
import signal
import time
from contextlib import contextmanager

import pytest

from agentdb.cli.sql_editor import completions
from agentdb.sql.statements import split
from agentdb.store.store import Store
from support.project import AGENTDB
from support.sample_runs import whole_run


@pytest.fixture
def recorded(project):
    with Store(project.db, create=True) as store:
        store.append("a1", whole_run("jpy"))
    return project


@contextmanager
def prompt(project):
    screen, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    env = {"TERM": "xterm", "INPUTRC": os.devnull}

    def type_(keys, *awaited):
        """Press keys, and wait for each text in turn."""
        os.write(screen, keys.encode())
        shown = b""
        for text in awaited:
            while text.encode() not in shown:
                assert select.select([screen], [], [], 20)[0], f"no {text!r} in {shown!r}"
                shown += os.read(screen, 4096)
            shown = shown.partition(text.encode())[2]

    with project.start(AGENTDB, "sql", "--engine", "sqlite", env=env, **streams) as process:
        try:
            type_("", "sqlite> ")
            yield type_, process
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)


def test_a_conversation_on_a_terminal(recorded):
    with prompt(recorded) as (type_, process):
        type_("SELECT nme FROM runs;\n", "Did you mean `name`?", "sqlite> ")
        type_("SELECT 'abandoned\n", "...> ")
        time.sleep(0.2)  # Python misses a signal that comes just as the prompt is drawn
        process.send_signal(signal.SIGINT)
        type_("", "sqlite> ")
        type_("SELECT result\n", "...> ")
        type_("FROM tool_c\t;\n", "jpy", "(1 row)", "sqlite> ")
        type_("\x04")
        assert process.wait(20) == 0
    assert recorded.db.with_name("agent.db-history").stat().st_mode & 0o777 == 0o600
    with prompt(recorded) as (type_, process):
        type_("\x10\n", "jpy", "sqlite> ")  # Ctrl-P recalls both lines
        type_(".engine duckdb\n", "duckdb> ")
        type_(".quit\n")
        assert process.wait(20) == 0


def test_piped_statements_run_until_one_fails(recorded):
    script = ".engine sqlite\n.mode csv\nSELECT ';' AS a; SELECT\n2 AS b; -- done;\n"
    assert recorded.agentdb("sql", stdin=script + "SELECT 3 AS c").stdout.split() == list("a;b2c3")
    done = recorded.agentdb("sql", stdin=script + ".schema rns\nSELECT 3", code=2)
    assert done.stdout.split() == list("a;b2")
    assert "Did you mean `runs`?" in done.stderr


def test_splitting():
    assert split("a 'it''s;' /* ; */; $$;$$;; b '") == (["a 'it''s;' /* ; */", "$$;$$"], " b '")


@pytest.mark.parametrize(
    ("before", "word", "after", "expected"),
    [
        ("", "SEL", "", ["SELECT"]),
        ("", ".sc", "", [".schema"]),
        (".schema ", "r", "", ["runs"]),
        ("select * from ", "m", "", ["messages", "model_calls"]),
        ("select ", "req", " from tool_calls", ["requested_by"]),
        ("select ", "t.r", " from runs join tags t", ["t.run_id"]),
    ],
)
def test_completion(before, word, after, expected):
    assert completions(before, word, after, {".schema": ["runs", "tags"]}) == expected
