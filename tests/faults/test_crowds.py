"""Many processes at one store."""

import json

import pytest

from support.faults import assert_kept, assert_sound, assert_tidy
from support.lsp_client import editing


def start_agents(project, launcher, count, *orders):
    return {
        f"r{n}": launcher.start(project, "run", "--name", f"r{n}", "agent.py", *orders)
        for n in range(count)
    }


def assert_all_kept(project, agents, steps):
    for agent in agents.values():
        assert agent.finish().code == 0, agent.errors
    for name, agent in agents.items():
        run = assert_kept(project, name, agent.output)
        assert (run["status"], run["steps"], run["incomplete"]) == ("ok", steps, 0)
    assert_sound(project)


def test_eight_agents_meet_an_empty_folder(project, launcher):
    assert_all_kept(project, start_agents(project, launcher, 8, "5"), 5)
    assert_tidy(project)


@pytest.mark.asyncio
async def test_32_writers_with_readers_and_the_language_server(project, launcher):
    agents = start_agents(project, launcher, 32, "1", "wait", "19")
    for agent in agents.values():
        agent.read_until("waiting")
    async with editing(project, "agent.py") as editor:
        assert await editor.hint("work(done")
        for agent in agents.values():
            agent.go_on()
        counting = ("sql", "--json", "SELECT count(*) AS n FROM steps")
        readers = [launcher.start(project, *a) for a in (counting, ["verify"], ["ls"], ["show"])]
        for agent in list(agents.values())[::8]:
            assert await editor.hint("work(done")
            agent.read_until(20)
        for reader in readers:
            assert reader.finish().code == 0, reader.output + reader.errors
        assert 32 <= json.loads(readers[0].output)[0]["n"] <= 32 * 20
        assert_all_kept(project, agents, 20)
    assert json.loads(launcher.run(project, *counting).output) == [{"n": 32 * 20}]
    assert_tidy(project)
