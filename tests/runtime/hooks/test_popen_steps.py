"""A `Popen` that is given all its input at once is one step, however the program reads it."""

import shutil
import textwrap

import pytest

# The program says on stderr when a process really starts.
HEAD = """\
import asyncio, os, select, signal, subprocess, sys, tempfile, threading, time
from subprocess import PIPE, STDOUT, Popen, TimeoutExpired
def sh(script, **options):
    return Popen(["sh", "-c", script], **options)
def note_start(event, args):
    if event == "subprocess.Popen":
        print("STARTED", file=sys.stderr)
sys.addaudithook(note_start)
"""

ONE_STEP = {
    "communicate": """
        p = sh("echo a; cat; echo b >&2; exit 3", stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True)
        time.sleep(0.05)
        print(p.communicate("é\\n"), p.returncode)
    """,
    "much": """
        data = bytes(range(256)) * 4000
        print(sh("cat", stdin=PIPE, stdout=PIPE).communicate(data, timeout=60)[0] == data)
    """,
    "wait": "print(sh('exit 4').wait())",
    "poll": """
        p, rounds = sh("sleep 0.2; exit 5"), 0
        while p.poll() is None:
            time.sleep(0.01)
        print(p.returncode)
    """,
    "lines": """
        with sh("echo a; echo b >&2; sleep 0.05; echo c", stdout=PIPE, stderr=STDOUT) as p:
            print(p.stdout.readline(), list(p.stdout))
        print(p.returncode)
    """,
    "thread": """
        p = sh("seq 3", stdout=PIPE)
        reader = threading.Thread(target=lambda: print(p.stdout.read()))
        reader.start(); reader.join(); print(p.wait())
    """,
    "select": """
        p, got = sh("echo a; sleep 0.05; echo b", stdout=PIPE), b""
        while select.select([p.stdout], [], [])[0] and (more := os.read(p.stdout.fileno(), 9)):
            got += more
        print(got, p.wait())
    """,
    "os.wait": "p = sh('exit 3'); print(os.wait()[1])",
    "os.wait4": "p = sh('exit 3'); print(os.wait4(p.pid, 0)[1])",
    "os.waitid": """
        p = sh("sleep 0.1; exit 3")
        if hasattr(os, "waitid"):
            print(os.waitid(os.P_PID, p.pid, os.WEXITED | os.WNOWAIT)[2:])
        print(p.wait())
    """,
    "os.popen": "pipe = os.popen('echo a; exit 1'); print(pipe.read(), pipe.close())",
    "time-out": """
        p = sh("echo early; sleep 60", stdout=PIPE, start_new_session=True)
        try:
            p.communicate(timeout=0.5)
        except TimeoutExpired as expired:
            print(expired, expired.output)
            os.killpg(os.getpgid(p.pid), signal.SIGKILL)
        print(p.communicate(), p.returncode)
    """,
    "slow": """
        p = sh("sleep 0.5")
        try:
            p.wait(0.01)
        except TimeoutExpired as expired:
            print(expired, p.poll())
        print(p.wait(60))
    """,
    "terminate": """
        p = sh("echo up; exec sleep 60", stdout=PIPE)
        print(p.stdout.readline(), p.poll(), p.terminate(), p.wait())
    """,
    "broken pipe": """
        p = sh("exec yes", stdout=PIPE)
        print(p.stdout.readline(), p.stdout.close(), p.wait())
    """,
    "missing": """
        try:
            Popen(["no-such-program"], stdin=PIPE, stdout=PIPE)
        except FileNotFoundError as error:
            print(error)
    """,
    "unnamed file": """
        with tempfile.TemporaryFile() as file:
            subprocess.run(["echo", "kept"], stdout=file)
            file.seek(0)
            print(file.read())
    """,
    "own pipes": """
        (given, giving), (getting, got) = os.pipe(), os.pipe()
        p = sh("tr a b", stdin=given, stdout=got)
        os.close(given); os.close(got); os.write(giving, b"aa"); os.close(giving)
        print(open(getting).read(), p.wait())
    """,
    "asyncio": """
        async def main():
            p = await asyncio.create_subprocess_shell("rev; exit 2", stdin=PIPE, stdout=PIPE)
            print(await p.communicate(b"abc\\n"), p.returncode)
        asyncio.run(main())
    """,
    "asyncio time-out": """
        async def main():
            p = await asyncio.create_subprocess_exec("sleep", "60", stdout=PIPE)
            try:
                await asyncio.wait_for(p.communicate(), 0.2)
            except TimeoutError:
                p.kill()
            print(await p.wait())
        asyncio.run(main())
    """,
    "anyio": """
        import anyio
        print(anyio.run(lambda: anyio.run_process(["cat"], input=b"abc")).stdout)
    """,
}


