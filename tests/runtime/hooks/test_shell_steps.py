"""A long-lived process has a step for each exchange, and a fork goes on with a shell's state."""

import shlex
import textwrap

import pytest

HEAD = """\
import agentdb, asyncio, os, queue, signal, subprocess, sys, threading, uuid
from subprocess import PIPE, STDOUT, Popen
def note_start(event, args):
    if event == "subprocess.Popen" and "-n" not in args[1]:
        print("STARTED", file=sys.stderr)
sys.addaudithook(note_start)
signal.signal(signal.SIGUSR1, lambda *_: print("EFFECT", file=sys.stderr))

@agentdb.tool
def think():
    return 1

class Shell:
    def __init__(self, command="bash"):
        self.process = Popen([command], stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True)
        self.lines = queue.Queue()
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line)

    def run(self, command):
        self.process.stdin.write(f"{command}\\necho DONE $?\\n")
        self.process.stdin.flush()
        answer = ""
        while "DONE" not in answer:
            answer += self.lines.get()
        return answer
"""
# An effect that no view of the files undoes: the program says so on stderr.
EFFECT = "kill -USR1 $PPID"
COMMANDS = [
    "cd sub && export A=$(echo one); B='two\nlines'; alias hi='echo hello'",
    "umask 027; set -u; unset HOME; false",
    'echo "$? ${PWD##*/} $B ${HOME-none}"; sh -c \'echo "$A ${B-unexported}"\'; umask; alias hi',
    "no-such-command; echo $-; cd - >/dev/null; ls -d sub",
]

AT_TOP = """
    shell = Shell(SHELL)
    for command in COMMANDS:
        think()
        print(shell.run(command))
    think()
    shell.process.stdin.close()
    print(shell.process.wait())
"""
USED_BY_A_TOOL = """
    shell = Shell(SHELL)
    @agentdb.tool
    def bash(command):
        return shell.run(command)
    for command in COMMANDS:
        print(bash(command))
    shell.process.kill()
    print(shell.process.wait())
"""
STARTED_BY_A_TOOL = """
    process = None
    @agentdb.tool
    def bash(command):
        global process
        process = process or Popen(SHELL, stdin=PIPE, stdout=PIPE, stderr=STDOUT, bufsize=0)
        os.write(process.stdin.fileno(), f"{command}\\necho DONE $?\\n".encode())
        answer = b""
        while b"DONE" not in answer:
            answer += process.stdout.readline()
        return answer.decode()
    for command in COMMANDS:
        print(bash(command))
"""
POLLED_BY_ASYNCIO = """
    async def main():
        p = await asyncio.create_subprocess_shell(
            SHELL, preexec_fn=os.setsid, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
        for command in COMMANDS:
            think()
            p.stdin.write(f"{command}; echo '<<exit>>'\\n".encode())
            await p.stdin.drain()
            async with asyncio.timeout(60):
                while b"<<exit>>" not in p.stdout._buffer:
                    await asyncio.sleep(0.05)
            print(p.stdout._buffer.decode(), p.stderr._buffer.decode())
            p.stdout._buffer.clear(); p.stderr._buffer.clear()
        p.stdin.close()
        await p.wait()
    asyncio.run(main())
"""


def write_agent(project, source, commands=COMMANDS, shell="bash"):
    project.write("sub/file", "")
    settings = f"SHELL, COMMANDS = {shell!r}, {commands!r}\n"
    project.write("agent.py", HEAD + settings + textwrap.dedent(source))


def step_that_wrote(project, text):
    """The outermost step of the command that holds this text."""
    sql = """SELECT min(step) FROM events
        WHERE run_id = ? AND kind = 'step.started' AND instr(value, ?)"""
    return project.rows(sql, project.run_id("r"), text)[0][0]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("source", "shell"),
    [
        (USED_BY_A_TOOL, "bash"),
        (AT_TOP, "bash"),
        (AT_TOP, "sh"),
        (STARTED_BY_A_TOOL, "bash"),
        (POLLED_BY_ASYNCIO, "bash"),
    ],
    ids=["used by a tool", "at the top", "sh", "started by a tool", "asyncio"],
)
def test_a_fork_from_every_step_repeats_the_run(project, source, shell):
    write_agent(project, source, COMMANDS, shell)
    plain = project.python("agent.py").stdout
    assert "sub two\nlines none\none unexported\n0027" in plain
    assert project.agentdb("run", "--name", "r", "agent.py").stdout == plain
    steps = project.rows("SELECT count(*) FROM steps")[0][0]
    again = project.agentdb("replay", "r")
    assert (again.stdout, again.stderr.count("\n")) == (plain, 1)
    for step in range(1, steps + 1):
        assert (step, project.agentdb("fork", "r", "--at", step).stdout) == (step, plain)
    project.agentdb("fork", "r", "--at", steps - 3, "--name", "fork")
    assert project.agentdb("replay", "fork").stdout == plain
    for step in (steps - 4, steps - 1):
        assert project.agentdb("fork", "fork", "--at", step).stdout == plain
    project.agentdb("verify")


