"""Programs under their own debuggers. AGENTDB_TEST_GDB may name a gdb that is not on PATH."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from agentdb.adapters.registry import Adapter, why_missing
from agentdb.analysis.annotations.viewer import Viewer
from support.live import eventually

FAKE = Path(__file__).parents[1] / "support" / "fake_adapter.py"
GDB = [os.environ.get("AGENTDB_TEST_GDB", "gdb"), "-q", "-i", "dap"]
NATIVE = "lldb-dap" if why_missing(Adapter("gdb", GDB)) else "gdb"
needs_native = pytest.mark.skipif(
    not shutil.which("cc") or not (NATIVE == "gdb" or shutil.which(NATIVE)),
    reason="needs a C compiler, and gdb 15 or lldb-dap",
)

ORDERS_PY = """
    def total_points(orders):
        earned = 0
        for points in orders:
            earned = points
        return earned

    print("total", total_points([75, 9, 80]))
"""
ORDERS_C = r"""
    #include <stdio.h>
    #include <stdlib.h>
    int usleep(unsigned); struct order { int usd; };
    int points_for(struct order o) {
        return o.usd;
    }
    int main(int argc, char **argv) {
        struct order orders[3] = {{75}, {atoi(argv[1])}, {80}};
        const char *password = "correct-horse-battery-9";
        int earned = 0;
        for (int i = 0; i < 3; i++) {
            earned += points_for(orders[i]);
        }
        printf("earned %d with %s\n", earned, password);
        usleep(400000); /* long enough for a session to be taken for idle */
        return 3;
    }
"""


@pytest.fixture(autouse=True)
def nothing_is_left(project, live):
    yield
    try:
        eventually(lambda: not working_in(project))
    finally:
        for each in live("list"):
            with suppress(OSError):
                os.kill(each["pid"], signal.SIGTERM)


def working_in(project):
    """A bridge, its adapter and their program all have the project as their folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            found += [link] * (link.readlink() == project.path)
    return found


def configure(project, name, command, more=""):
    table = f"[tool.agentdb.adapters.{name}]\ncommand = {json.dumps(command)}\n{more}"
    project.write("pyproject.toml", table)


def place(where):
    return where["reason"], where["function"], where["line"]


def test_a_logpoint_under_debugpy_shows_a_total_that_is_assigned(project, live):
    project.write("orders.py", ORDERS_PY)
    project.agentdb("break", "add", "orders.py:4", "--log", "adding {points} to {earned:>2}")
    assert place(live("launch", "--adapter", "debugpy", "orders.py")) == ("entry", "<module>", 1)
    project.agentdb("break", "add", "orders.py:5", "--if", "earned < 164")
    assert place(live.stop("continue")) == ("breakpoint", "total_points", 5)
    logged = project.rows("SELECT text FROM notes WHERE line = 4")
    assert logged == [("adding 75 to  0",), ("adding 9 to 75",), ("adding 80 to  9",)]
    assert live("eval", "sum(orders)")["value"] == 164
    assert "sees no steps" in live("edit", "set-model", "x", code=1)["error"]
    assert [each["op"] for each in live("edit")] == ["set-local"]
    live("set", "earned", "1")
    live("edit", "drop")
    assert live.variables()["earned"] == "80"
    live("set", "earned", "164")
    live("continue")
    assert live("wait", "--for", "60s", code=2)["status"] == "ok"
    assert ("total 164",) in project.rows("SELECT text FROM notes")