def write_agent(project, source):
    project.write("agent.py", HEAD + textwrap.dedent(source))


def process_steps(project):
    return project.rows("SELECT count(*) FROM steps WHERE kind = 'process'")[0][0]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("way", ONE_STEP)
def test_it_is_one_step_and_a_replay_starts_no_process(project, way):
    write_agent(project, ONE_STEP[way])
    plain = project.python("agent.py").stdout
    recorded = project.agentdb("run", "-q", "agent.py")
    assert (recorded.stdout, recorded.stderr) == (plain, "STARTED\n")
    assert project.rows("SELECT kind FROM steps") == [("process",)]
    again = project.agentdb("replay")
    assert again.stdout == plain
    assert "STARTED" not in again.stderr and "out of order" not in again.stderr
    project.agentdb("verify")


def test_one_piped_into_another_is_served_and_a_fork_feeds_the_second_from_the_first(project):
    write_agent(
        project,
        """
        first = sh("seq 30000", stdout=PIPE)
        second = sh("tail -n 1", stdin=first.stdout, stdout=PIPE)
        first.stdout.close()
        print(second.communicate()[0], first.wait())
        """,
    )
    assert project.agentdb("run", "--name", "r", "agent.py").stdout == "b'30000\\n' 0\n"
    assert project.agentdb("replay", "r").stdout == "b'30000\\n' 0\n"
    fork = project.agentdb("fork", "r", "--at", 2, "--args", '{"command": ["wc", "-l"]}')
    assert (fork.stdout, fork.stderr.count("STARTED")) == ("b'30000\\n' 0\n", 1)


def test_one_that_writes_into_anothers_input_is_served(project):
    write_agent(
        project,
        """
        second = sh("sort", stdin=PIPE, stdout=PIPE)
        sh("echo b; echo a", stdout=second.stdin).wait()
        print(second.communicate()[0])
        """,
    )
    assert project.agentdb("run", "agent.py").stdout == "b'a\\nb\\n'\n"
    assert project.agentdb("replay").stdout == "b'a\\nb\\n'\n"


def test_processes_that_run_at_once_end_in_their_recorded_order(project):
    write_agent(
        project,
        """
        async def run(seconds):
            command = f"sleep {seconds}; cat"
            p = await asyncio.create_subprocess_shell(command, stdin=PIPE, stdout=PIPE)
            print((await p.communicate(b"%a" % seconds))[0])
        async def main():
            await asyncio.gather(run(0.6), run(0), run(0.3))
        asyncio.run(main())
        """,
    )
    recorded = project.agentdb("run", "--name", "r", "agent.py").stdout
    assert process_steps(project) == 3
    assert project.agentdb("replay", "r").stdout == recorded
    assert sorted(project.agentdb("fork", "r", "--at", 3).stdout) == sorted(recorded)


def test_other_input_is_a_divergence_and_edits_apply(project):
    source = "p = sh('cat', stdin=PIPE, stdout=PIPE)\nprint(p.communicate({!r})[0], p.returncode)"
    write_agent(project, source.format(b"one"))
    project.agentdb("run", "--name", "r", "agent.py")
    edits = {
        ("--args", '{"input": "two"}'): "b'two' 0\n",
        ("--args", '{"command": ["tr", "o", "O"]}'): "b'One' 0\n",
        ("--result", '"three"'): "b'three' 0\n",
        ("--result", '{"returncode": 7}'): "b'' 7\n",
    }
    for edit, printed in edits.items():
        assert project.agentdb("fork", "r", "--at", 1, *edit).stdout == printed
        assert project.agentdb("replay").stdout == printed
    failed = project.agentdb("fork", "r", "--at", 1, "--error", "OSError: full", code=1)
    assert "OSError: full" in failed.stderr
    wrong = project.agentdb("fork", "r", "--at", 1, "--args", '{"shell": 1}', code=125)
    assert "takes only command or cwd or input" in wrong.stderr
    for other in (b"four", b""):
        write_agent(project, source.format(other))
        assert "args.input differs" in project.agentdb("replay", "r", code=1).stderr


@pytest.mark.parametrize("start", ["subprocess.run('ls', cwd={!r})", "sh('ls', cwd={!r}).wait()"])
def test_a_command_is_matched_on_its_folder_which_moves_with_the_project(project, start):
    project.write("staging/a", "")
    project.write("production/b", "")
    write_agent(project, start.format("staging"))
    project.agentdb("run", "--name", "r", "agent.py")
    fork = project.agentdb("fork", "r", "--at", 1, "--args", '{"cwd": "production"}')
    assert fork.stdout == "b\n"
    moved = shutil.copytree(project.path, project.path.with_name("moved"), symlinks=True)
    write_agent(project, start.format("production"))
    assert "args.cwd differs" in project.agentdb("replay", "r", code=1).stderr
    project.agentdb("replay", "r", cwd=moved)


