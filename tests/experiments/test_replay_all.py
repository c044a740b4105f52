"""`agentdb replay --where`."""

import os
import signal
import time

import pytest

import agentdb
from support.project import AGENTDB

AGENT = """
    import os, sys, time
    import agentdb

    @agentdb.tool
    def greet(text):
        return text

    @agentdb.tool
    def rare():
        return 1

    how = sys.argv[1]
    print("the program's output", sys.stdin.read())
    if how == "rare":
        rare()
    if how == "effect":
        os.wait() if os.fork() else os._exit(0)
    if how != "quiet":
        greet("Hello " + how)
    if how == "quiet" and "BREAK" in os.environ:
        raise KeyError("today")
    if "PIDS" in os.environ:
        with open(os.environ["PIDS"], "a") as file:  # among agentdb's own files, which are shared
            file.write(f"{os.getpid()}\\n")
        time.sleep(100)
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def record(project, *names):
    project.write("agent.py", AGENT)
    for name in names:
        project.agentdb("run", "--name", name, "--tag", "suite=a", "agent.py", name)


def test_each_run_gets_a_result_and_failures_are_grouped(project, monkeypatch):
    record(project, "ann", "rare", "quiet", "effect")
    project.python("-c", "import agentdb\nwith agentdb.record('block'): pass")
    good = "name IN ('ann', 'rare', 'block')"
    done = project.agentdb("replay", "--where", good, "--rerun", "rare", "--jobs", "2")
    assert "3 runs: 2 reproduced, 1 not replayable." in done.stderr
    assert "output" not in done.stdout + done.stderr
    assert not project.json("replay", "--where", "name = 'block'", code=1)["ok"]

    with project.start(AGENTDB, "run", "--name", "going", "agent.py", "x") as going:
        wait_for(lambda: project.rows("SELECT 1 FROM runs WHERE name = 'going'"))
        project.write("agent.py", AGENT.replace("Hello", "Hi"))
        # Its own input stays open, so a program that shared it would wait for ever.
        with project.start(AGENTDB, "replay", "--where", "true", env={"BREAK": "1"}) as replay:
            assert replay.wait(60) == 1
            out, err = replay.communicate()
        going.communicate("")
    assert "6 runs: 3 diverged, 1 refused, 1 not replayable, 1 skipped." in err
    assert "step 2 at agent.py:19: args.text" in out
    assert f"Diverged: ann ({project.run_id('ann')}) and 1 other run" in out
    assert out.count('now:      "Hi ') == 1
    assert "KeyError: 'today'" in out and "--allow process" in out and "still running" in out

    data = project.json(
        "replay", "--where", "tag:suite=a", "--allow", "process", "--jobs", 2, code=1
    )
    assert [run["status"] for run in data["runs"]] == [*["diverged"] * 2, "reproduced", "diverged"]
    assert data["runs"][1]["divergence"]["new"] == "Hi rare"
    assert [len(group["runs"]) for group in data["groups"]] == [3]

    (project.path / "agent.py").unlink()
    monkeypatch.chdir(project.path)
    with agentdb.open(project.db) as db:
        replays = db.replay_all("tag:suite=a")
        assert not replays.ok and replays.counts["refused"] == 4
        assert "Cannot open the script" in replays.groups[0][0].why
        with pytest.raises(agentdb.BadInput, match="none of these runs called"):
            db.replay_all("name = 'ann'", rerun=["rare"])

    for arguments, expected in [
        (("--where", "nope > 1"), "Cannot use the condition"),
        (("--where", "tag:suit=a"), "No run has the tag 'suit'"),
        (("ann", "--where", "true"), "one or the other"),
    ]:
        assert expected in project.agentdb("replay", *arguments, code=2).stderr


def test_an_interruption_leaves_no_child_behind(project):
    record(project, "a", "b", "c")
    for number in (signal.SIGINT, signal.SIGTERM):
        name = f".agentdb/agent.db-live/pids.{number}"
        command = (AGENTDB, "replay", "--where", "true", "--jobs", "2")
        with project.start(*command, env={"PIDS": name}) as replay:
            wait_for(lambda: len(project.lines(name)) == 2)  # noqa: B023 - called at once
            replay.send_signal(number)
            assert replay.wait(60) == 128 + number
            assert "Traceback" not in replay.stderr.read()
        assert len(project.lines(name)) == 2
        for pid in project.lines(name):
            with pytest.raises(ProcessLookupError):
                os.kill(int(pid), 0)