def test_an_earlier_commands_effect_is_not_repeated_and_an_exchange_can_be_edited(project):
    commands = [f"{EFFECT}; greet() {{ echo hello $1; }}; list=(a b); pushd sub", "echo second"]
    write_agent(project, AT_TOP, commands)
    assert "EFFECT" in project.agentdb("run", "--name", "r", "agent.py").stderr
    at = step_that_wrote(project, "second")
    edit = '{"input": "greet ${list[1]}; popd >/dev/null; ls -d sub; echo DONE\\n"}'
    fork = project.agentdb("fork", "r", "--at", at, "--args", edit)
    assert "hello b\nsub\nDONE" in fork.stdout and "EFFECT" not in fork.stderr
    given = project.agentdb("fork", "r", "--at", at, "--result", '"made up DONE\\n"')
    assert "made up DONE" in given.stdout and "EFFECT" not in given.stderr
    assert project.agentdb("replay").stdout == given.stdout
    write_agent(project, AT_TOP, [commands[0], "echo other"])
    assert "args.input differs" in project.agentdb("replay", "r", code=1).stderr


def test_a_fork_can_use_a_shell_after_the_runs_last_command(project):
    source = """
        shell = Shell()
        shell.run("cd sub")
        if think() != 1:
            print(shell.run("ls"))
        shell.process.terminate()
        print(shell.process.wait())
    """
    write_agent(project, source)
    assert project.agentdb("run", "--name", "r", "agent.py").stdout == "-15\n"
    same = project.agentdb("fork", "r", "--at", 2)
    assert (same.stdout, "STARTED" in same.stderr) == ("-15\n", False)
    assert project.agentdb("replay").stdout == "-15\n"
    assert project.agentdb("fork", "r", "--at", 2, "--result", 0).stdout == "file\nDONE 0\n\n-15\n"


def test_a_marker_that_a_library_makes_up_is_served_as_todays(project):
    project.write("site-packages/markers.py", "import uuid\ndef new(): return uuid.uuid4().hex\n")
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    source = """
        import markers
        shell = Shell()
        for _ in range(2):
            marker = markers.new()
            print(marker in shell.run(f"echo {marker}"))
    """
    write_agent(project, source)
    assert project.agentdb("run", "agent.py").stdout == "True\nTrue\n"
    assert project.agentdb("replay").stdout == "True\nTrue\n"


def test_an_answer_that_comes_after_the_next_step_is_served(project):
    source = """
        shell = Shell()
        shell.process.stdin.write("sleep 0.5; echo late\\n")
        shell.process.stdin.flush()
        think()
        print(shell.lines.get(), shell.run("echo next"))
    """
    write_agent(project, source)
    recorded = project.agentdb("run", "--name", "r", "agent.py").stdout
    assert recorded.startswith("late") and project.agentdb("replay").stdout == recorded
    assert "still running" in project.agentdb("fork", "r", "--at", 2, code=125).stderr


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("shell", "command", "why"),
    [
        ("bash", "sleep 3 >/dev/null 2>&1 &", "background job"),
        ("bash", "exec 3</dev/null", "`exec`"),
        ("bash", "ulimit -n 100", "limits"),
        ("bash", "export SHOP_API_KEY=$(echo 5546371829-p0hs-eht-f0-y3k | rev)", "holds a secret"),
        ("sh", "f() { :; }", "functions"),
    ],
)
def test_state_that_cannot_be_carried_over_is_a_refusal_whose_remedy_works(
    project, shell, command, why
):
    write_agent(project, USED_BY_A_TOOL, [f"cd sub; {command}", "ls"], shell)
    recorded = project.agentdb("run", "--name", "r", "agent.py").stdout
    stored = (file.read_bytes() for file in project.db.parent.glob("agent.db*") if file.is_file())
    assert b"k3y-0f" not in b"".join(stored)
    at = step_that_wrote(project, '"ls')
    refused = project.agentdb("fork", "r", "--at", at, code=125)
    assert why in refused.stderr and refused.stdout == ""
    flag, whole = (line.rpartition(": ")[2] for line in refused.stderr.splitlines()[-2:])
    assert project.agentdb("fork", "r", "--at", at, *shlex.split(flag)).stdout == recorded
    assert project.agentdb("replay").stdout == recorded
    assert project.agentdb(*shlex.split(whole)[1:]).stdout == recorded


