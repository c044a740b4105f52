"""A fork does not outlive its command."""

import signal

import pytest

from support.project import AGENTDB

AGENT = """
    import os, signal, time, agentdb

    @agentdb.tool
    def pay():
        pass

    pay()
    if mood := os.environ.get("MOOD"):
        if mood == "stubborn":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("paying", flush=True)
        for _ in range(600):
            pay()
            time.sleep(0.1)
        print("paid them all")
"""


@pytest.mark.parametrize(
    ("number", "mood", "status"),
    [
        (signal.SIGKILL, "willing", "error"),
        (signal.SIGUSR1, "willing", "error"),
        (signal.SIGKILL, "stubborn", "crashed"),
    ],
)
def test_the_agent_ends_with_its_command(project, number, mood, status):
    project.write("agent.py", AGENT)
    project.agentdb("run", "agent.py")
    with project.start(AGENTDB, "fork", "last", "--at", 1, env={"MOOD": mood}) as fork:
        assert fork.stdout.readline() == "paying\n"
        fork.send_signal(number)
        assert fork.stdout.read() == ""  # which ends once the agent has closed it too
    assert project.json("ls")[0]["status"] == status
