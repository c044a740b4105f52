"""Small agents that change files."""

import textwrap

SHELL = """
import subprocess, sys, agentdb

@agentdb.tool
def bash(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()

@agentdb.tool
def pause():
    pass
"""


def record(project, source, name="it"):
    """The program has the tools `bash` and `pause`. Returns what it printed."""
    project.write("agent.py", SHELL + textwrap.dedent(source))
    return project.agentdb("run", "--name", name, "agent.py").stdout


def record_commands(project, *commands, name="it"):
    """Command k, from 1, is the tool step 2k - 1, and its process is step 2k."""
    return record(project, "".join(f"print(bash({each!r}))\n" for each in commands), name)


def assert_repeats(project, said, *steps, run="it"):
    """A replay, and a fork at each step, say the same and leave the real files alone."""
    before = project.contents()
    assert project.agentdb("replay", run).stdout == said
    assert project.contents() == before
    for step in steps:
        assert (step, project.agentdb("fork", run, "--at", step).stdout) == (step, said)
        assert (step, project.contents()) == (step, before)
