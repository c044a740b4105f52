"""Subprocesses that are run to their end, and `input()`, are steps."""

import pytest

HEAD = "import os, pathlib, subprocess, sys\nMARK = 'echo x >> ran.txt; '\n"

PROCESSES = [
    "subprocess.run(MARK + 'echo out; echo err >&2; exit 3', shell=True, capture_output=True)",
    "subprocess.run(args=['sh', '-c', MARK + 'cat'], input='é', text=True, stdout=-1)",
    "subprocess.run([pathlib.Path('/bin/sh'), '-c', MARK])",
    "subprocess.check_output(MARK + r\"printf '\\377\\000'\", shell=True)",
    "subprocess.check_output(MARK + 'echo partly; exit 2', shell=True, text=True)",
    "subprocess.run(MARK + 'exec sleep 20', shell=True, timeout=0.5).returncode",
    "subprocess.call(MARK + 'exit 4', shell=True)",
    "subprocess.check_call(MARK + 'exit 4', shell=True)",
    "subprocess.getstatusoutput(MARK + 'echo both')",
    "os.system(MARK + 'exit 1')",
]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("call", PROCESSES)
def test_a_subprocess_is_served_and_not_run_again(project, call):
    shown = "type(e), getattr(e, 'returncode', None), e.output"
    project.write("agent.py", f"{HEAD}try: print({call})\nexcept Exception as e: print({shown})\n")
    plain = project.python("agent.py").stdout
    assert project.agentdb("run", "agent.py").stdout == plain
    assert project.rows("SELECT kind, line FROM steps") == [("process", 3)]
    assert project.rows("SELECT * FROM effects") == []
    assert project.agentdb("replay").stdout == plain
    assert project.lines("ran.txt") == ["x", "x"]


@pytest.mark.parametrize(
    "call",
    ["subprocess.run(['no-such-program'])", "subprocess.run('false', check=True)", "input()"],
)
def test_a_failure_has_the_traceback_that_python_gives(project, call):
    project.write("agent.py", f"{HEAD}{call}\n")
    plain = project.python("agent.py", code=1).stderr
    assert project.agentdb("run", "-q", "agent.py", code=1).stderr == plain
    assert plain.splitlines()[-1] in project.agentdb("replay", code=None).stderr


def test_a_changed_command_stops_a_replay_and_a_fork_edits_one(project):
    source = HEAD + "print(subprocess.check_output(['echo', '{}']))\n"
    project.write("agent.py", source.format("one"))
    project.agentdb("run", "--name", "r", "agent.py")
    edited = project.agentdb("fork", "r", "--at", 1, "--args", '{"command": ["echo", "two"]}')
    assert edited.stdout == "b'two\\n'\n"
    given = project.agentdb("fork", "r", "--at", 1, "--result", '{"stdout": "three"}')
    assert given.stdout == "b'three'\n"
    project.write("agent.py", source.format("four"))
    stopped = project.agentdb("replay", "r", code=1)
    assert stopped.stdout == "" and "four" in stopped.stderr


def test_answers_are_served_up_to_the_fork_and_asked_for_after_it(project):
    project.write("agent.py", "print([input('Name? '), input('Sure? ')])\n")
    recorded = project.agentdb("run", "--name", "r", "agent.py", stdin="Ada\nyes\n").stdout
    assert recorded == "Name? Sure? ['Ada', 'yes']\n"
    assert project.rows("SELECT kind FROM steps") == [("input",), ("input",)]
    assert project.agentdb("replay", "r").stdout == recorded
    assert "['Ada', 'no']" in project.agentdb("fork", "r", "--at", 2, stdin="no\n").stdout
    assert "['Ada', '7']" in project.agentdb("fork", "r", "--at", 2, "--result", "7").stdout


def test_what_the_standard_library_runs_for_itself_is_no_step(project):
    project.write("agent.py", "import platform\nplatform.processor()\nplatform.architecture()\n")
    project.agentdb("run", "agent.py")
    assert project.rows("SELECT kind FROM steps") == []


def test_a_fork_inside_a_tool_gets_the_answers_before_it_and_none_after(project):
    source = """
        import agentdb

        @agentdb.tool
        def pay(who):
            open("ledger.txt", "a").write(who + "\\n")

        @agentdb.tool
        def helper():
            pay(who := input())
            return who, input()

        print(input(), *helper(), input())
    """
    project.write("agent.py", source)
    assert project.agentdb("run", "agent.py", stdin="a\nb\nc\nd\n").stdout == "a b c d\n"
    assert project.agentdb("fork", "--at", 5, stdin="x\ny\n").stdout == "a b x y\n"
    assert project.agentdb("replay").stdout == "a b x y\n"
    assert project.lines("ledger.txt") == ["b"]