def test_a_temporary_folders_made_up_name_is_no_difference(project):
    write_agent(
        project, "with tempfile.TemporaryDirectory() as made:\n    sh('ls', cwd=made).wait()"
    )
    project.agentdb("run", "agent.py")
    project.agentdb("replay")


def test_a_secret_in_the_input_or_output_is_not_stored_and_is_served(project):
    project.env["SHOP_API_KEY"] = secret = "k3y-0f-the-sh0p-9281736455"
    write_agent(
        project,
        """
        given = os.environ["SHOP_API_KEY"].encode() * 2
        print(sh("cat; sleep 0.05; echo end", stdin=PIPE, stdout=PIPE).communicate(given)[0])
        """,
    )
    recorded = project.agentdb("run", "agent.py").stdout
    assert not any(
        secret.encode() in f.read_bytes()
        for f in project.db.parent.glob("agent.db*")
        if f.is_file()
    )
    assert secret in recorded and project.agentdb("replay").stdout == recorded


SERVER = """
    server = sh("echo up; exec sleep 60", stdout=PIPE)
    print(server.stdout.readline())
    print(subprocess.getoutput("echo working"))
    server.terminate()
    print(server.wait())
    print(subprocess.getoutput("echo after"))
"""


def test_a_fork_does_not_go_on_without_a_server_or_start_it_unasked(project):
    write_agent(project, SERVER)
    recorded = project.agentdb("run", "--name", "r", "agent.py").stdout
    assert project.agentdb("replay", "r").stdout == recorded
    refused = project.agentdb("fork", "r", "--at", 2, code=125).stderr
    assert "which was still running" in refused and "--allow" in refused
    for allow, starts in (("sh -c 'echo up; exec sleep 60'", 3), ("state", 2)):
        fork = project.agentdb("fork", "r", "--at", 2, "--allow", allow)
        assert (fork.stdout, fork.stderr.count("STARTED")) == (recorded, starts)
        assert project.agentdb("replay").stdout == recorded
    assert project.agentdb("fork", "r", "--at", 3).stdout == recorded


def test_a_server_that_the_program_connects_to_by_itself_is_named_with_the_connection(project):
    project.write(
        "server.py",
        """
        import socket
        with socket.create_server(("127.0.0.1", 0)) as server:
            print(server.getsockname()[1], flush=True)
            while True:
                server.accept()[0].sendall(b"hello")
        """,
    )
    write_agent(
        project,
        """
        import socket
        server = Popen([sys.executable, "server.py"], stdout=PIPE)
        try:
            print(socket.create_connection(("127.0.0.1", int(server.stdout.readline()))).recv(9))
        finally:
            server.kill()
        """,
    )
    project.agentdb("run", "agent.py")
    refused = project.agentdb("replay", "--allow", "network", code=1).stderr
    assert "may have to be running" in refused
    again = project.agentdb("replay", "--allow", "network", "--allow", "process")
    assert again.stdout == "b'hello'\n"


def test_a_process_with_an_extra_descriptor_is_an_effect(project):
    write_agent(project, "sh('true', pass_fds=os.pipe()).wait()")
    project.agentdb("run", "agent.py")
    assert process_steps(project) == 0
    assert "starts the process sh -c true" in project.agentdb("replay", code=1).stderr


def test_output_that_goes_to_a_file_of_the_programs_is_served_among_its_own_writes(project):
    write_agent(
        project,
        """
        with open("log.txt", "w") as log:
            print("head", file=log, flush=True)
            subprocess.run(["echo", "one"], stdout=log)
            print("foot", file=log)
        print(open("log.txt").read().split(), subprocess.getoutput("wc -l < log.txt").strip())
        """,
    )
    printed = "['head', 'one', 'foot'] 3\n"
    assert project.agentdb("run", "--name", "r", "agent.py").stdout == printed
    again = project.agentdb("replay", "r")
    assert (again.stdout, "STARTED" in again.stderr) == (printed, False)
    assert project.agentdb("fork", "r", "--at", 2).stdout == printed


def test_a_servers_log_is_there_for_a_replay_to_wait_on(project):
    write_agent(
        project,
        """
        server = sh("echo ready; exec sleep 60", stdout=open("server.log", "w"))
        while "ready" not in open("server.log").read():
            time.sleep(0.01)
        subprocess.run("true")
        server.terminate()
        print(server.wait(), open("server.log").read())
        """,
    )
    assert project.agentdb("run", "agent.py").stdout == "-15 ready\n\n"
    assert project.agentdb("replay").stdout == "-15 ready\n\n"
