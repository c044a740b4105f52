"""Agents that run side by side, with the same words, are told apart."""

import pytest

from support.model_server import ModelServer, call

TWINS = """
    import asyncio, json, os, httpx2
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"

    async def refund(order):
        open("ledger.txt", "a").write("paid\\n")
        return order

    async def agent(client, asked, my_turn, done):
        messages = [{"role": "user", "content": "Refund it."}]
        async def ask():
            reply = await client.post(url, json={"model": "m", "messages": messages})
            messages.append(reply.json()["choices"][0]["message"])
            return messages[-1]
        [wanted] = (await ask())["tool_calls"]
        await asked.wait()
        await my_turn.wait()
        result = await refund(**json.loads(wanted["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": wanted["id"], "content": str(result)})
        print((await ask())["content"])
        done.set()

    async def main():
        asked, turns = asyncio.Barrier(3), [asyncio.Event() for _ in range(4)]
        turns[3].set()  # the last to begin is the first to go on
        async with httpx2.AsyncClient(verify=False) as client:
            await asyncio.gather(*(agent(client, asked, turns[n + 1], turns[n]) for n in range(3)))

    asyncio.run(main())
"""


@pytest.mark.parametrize("reuses_ids", [False, True])
def test_each_keeps_its_conversation_and_its_call(project, monkeypatch, reuses_ids):
    if reuses_ids:
        monkeypatch.setattr("support.model_server._fresh", lambda prefix: f"{prefix}0")
    project.write("agent.py", TWINS)
    with ModelServer(lambda seen: "Done." if seen.results else [call("refund", order=7)]) as server:
        project.env.update(server.env)
        assert project.agentdb("run", "agent.py").stdout == "Done.\n" * 3
    calls = project.rows("SELECT requested_by, observed FROM tool_calls ORDER BY step")
    openings = "SELECT step, 0 FROM events WHERE kind = 'step.started' AND step < 4"
    assert calls == project.rows(f"{openings} ORDER BY data ->> 'lane' DESC")
    assert project.rows("SELECT count(*) FROM messages GROUP BY conversation") == [(4,)] * 3
    assert project.agentdb("replay").stdout == "Done.\n" * 3
    assert project.lines("ledger.txt") == ["paid"] * 3
