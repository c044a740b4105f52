"""The line-mode stepper, and inspectors."""

import json
import re

import pytest
from click.testing import CliRunner

from agentdb.cli.main import agentdb
from agentdb.debug.session import Session
from agentdb.debug.stops import Stops
from agentdb.store.breakpoints import list_breakpoints
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from support.live import eventually
from support.plugins import install_inspectors
from support.written_runs import WrittenRun

BROKEN = """
def raises(step):
    step["result"] = "spoilt"
    print("noise")
    raise SystemExit("no")

def nonsense(step):
    return {"title": "t", "rows": [{"a": object()}]}

def words(step):
    return {"title": "Words", "text": "\\x1b[31m" + step["name"]}
"""


@pytest.fixture
def command(project, monkeypatch):
    monkeypatch.chdir(project.path)

    def run(*args, code=0, stdin=None):
        result = CliRunner().invoke(agentdb, list(map(str, args)), stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def written(project):
    with Store(project.db, create=True) as store:
        run = WrittenRun(store, "support")
        run.tool("retrieve", {}, [{"id": "faq", "score": 0.25}, {"id": "policy", "score": 0.9}])
        with run.inside("plan"):
            run.tool("read_file", {"path": "Main.py"}, "a;b")
        run.tool("refund", {"usd": 75}, error="Declined")
        run.end()


def visited(result):
    return [int(n) for n in re.findall(r"^#(\d+) .* → ", result.stdout, re.M)]


def test_moves_go_by_steps(written, command):
    commands = "n;n;p;p;goto 4;back 2;b 1;b 3;c;c;rc;delete 3;rc;/main.PY;search a\\;b;q;n"
    result = command("debug", "--cmd", commands)
    assert visited(result) == [1, 2, 1, 4, 2, 3, 3, 1, 3, 3]
    assert "at the end: ok" in result.stdout
    assert "This is the start" in result.stderr
    assert visited(command("debug", "--cmd", "b 1;c")) == [1]

    shown = command("debug", stdin="n 3\nstack\ninspect\nlist\ntiming\n").stdout
    assert "plan › read_file (current)" in shown
    assert command("show", 3).stdout in shown
    assert re.search(r"→ +3 +read_file", shown)
    assert re.search(r"4 +tool +refund +error", shown)


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        ("nxet", "Did you mean next?"),
        ("goto 9", "There is no step 9"),
        ("goto", "Usage: goto POSITION"),
        ("break 0", "not a number"),
        ("break a.py:3", "This run has no file a.py"),
        ("list all", "Usage: list"),
        ("inspect", "No step has started"),
    ],
)
def test_a_bad_command_ends_a_script(written, command, bad, why):
    result = command("debug", "--cmd", f"{bad};n", code=2)
    assert why in result.stderr
    assert visited(result) == []


def test_a_trace_file_needs_no_store(written, command, project):
    command("export", "--to", "redbg", "-o", "trace.jsonl")
    result = command("debug", "trace.jsonl", "--db", "none.db", "--cmd", "n;/Declined;s")
    assert '{"usd": 75}' in result.stdout
    assert not (project.path / "none.db").exists()


def test_inspectors_add_views_and_broken_ones_are_reported_once(
    written, command, tmp_path, monkeypatch
):
    (tmp_path / "odd_inspectors.py").write_text(BROKEN)
    odd = {name: f"odd_inspectors:{name}" for name in ("raises", "nonsense", "words", "absent")}
    install_inspectors(tmp_path, monkeypatch, **odd)
    result = command("debug", "--cmd", "n;i;n;i")
    assert re.search(r"Retrieved documents\nscore +id +text\n +0.9 +policy\n", result.stdout)
    assert result.stdout.count("Retrieved documents") == 1
    assert "\x1b" not in result.stdout
    assert sorted(re.findall(r"The inspector (\w+)", result.stderr)) == [
        "absent",
        "nonsense",
        "raises",
    ]
    assert "Retrieved documents" in command("show", 1).stdout
    views = json.loads(command("show", 1, "--json").stdout)["views"]
    assert [view["inspector"] for view in views] == ["retrieval", "words"]
    assert [row["id"] for row in views[0]["rows"]] == ["policy", "faq"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_piped_commands_may_have_a_bom(project, written, command, encoding):
    (file := project.path / "commands.txt").write_text("n\r\nn\r\n", encoding)
    with file.open("rb") as piped:
        assert command("debug", stdin=piped).stdout == command("debug", "--cmd", "n;n").stdout


def test_a_suspended_program_and_its_breakpoints(project, live, command):
    source = "import agentdb\nusd = 5\nusd += 1\nprint(agentdb.ask(f'Refund ${usd}?'))\n"
    project.write("agent.py", source)
    process = live.start("--debug", "agent.py")
    assert str(process.pid) in command("debug", "--attach").stdout
    assert json.loads(command("debug", "--attach", "--json").stdout)[0]["pid"] == process.pid
    commands = "break agent.py:3;c;eval usd * 100;n;locals;c"
    shown = command("debug", "--attach", process.pid, "--cmd", commands).stdout
    assert all(text in shown for text in ("(breakpoint)", "\n500\n", "usd = 6", "Refund $6?"))

    [(run_id,)] = project.rows("SELECT run_id FROM runs")
    shown = command("debug", "--cmd", "c;locals").stdout
    assert f"agentdb approve {run_id} --step 1" in shown
    assert "usd = 5" in shown
    command("approve", run_id)
    eventually(lambda: process.poll() is not None)
    assert live.output(process) == "True\n"

    # The editor sees a line where it is today, and one that is gone stays out of the store.
    project.write("agent.py", "import agentdb\n\n\nusd = 5\n")
    with Store(project.db) as store:
        recording = Recording(store, run_id)
        stops = Stops(Session.open(recording, "test"), is_temporary=False)
        assert [stops.toggle_line(recording, "agent.py", n) for n in (3, 2, 4)] == [
            False,
            True,
            True,
        ]
        assert [each.place for each in list_breakpoints(store)] == ["agent.py:4"]
        assert sorted(stops.lines("agent.py", source)) == [2, 4]
