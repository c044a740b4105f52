"""Effects that no step accounts for are reported, and never repeated by accident."""

import pytest

HEAD = """
import agentdb, logging, os, pathlib, platform, socket, sqlite3, subprocess, sys, tempfile

@agentdb.tool
def step(n):
    return n

step(1)
"""

EFFECTS = {
    "open('out.txt', 'a').write('x')": ("file", "out.txt"),
    "pathlib.Path('old.txt').unlink()": ("file", "old.txt"),
    "os.makedirs('new')": ("file", "new"),
    "subprocess.Popen(['true']).wait()": ("process", "true"),
    "subprocess.run(['true'], stdout=tempfile.TemporaryFile())": ("process", "true"),
    "os.popen('true').close()": ("process", "/bin/sh -c true"),
    "sqlite3.connect('shop.db').execute('INSERT INTO t VALUES (1)')": ("database", "shop.db:t"),
}


def write_agent(project, line):
    project.write("agent.py", f"{HEAD}{line}\nstep(2)\nprint('end')\n")
    project.write("old.txt", "")
    project.python(
        "-c",
        "import sqlite3; sqlite3.connect('shop.db').execute('CREATE TABLE IF NOT EXISTS t (a)')",
    )


@pytest.mark.parametrize("line", EFFECTS)
def test_an_effect_outside_steps_is_reported_and_refused(project, line):
    write_agent(project, line)
    assert "agent.py:8" in project.agentdb("run", "agent.py").stderr
    assert project.rows("SELECT kind, target, step, line FROM effects") == [(*EFFECTS[line], 1, 8)]
    refused = project.agentdb("replay", code=1)
    assert refused.stdout == ""
    assert "agent.py:8" in refused.stderr and "--allow" in refused.stderr


@pytest.mark.parametrize("line", EFFECTS)
def test_a_new_effect_is_stopped_before_it_happens(project, line):
    write_agent(project, "pass")
    project.agentdb("run", "agent.py")
    write_agent(project, f"try: {line}\nexcept Exception: pass")
    files = {path: path.read_bytes() for path in project.path.iterdir() if path.is_file()}
    stopped = project.agentdb("fork", "--at", 2, code=125)
    assert "agent.py:8" in stopped.stderr and "end" not in stopped.stdout
    assert {p: p.read_bytes() for p in project.path.iterdir() if p.is_file()} == files
    assert len(project.json("ls")) == 1


def test_a_raw_socket_is_an_effect(project, model):
    port = model.url.split(":")[2].partition("/")[0]
    write_agent(project, f"socket.create_connection(('127.0.0.1', {port})).close()")
    project.agentdb("run", "agent.py")
    assert project.rows("SELECT kind, target FROM effects") == [("network", f"127.0.0.1:{port}")]


def test_only_the_prefix_counts_and_effects_can_be_allowed(project):
    write_agent(project, "open('out.txt', 'a').write('x\\n')")
    project.agentdb("run", "--name", "a", "agent.py")
    project.agentdb("fork", "a", "--at", 2, code=125)
    assert len(project.lines("out.txt")) == 1
    project.agentdb("fork", "a", "--at", 1)
    project.agentdb("replay", "a", "--allow", "file")
    project.agentdb("replay", "a", "--allow", "*.txt")
    project.agentdb("replay", "a", "--allow", "*.log", code=1)
    project.write("pyproject.toml", "[tool.agentdb]\nallow = ['out.*']")
    project.agentdb("replay", "a")
    assert len(project.lines("out.txt")) == 5


def test_housekeeping_needs_no_flag(project):
    lines = """
        platform.platform(), platform.processor()
        open(os.devnull, "w").write("x")
        os.makedirs(".", exist_ok=True)
        logging.basicConfig(filename="agent.log")
        logging.warning("hello")
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "a").mkdir()
            pathlib.Path(folder, "a", "b").write_text("x")
        tempfile.NamedTemporaryFile().write(b"x")
        socket.socket().bind(("127.0.0.1", 0))
        sqlite3.connect(":memory:").executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
        sqlite3.connect("shop.db").execute("SELECT * FROM t")
    """
    write_agent(project, lines.replace("\n        ", "\n"))
    project.agentdb("run", "agent.py")
    assert project.rows("SELECT * FROM effects") == []
    assert project.agentdb("replay").stdout == "end\n"


NESTED = """
    import agentdb

    @agentdb.tool
    def inner(n):
        open("inner.txt", "a").write(f"{n}\\n")
        return n

    @agentdb.tool
    def outer():
        first = inner(1)
        agentdb.tag(inside=True)
        open("outer.txt", "a").write("between\\n")
        return first + inner(2)

    print(outer(), inner(3))
"""


def test_serving_a_parent_inherits_what_happened_inside_it(project):
    project.write("agent.py", NESTED)
    project.agentdb("run", "agent.py")
    assert project.agentdb("fork", "--at", 4, "--result", "7").stdout == "3 7\n"
    fork = project.run_id()
    steps = project.rows("SELECT step, parent_step, inherited FROM steps WHERE run_id = ?", fork)
    assert steps == [(1, None, 1), (2, 1, 1), (3, 1, 1), (4, None, 0)]
    assert project.json("ls")[0]["tags"] == {"inside": "true"}
    assert project.lines("inner.txt") == ["1", "2", "3"]
    assert "--rerun outer" in project.agentdb("fork", fork, "--at", 3, code=125).stderr


def test_forking_inside_a_tool_runs_its_body_again_only_if_that_is_safe(project):
    project.write("agent.py", NESTED)
    project.agentdb("run", "--name", "a", "agent.py")
    assert project.agentdb("fork", "a", "--at", 2, "--result", "10").stdout == "12 3\n"
    refused = project.agentdb("fork", "a", "--at", 3, code=125)
    assert "agent.py:12" in refused.stderr and "--rerun outer" in refused.stderr
    assert project.agentdb("fork", "a", "--at", 3, "--rerun", "outer").stdout == "3 3\n"
    assert project.lines("inner.txt") == ["1", "2", "3", "2", "3", "2", "3"]
    assert len(project.lines("outer.txt")) == 3
