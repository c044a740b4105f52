"""Effects that no step accounts for are reported, and never repeated by accident."""

import shlex
import socket

import pytest

HEAD = """
import agentdb, logging, os, pathlib, platform, socket, sqlite3, subprocess, sys, tempfile

@agentdb.tool
def step(n):
    return n

step(1)
"""
PAY = "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', int(os.environ['BANK'])))"


class Bank:
    """Counts what reaches it, which no private view of the files can hold back."""

    def __init__(self, listening):
        self._socket, self._count = listening, 0
        listening.bind(("127.0.0.1", 0))
        listening.setblocking(False)
        self.port = listening.getsockname()[1]

    @property
    def payments(self):
        try:
            while self._socket.recv(1):
                self._count += 1
        except BlockingIOError:
            return self._count


@pytest.fixture
def bank(project):
    with socket.socket(type=socket.SOCK_DGRAM) as listening:
        made = Bank(listening)
        project.env["BANK"] = str(made.port)
        yield made


def write_agent(project, line):
    project.write("agent.py", f"{HEAD}{line}\nstep(2)\nprint('end')\n")


def test_many_effects_on_a_line_hide_none_of_another_kind(project):
    own = "own = [socket.create_server(('127.0.0.1', 0)) for _ in range(25)]\n"
    connect = "[socket.create_connection(s.getsockname()) for s in own]"
    write_agent(project, f"{own}{connect}; os.posix_spawnp('true', ['true'], {{}})")
    project.agentdb("run", "agent.py")
    assert project.rows("SELECT DISTINCT kind FROM effects ORDER BY 1") == [
        ("network",),
        ("process",),
    ]


def test_an_effect_outside_steps_is_reported_and_refused(project, bank):
    write_agent(project, PAY)
    assert "agent.py:8" in project.agentdb("run", "agent.py").stderr
    effects = project.rows("SELECT kind, target, step, line FROM effects")
    assert effects == [("network", f"127.0.0.1:{bank.port}", 1, 8)]
    refused = project.agentdb("replay", code=1)
    assert (refused.stdout, bank.payments) == ("", 1)
    assert "agent.py:8" in refused.stderr and "--allow" in refused.stderr


def test_a_new_effect_is_stopped_before_it_happens(project, bank):
    write_agent(project, "pass")
    project.agentdb("run", "agent.py")
    write_agent(project, f"try: {PAY}\nexcept Exception: pass")
    stopped = project.agentdb("fork", "--at", 2, code=125)
    assert "agent.py:8" in stopped.stderr and "end" not in stopped.stdout
    assert (bank.payments, len(project.json("ls"))) == (0, 1)


def test_where_an_effect_can_be_made_a_step_that_is_the_only_advice(project, bank):
    write_agent(project, f"def pay():\n    {PAY}\npay()")
    said = project.agentdb("run", "agent.py", "an argument").stderr
    refusal = project.agentdb("replay", code=1).stderr
    assert "--allow" not in said + refusal
    project.agentdb(*shlex.split(refusal.partition(": agentdb ")[2]))
    assert (project.agentdb("replay").stdout, bank.payments) == ("end\n", 2)


def test_a_function_that_takes_steps_is_not_advised_as_a_tool(project, bank):
    write_agent(project, f"def main():\n    step(3)\n    {PAY}\nmain()")
    project.agentdb("run", "agent.py")
    assert "--tool" not in project.agentdb("replay", code=1).stderr


def test_a_raw_socket_is_an_effect(project, model):
    port = model.url.split(":")[2].partition("/")[0]
    write_agent(project, f"socket.create_connection(('127.0.0.1', {port})).close()")
    project.agentdb("run", "agent.py")
    assert project.rows("SELECT kind, target FROM effects") == [("network", f"127.0.0.1:{port}")]


def test_only_the_prefix_counts_and_effects_can_be_allowed(project, bank):
    write_agent(project, PAY)
    project.agentdb("run", "--name", "a", "agent.py")
    project.agentdb("fork", "a", "--at", 2, code=125)
    assert bank.payments == 1
    project.agentdb("fork", "a", "--at", 1)
    project.agentdb("replay", "a", "--allow", "network")
    project.agentdb("replay", "a", "--allow", "127.0.0.1:*")
    project.agentdb("replay", "a", "--allow", "example.org:*", code=1)
    project.write("pyproject.toml", "[tool.agentdb]\nallow = ['127.*']")
    project.agentdb("replay", "a")
    assert bank.payments == 5


def test_housekeeping_and_files_need_no_flag(project):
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
        sqlite3.connect("shop.db").executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1)")
    """
    write_agent(project, lines.replace("\n        ", "\n"))
    project.agentdb("run", "agent.py")
    assert project.rows("SELECT * FROM effects") == []
    assert project.agentdb("replay").stdout == "end\n"


NESTED = """
    import agentdb, os, socket

    @agentdb.tool
    def inner(n):
        open("inner.txt", "a").write(f"{n}\\n")
        return n

    @agentdb.tool
    def outer():
        first = inner(1)
        agentdb.tag(inside=True)
        PAY
        return first + inner(2)

    print(outer(), inner(3))
""".replace("PAY", PAY)


def test_serving_a_parent_inherits_what_happened_inside_it(project, bank):
    project.write("agent.py", NESTED)
    project.agentdb("run", "agent.py")
    assert project.agentdb("fork", "--at", 4, "--result", "7").stdout == "3 7\n"
    fork = project.run_id()
    steps = project.rows("SELECT step, parent_step, inherited FROM steps WHERE run_id = ?", fork)
    assert steps == [(1, None, 1), (2, 1, 1), (3, 1, 1), (4, None, 0)]
    assert project.json("ls")[0]["tags"] == {"inside": "true"}
    assert project.lines("inner.txt") == ["1", "2", "3"]
    assert "--rerun outer" in project.agentdb("fork", fork, "--at", 3, code=125).stderr


def test_forking_inside_a_tool_runs_its_body_again_only_if_that_is_safe(project, bank):
    project.write("agent.py", NESTED)
    project.agentdb("run", "--name", "a", "agent.py")
    assert project.agentdb("fork", "a", "--at", 2, "--result", "10").stdout == "12 3\n"
    refused = project.agentdb("fork", "a", "--at", 3, code=125)
    assert "agent.py:12" in refused.stderr and "--rerun outer" in refused.stderr
    assert project.agentdb("fork", "a", "--at", 3, "--rerun", "outer").stdout == "3 3\n"
    assert project.lines("inner.txt") == ["1", "2", "3", "2", "3", "2", "3"]
    assert bank.payments == 3