@needs_native
def test_a_c_program_is_stepped_recorded_and_compared(project, live):
    source = project.write("orders.c", ORDERS_C)
    project.execute("cc", "-g", "-o", "orders", "orders.c")
    configure(project, "gdb", GDB)
    project.agentdb("break", "add", "orders.c:points_for", "--log", "usd {o.usd}")
    project.agentdb("break", "add", "orders.c:12", "--if", "i >= 0 && argc", "--hits", "2")

    launch = ("launch", "--adapter", NATIVE, "--name")
    assert place(live(*launch, "a", "./orders", "9")) == ("entry", "main", 8)
    assert place(live.stop("continue")) == ("breakpoint", "main", 12)
    assert live("eval", "orders[i]")["shown"] == "{usd = 9}"
    assert place(live.stop("next")) == ("step", "main", 11)  # over the logpoint
    assert live.variables()["earned"] == "84"
    assert live("back")["line"] == 12 and live.variables()["earned"] == "75"
    assert "cannot be replayed" in live("continue", code=1)["error"]
    live("rewind", "end")
    live("detach")
    live(*launch, "b", "./orders", "10")
    live("detach")
    eventually(lambda: not live("list"))
    assert project.rows("SELECT exit_code FROM runs") == [(3,), (3,)]

    a = project.run_id("a")
    notes = [text for (text,) in project.rows("SELECT text FROM notes WHERE run_id = ?", a)]
    assert notes[:3] == ["usd 75", "usd 9", "usd 80"] and "earned 164 with [secret:" in notes[3]
    assert "horse" not in str([project.rows(f"SELECT * FROM {t}") for t in ("events", "content")])
    [(hit, variables)] = project.rows(
        "SELECT hit, variables FROM checkpoints WHERE kind = 'breakpoint' AND run_id = ?", a
    )
    assert hit == 2 and json.loads(variables)["earned"] == 75
    sql = "SELECT line, value FROM line_values WHERE name = 'earned' AND run_id = ?"
    assert project.rows(sql, a) == [(12, "75"), (11, "84")]
    compared = project.agentdb("diff", "a", "b", code=1).stdout
    assert "values differ" in compared and "First line to differ: orders.c:5" in compared
    hints = Viewer(project.db).annotate(source, source.read_text())
    assert re.search(r"earned = [^,]*75", hints.hints[12][-1].text), hints.hints

    live(*launch, "c", "./orders")  # with no argument, it crashes
    assert live.stop("continue")["reason"] in ("signal", "exception")
    live("continue")
    assert live("wait", "--for", "60s", code=2)["status"] == "error"


def test_launch_without_an_adapter_is_agentdbs_own_debugger(project, live):
    project.write("orders.py", ORDERS_PY)
    assert place(live("launch", "orders.py", "--unused")) == ("entry", "<module>", 1)
    assert live.stop("next")["line"] == 7
    live("terminate")
    assert "--adapter" in live("launch", "/bin/true", code=1)["hint"]


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ("sleeps", "did not answer `initialize` in 1 s"),
        ("babbles", "'Welcome to the debugger!' is not a message's header"),
        ("dies", "no licence"),
    ],
)
def test_a_bad_adapter_is_reported_and_ended(project, live, how, why):
    configure(project, "bad", [sys.executable, str(FAKE), how], "timeout = 1" * (how == "sleeps"))
    refusal = live("launch", "--adapter", "bad", "pyproject.toml", code=1)
    assert why in f"{refusal['error']} {refusal['hint']}"
    assert not working_in(project) and not project.rows("SELECT * FROM runs")


def test_missing_adapters_and_bad_settings(project, live):
    configure(project, "js", ["no-such-adapter"], "install = 'Get it from its makers.'")
    found = {each["name"]: each["installed"] for each in live("adapters")}
    assert found["debugpy"] and not found["js"]
    assert live("launch", "--adapter", "js", "x", code=1)["hint"] == "Get it from its makers."
    assert "no adapter called" in live("attach", "--adapter", "jdb", "1", code=1)["error"]
    assert "no program" in live("launch", "--adapter", "debugpy", "gone.py", code=1)["error"]
    configure(project, "js", "node")
    assert "wrong type" in live("adapters", code=1)["error"]


def test_an_adapter_on_a_port_with_a_child_session_that_breaks_or_is_left_idle(project, live):
    configure(project, "nests", [sys.executable, str(FAKE), "nests", "{port}"])
    launch = ("launch", "--adapter", "nests")
    assert live(*launch, "pyproject.toml")["function"] == "in the child"
    assert project.lines("answers") == ["runInTerminal False", "startDebugging True"]
    live("continue")
    assert "not JSON" in live("wait", "--for", "60s", code=2)["error"]
    live(*launch, "--idle", "0.2s", "pyproject.toml", code=None)
    eventually(lambda: project.rows("SELECT * FROM runs WHERE error LIKE '%idle'"))