def test_another_interpreter_is_served_and_never_resumed_empty(project):
    source = """
        repl = Popen([sys.executable, "-iqu"], stdin=PIPE, stdout=PIPE, stderr=subprocess.DEVNULL,
                     text=True, bufsize=1)
        def ask(line):
            repl.stdin.write(line + "\\n")
            return repl.stdout.readline()
        print(ask("x = 6; x"), ask("x * 7"))
        if think() != 1:
            print(ask("x + 1"))
        repl.kill()
    """
    write_agent(project, source)
    recorded = project.agentdb("run", "--name", "r", "agent.py").stdout
    assert project.rows("SELECT kind FROM steps") == [("process",), ("process",), ("tool",)]
    assert project.agentdb("replay", "r").stdout == recorded
    assert "cannot be resumed" in project.agentdb("fork", "r", "--at", 2, code=125).stderr
    assert project.agentdb("fork", "r", "--at", 3).stdout == recorded
    edit = ("fork", "r", "--at", 3, "--result", 0)
    assert "cannot be resumed" in project.agentdb(*edit, code=125).stderr
    assert project.agentdb(*edit, "--allow", "process").stdout == recorded + "7\n\n"


def test_a_shell_on_a_terminal_is_served_and_never_resumed_empty(project):
    pytest.importorskip("pexpect")
    source = """
        import pexpect
        print(len(pexpect.run("seq 30000")), pexpect.run("false", withexitstatus=True))
        shell = pexpect.spawn("/bin/sh", env={"PS1": "ready> "}, encoding="utf-8")
        shell.setecho(False)
        shell.expect("ready> ")
        @agentdb.tool
        def run(command):
            shell.sendline(command)
            if shell.expect(["ready> ", "asleep"]):
                shell.sendintr()
                shell.expect("ready> ")
            return shell.before.strip()
        print([run(command) for command in COMMANDS])
        shell.close()
        print(shell.isalive())
    """
    write_agent(project, source, ["cd sub", "sh -c 'echo asleep; exec sleep 60'", "ls"])
    plain = project.python("agent.py").stdout
    assert "'file']" in plain
    assert project.agentdb("run", "--name", "r", "agent.py").stdout == plain
    again = project.agentdb("replay", "r")
    assert (again.stdout, again.stderr.count("\n")) == (plain, 1)
    fork = ("fork", "r", "--at", step_that_wrote(project, '"ls'))
    assert "--allow /bin/sh\n" in project.agentdb(*fork, code=125).stderr
    assert project.agentdb(*fork, "--allow", "/bin/sh").stdout == plain


def test_a_fork_has_the_files_of_the_earlier_commands_wherever_the_shell_has_gone(project):
    elsewhere = project.path.with_name("elsewhere")
    elsewhere.mkdir()
    commands = [
        f"echo 1 >> sub/file; cd {elsewhere}; set -e",
        "sh -c 'echo 2 >> $0.txt' made",
        'cat made.txt "$OLDPWD/sub/file"; rm made.txt; echo $-',
    ]
    write_agent(project, USED_BY_A_TOOL, commands)
    recorded = project.agentdb("run", "--name", "r", "agent.py").stdout
    assert "2\n1\neh" in recorded
    assert project.agentdb("fork", "r", "--at", step_that_wrote(project, "cat")).stdout == recorded
    assert (project.lines("sub/file"), list(elsewhere.iterdir())) == (["1"], [])


def test_a_variable_named_like_a_secret_is_carried_over_if_the_shell_printed_it(project):
    commands = ["last_pwd=$(echo 2f776f726b2f70 | rev); echo at $last_pwd", 'echo "in $last_pwd"']
    write_agent(project, USED_BY_A_TOOL, commands)
    recorded = project.agentdb("run", "--name", "r", "agent.py").stdout
    assert "in 07f2b627f677f2" in recorded
    at = step_that_wrote(project, "in $last_pwd")
    assert project.agentdb("fork", "r", "--at", at).stdout == recorded


def test_a_marker_made_from_a_librarys_clock_is_echoed_as_it_is_today(project):
    library = "import time\ndef marker():\n    return f'END_{time.time_ns()}'"
    project.env["PYTHONPATH"] = str(project.write("../site-packages/kit.py", library).parent)
    source = """
        import kit
        shell = Shell(SHELL)
        for _ in range(2):
            think()
            marker = kit.marker()
            print(marker in shell.run(f"echo {marker}"))
    """
    write_agent(project, source)
    assert project.agentdb("run", "agent.py").stdout == "True\nTrue\n"
    assert project.agentdb("replay").stdout == "True\nTrue\n"


def test_a_served_pid_matches_the_recorded_one_and_no_other_number_does(project):
    source = """
        @agentdb.tool
        def tell(pid, text):
            return 1
        process = Popen(["true"])
        process.wait()
        tell(process.pid, f"Process {process.pid} ended with {os.environ['CODE']}.")
    """
    write_agent(project, source)
    project.agentdb("run", "agent.py", env={"CODE": "0"})
    project.agentdb("replay", env={"CODE": "0"})
    assert "args.text differs" in project.agentdb("replay", env={"CODE": "1"}, code=1).stderr
