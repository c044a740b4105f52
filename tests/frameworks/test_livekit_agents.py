import json
from importlib.util import find_spec

import pytest

from support.model_server import ModelServer, call

pytestmark = pytest.mark.skipif(not find_spec("livekit"), reason="needs livekit-agents")

AGENT = """
    import asyncio
    from livekit.agents import Agent, AgentSession, RunContext, ToolError, function_tool
    from livekit.plugins import openai

    def effect(text):
        with open("effects", "a") as file:
            print(text, file=file)

    class Billing(Agent):
        @function_tool(name="refund")
        async def pay(self, context: RunContext, amount: int) -> str:
            effect(f"refund {amount} to {context.userdata}")
            return f"paid {amount}"

        @function_tool(name="leave")
        async def back(self) -> None:
            self.session.update_agent(Triage(instructions="sort"))

    class Triage(Agent):
        @function_tool(name="lookup")
        async def find(self, order: int) -> dict:
            effect(f"lookup {order}")
            raise ToolError("No such order.")

        @function_tool(name="transfer")
        async def to_billing(self):
            return Billing(instructions="bill"), "Transferring."

    async def main():
        async with AgentSession(
            llm=openai.LLM(model="gpt-4o-mini"),
            userdata="ann",
            vad=None,
            turn_handling={"turn_detection": "manual"},
        ) as session:
            await session.start(Triage(instructions="sort"), record=False)
            for text in ("lookup", "transfer", "refund", "leave", "bye"):
                result = await session.run(user_input=text)
                said = [e.item.text_content for e in result.events if e.type == "message"]
                print(session.current_agent.id, *said)

    asyncio.run(main())
"""
ARGUMENTS = {"lookup": {"order": 7}, "refund": {"amount": 50}}


def script(seen):
    if seen.body["messages"][-1]["role"] == "tool":
        return seen.results[-1][1]
    name = seen.user[-1]
    return [call(name, **ARGUMENTS.get(name, {}))] if name in seen.tools else "Goodbye."


def test_record_replay_and_fork(project):
    project.write("agent.py", AGENT)
    with ModelServer(script) as server:
        project.env.update(server.env)
        run = project.agentdb("run", "agent.py")
        assert run.stdout.splitlines() == [
            "triage No such order.",
            "billing Transferring.",
            "billing paid 50",
            "triage",
            "triage Goodbye.",
        ]
        assert run.stderr.count("agentdb:") == 1, run.stderr
        assert project.rows("SELECT name, status, file FROM steps WHERE kind = 'tool'") == [
            ("lookup", "error", "agent.py"),
            ("transfer", "ok", "agent.py"),
            ("refund", "ok", "agent.py"),
            ("leave", "ok", "agent.py"),
        ]
        assert not project.rows("SELECT step FROM steps WHERE parent_step IS NOT NULL")
        notes = project.rows("SELECT data FROM events WHERE kind = 'note'")
        assert [json.loads(data)["handoff"] for (data,) in notes] == [
            {"from": "triage", "to": "billing"},
            {"from": "billing", "to": "triage"},
        ]
        effects, requests = project.lines("effects"), len(server.requests)

        assert project.agentdb("replay", project.run_id()).stdout == run.stdout
        assert (project.lines("effects"), len(server.requests)) == (effects, requests)

        [(step,)] = project.rows("SELECT step FROM steps WHERE name = 'refund'")
        fork = project.agentdb("fork", project.run_id(), "--at", step, "--args", '{"amount": 5}')
        assert fork.stdout == run.stdout.replace("50", "5")
        assert project.lines("effects") == [*effects, "refund 5 to ann"]