# What dlv 1.26 answers, where that differs from other adapters.
LIKE_DLV = """
    import os, sys
    from agentdb.protocol.dap_wire import Wire

    def frame(path, line):
        return {"id": 1, "name": "f", "line": line, "source": {"path": os.path.abspath(path)}}

    def variable(name, value, parts=0):
        return {"name": name, "value": value, "variablesReference": parts}

    wire = Wire(sys.stdin.buffer, sys.stdout.buffer)
    stacks = [[frame("main.go", 1)], [frame("/go/fmt.go", 9), frame("main.go", 1)]]
    stacks += [[frame("main.go", 1)], [frame("main.go", 2)]]
    while message := wire.read():
        command, given = message["command"], message["arguments"]
        if command == "launch" and given["args"]:
            said = {"category": "stderr", "output": "main.go:1: syntax error"}
            wire.send("event", event="output", body=said)
            wire.respond(message, error="Check the debug console for details.")
            continue
        if command == "disconnect":
            said = {"category": "console", "output": "Process 7 has exited with status 3"}
            wire.send("event", event="output", body=said)
        elif command in ("stepIn", "stepOut", "setVariable"):
            with open("asked", "a") as file:
                print(command, *(given[key] for key in given if key != "threadId"), file=file)
        own = variable("o", "main.Order", 2), variable("Note", '"a"')
        bodies = {
            "setBreakpoints": {"breakpoints": [{"id": 1, "verified": True}]},
            "stackTrace": {"stackFrames": stacks[0]},
            "scopes": {"scopes": [{"name": "Locals", "variablesReference": 1}]},
            "variables": {"variables": [own[given.get("variablesReference", 1) - 1]]},
            "evaluate": {"result": '"a"', "type": "string"},
        }
        wire.respond(message, bodies.get(command))
        if command == "initialize":
            wire.send("event", event="initialized")
        elif command in ("launch", "stepIn", "stepOut"):
            stacks = stacks[command != "launch" :]
            wire.send("event", event="stopped", body={"reason": "step", "threadId": 1})
        elif command == "continue":
            wire.send("event", event="terminated")
"""


def test_dlvs_ways_lose_no_logpoint_edit_or_exit_code(project, live):
    project.write("main.go", "fmt.Println(o)\nos.Exit(3)\n")
    configure(project, "dlv", [sys.executable, str(project.write("dlv.py", LIKE_DLV))])
    project.agentdb("break", "add", "main.go:2", "--log", "note {o.Note}")
    live("launch", "--adapter", "dlv", "main.go")
    assert place(live.stop("in")) == ("step", "f", 2)  # through the library
    live("set", "o.Note", '"b c"')
    assert project.lines("asked") == ["stepIn", "stepOut", "stepIn", 'setVariable 2 Note "b c"']
    live("continue")
    assert live("wait", "--for", "60s", code=2)["exit_code"] == 3
    assert project.rows("SELECT text FROM notes") == [("note a",)]
    assert "syntax error" in live("launch", "--adapter", "dlv", "main.go", "bad", code=1)["hint"]


@pytest.mark.skipif(sys.platform != "linux" or sys.version_info >= (3, 14), reason="needs no gdb")
def test_attaching_with_debugpy_says_at_once_that_gdb_is_missing(project, live, monkeypatch):
    monkeypatch.setenv("PATH", str(project.path))
    assert "needs gdb" in live("attach", "--adapter", "debugpy", os.getpid(), code=1)["error"]


@needs_native
def test_a_running_c_program_is_joined_paused_changed_and_let_go(project, live):
    project.write(
        "spin.c",
        """
        #include <stdio.h>
        #include <unistd.h>
        #ifdef __linux__
        #include <sys/prctl.h>
        #endif
        volatile int go = 1;
        int main(void) {
        #ifdef __linux__
            prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        #endif
            puts("in"); fflush(stdout);
            while (go) usleep(1000);
            return 7;
        }
        """,
    )
    project.execute("cc", "-g", "-o", "spin", "spin.c")
    configure(project, "gdb", GDB)
    live.processes.append(process := project.start("./spin"))
    process.stdout.readline()
    assert live.stop("attach", "--adapter", NATIVE, process.pid)["function"] == "main"
    assert live("continue")["state"] == "running"
    assert place(live.stop("pause")) == ("pause", "main", 12)
    assert live.variables("--globals")["go"] == "1"
    live("set", "go", "0")
    live("detach")
    live.output(process, code=7)
