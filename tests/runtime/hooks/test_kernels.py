"""A process that the program reaches through ZeroMQ, as it does a Jupyter kernel."""

import shlex

import pytest

pytest.importorskip("zmq")

KERNEL = """
    import sys, zmq
    socket = zmq.Context().socket(zmq.REP)
    print(socket.bind_to_random_port("tcp://127.0.0.1"), flush=True)
    while code := socket.recv_string():
        socket.send_string(str(eval(code)))
"""
AGENT = """
    import subprocess, sys, zmq
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    kernel = subprocess.Popen([sys.executable, "kernel.py"], **pipes)
    context = zmq.Context()
    context.socket(zmq.PAIR).connect("inproc://nobody")
    socket = context.socket(zmq.REQ)
    socket.connect(f"tcp://127.0.0.1:{int(kernel.stdout.readline())}")
    socket.send_string("6 * 7")
    print(socket.recv_string())
    socket.send_string("")
    kernel.wait()
"""


def test_a_replay_is_refused_until_the_kernel_may_really_run(project):
    project.write("kernel.py", KERNEL)
    project.write("agent.py", AGENT)
    assert project.agentdb("run", "agent.py").stdout == "42\n"
    assert project.rows("SELECT name FROM events WHERE kind = 'effect'") == [("127.0.0.1:*",)]

    flags = []
    while (done := project.agentdb("replay", *flags, code=None)).returncode:
        assert "refused" in done.stderr and len(flags) < 6
        remedy = next(line for line in done.stderr.splitlines() if ": --allow" in line)
        flags += shlex.split(remedy[remedy.index("--allow") :])
    assert flags
    assert done.stdout == "42\n"
