"""Any concurrent program replays to the same output, and a fork inherits exactly its prefix.

For a long search:
    PROGRAMS=1000 pytest tests/runtime/instrument/test_generated_programs.py -n 4
"""

import os
import random
import time

import pytest

from agentdb.launch import fork, replay
from agentdb.launch.request import ForkRequest, Options
from agentdb.protocol.plan import Plan, Program
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from support.concurrent_programs import program
from support.model_server import ModelServer
from support.zygote import Zygote

SETTINGS = "[tool.agentdb]\nprices.m = { input = 1, output = 1 }\n"
WITH_AN_EFFECT = ("fetch", "block", "flaky", "feed")


def model_script(seen):
    time.sleep(random.choice([0, 0.003, 0.01]))
    return os.urandom(4).hex()


@pytest.fixture(scope="module")
def zygote():
    with ModelServer(model_script, chunk_delay=0.001) as server, pytest.MonkeyPatch.context() as m:
        zygote = Zygote()
        zygote.env, zygote.server = dict(server.env), server
        m.setattr(fork, "execute", zygote.execute)
        m.setattr(replay, "execute", zygote.execute)
        yield zygote
        zygote.close()


def check_replay(project, zygote, recording):
    output, effects = zygote.stdout, project.lines("ledger")
    replayed = replay.replay(recording, Options())
    assert replayed.ok, replayed.divergence
    assert (zygote.stdout, project.lines("ledger")) == (output, effects)
    assert not replayed.warnings


SEEDS = os.environ.get("SEEDS", "").split() or range(int(os.environ.get("PROGRAMS", 10)))


@pytest.mark.parametrize("seed", list(map(int, SEEDS)))
def test_a_program(project, zygote, seed):
    project.write("agent.py", program(seed))
    project.write("pyproject.toml", SETTINGS)
    zygote.env["LEDGER"] = str(project.path / "ledger")
    with Store(project.db, create=True) as store:
        agent = Program("script", "agent.py", [], str(project.path), "0")
        verdict = zygote.execute(Plan("run", str(store.path), agent, "first"))
        assert verdict.exit_code == 0, zygote.stderr
        first = Recording(store, "first")
        check_replay(project, zygote, first)
        replayed_fork = seed % max(len(first.steps), 1) + 1
        for number in first.steps:
            forked = check_fork(project, first, number)
            if forked and number == replayed_fork:
                check_replay(project, zygote, forked)


def check_fork(project, first, number):
    around = first.ancestors(first.step(number))
    earlier = [step for step in first.steps.values() if step.number < number and step not in around]
    # A step that was in flight is inherited whole, unless it has to run again for its changes.
    whole = [s for step in earlier if not runs_again(step) for s in step.descendants()]
    prefix = {step.number: step for step in (*earlier, *whole)}

    effects = len(project.lines("ledger"))
    made = fork.Forker(first, ForkRequest(number)).fork()
    assert (made.stop, made.exit_code) == (None, 0), f"fork at {number}"
    steps = made.recording.steps
    assert {n for n, step in steps.items() if step.start.inherited} == set(prefix)
    for n, step in prefix.items():
        assert made.recording.input(steps[n].start) == first.input(step.start)
        if steps[n].status == step.status == "ok" and not runs_again(step):
            assert made.recording.result(steps[n]) == first.result(step)
    performed = [s for s in steps.values() if not s.start.inherited and s.name in WITH_AN_EFFECT]
    assert len(project.lines("ledger")) - effects == len(performed)
    return made.recording


def runs_again(step):
    return any("state" in each.end.data for each in (step, *step.descendants()))
