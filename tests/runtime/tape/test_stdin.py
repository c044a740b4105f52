"""What a program reads from standard input is taped, without being a step."""

import os
import pty
import textwrap

import pytest

from support.project import AGENTDB

HEAD = """
import agentdb, fileinput, io, json, os, sys

@agentdb.tool
def note(text):
    return text
"""
DOCUMENT = '{"title": "Café",\r\n "pages": [1, 2]}\n\n'
KEY = "sk-proj-" + "aB3x" * 12


def write(project, body):
    project.write("agent.py", HEAD + textwrap.dedent(body))


def at_a_terminal(project, *args, typed=b""):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    with project.start(AGENTDB, *args, stdin=terminal) as process:
        out, err = process.communicate(timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == 0, err
    return out


@pytest.mark.parametrize(
    "reading",
    [
        "sys.stdin.read()",
        "[sys.stdin.readline(), sys.stdin.read(3), sys.stdin.readline(2), *sys.stdin]",
        "sys.stdin.readlines(), sys.stdin.read()",
        "json.load(sys.stdin)",
        "list(fileinput.input())",
        "sys.stdin.buffer.readline(), sys.stdin.buffer.read()",
        "sys.stdin.buffer.peek(2)[:2], sys.stdin.buffer.read(), sys.stdin.buffer.peek()",
        "list(io.TextIOWrapper(sys.stdin.buffer, encoding='latin-1'))",
        "io.BufferedReader(sys.stdin.buffer.raw, 4).readline()",
        "__import__('click').open_file('-').read()",
    ],
)
def test_each_way_of_reading_is_replayed(project, reading):
    write(project, f"print(note(repr(({reading}))), isinstance(sys.stdin, io.TextIOWrapper))")
    plain = project.python("agent.py", stdin=DOCUMENT).stdout
    assert project.agentdb("run", "agent.py", stdin=DOCUMENT).stdout == plain
    assert project.rows("SELECT steps FROM runs") == [(1,)]
    assert project.agentdb("replay", stdin="something else").stdout == plain


def test_todays_code_may_read_in_other_portions(project):
    write(project, "print(note(sys.stdin.read()))")
    recorded = project.agentdb("run", "agent.py", stdin="a\né\n").stdout
    write(project, "print(note(b''.join(sys.stdin.buffer).decode()))")
    assert project.agentdb("replay").stdout == recorded


def test_a_fork_gets_the_rest_of_the_pipe_unless_it_has_its_own(project):
    write(project, "for line in sys.stdin: print(note(line.strip()))")
    project.agentdb("run", "--name", "r", "agent.py", stdin="a\nb\nc\n")
    fork = project.agentdb("fork", "r", "--at", 1, "--name", "same")
    assert fork.stdout.startswith("a\nb\nc\n")
    assert "what was piped to the run" in fork.stderr
    assert project.agentdb("replay", "same").stdout == "a\nb\nc\n"
    fork = project.agentdb("fork", "r", "--at", 2, "--name", "own", stdin="x\n")
    assert fork.stdout.startswith("a\nb\nx\n")
    assert project.agentdb("replay", "own").stdout == "a\nb\nx\n"


def test_what_a_step_read_is_given_only_if_it_runs_again(project):
    write(
        project,
        """
        read = agentdb.tool(lambda: sys.stdin.readline())
        print([sys.stdin.readline(), read(), input(), sys.stdin.read()])
        """,
    )
    done = project.agentdb("run", "--name", "r", "agent.py", stdin="a\nb\nc\nd\n")
    assert done.stdout == "['a\\n', 'b\\n', 'c', 'd\\n']\n"
    assert project.agentdb("replay").stdout == done.stdout
    write(project, "print(agentdb.tool(lambda: sys.stdin.read())())")
    project.agentdb("run", "agent.py", stdin="the lease")
    assert project.agentdb("fork", "--at", 1).stdout.startswith("the lease\n")


def test_a_replay_takes_the_same_branch_at_a_terminal_and_away_from_one(project):
    write(project, "print(note([sys.stdin.isatty(), os.isatty(0), sys.stdin.readline()]))")
    piped = project.agentdb("run", "agent.py").stdout
    assert at_a_terminal(project, "replay") == piped == "[False, False, '']\n"
    typed = at_a_terminal(project, "run", "agent.py", typed=b"hello\n")
    assert project.agentdb("replay").stdout == typed == "[True, True, 'hello\\n']\n"


def test_a_listening_thread_hears_its_line_no_sooner_than_it_did(project):
    write(
        project,
        """
        import threading
        heard = threading.Event()
        threading.Thread(target=lambda: (sys.stdin.readline(), heard.set())).start()
        note(heard.wait(0.2))
        print("ready", flush=True)
        note(heard.wait())
        """,
    )
    with project.start(AGENTDB, "run", "agent.py") as process:
        assert process.stdout.readline() == "ready\n"
        process.communicate("quit\n", timeout=60)
    project.agentdb("replay")


def test_a_piped_secret_is_not_stored(project):
    write(project, "print(len(note(''.join(iter(lambda: sys.stdin.read(1), '')))) > 0)")
    project.agentdb("run", "agent.py", stdin=f"Use {KEY} here.")
    assert not any(
        KEY.encode() in file.read_bytes()
        for file in project.db.parent.glob("*.db*")
        if file.is_file()
    )
    assert "held a secret" in project.agentdb("replay").stderr
    project.agentdb("verify")


def test_input_beyond_the_limit_is_said_to_be_missing(project):
    write(
        project,
        """
        sys.modules["agentdb.runtime.tape.piped"].MOST_KEPT = 5
        print(sys.stdin.readlines())
        """,
    )
    done = project.agentdb("run", "agent.py", stdin="abc\ndef\n")
    assert (done.stdout, "is kept up to" in done.stderr) == ("['abc\\n', 'def\\n']\n", True)
    again = project.agentdb("replay")
    assert (again.stdout, "was not kept" in again.stderr) == ("['abc\\n']\n", True)


def test_a_run_that_sets_its_terminals_modes_replays_without_one(project):
    pytest.importorskip("pexpect")
    body = """
        import pexpect
        def keep(data):
            printed.append(data)
            return data
        printed = []
        if sys.stdin.isatty():
            pexpect.spawn("sh", ["-c", "echo one; sleep 1"]).interact(output_filter=keep)
        print(note(b"".join(printed).decode().upper()))
    """
    write(project, body)
    recorded = at_a_terminal(project, "run", "agent.py")
    assert "ONE" in recorded
    assert project.agentdb("replay").stdout == recorded
