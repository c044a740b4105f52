from importlib.util import find_spec

import pytest

from support.model_server import ModelServer, call

pytestmark = pytest.mark.skipif(not find_spec("livekit"), reason="needs livekit-agents")

WORKER = """
    from livekit.agents import Agent, AgentServer, AgentSession, cli, function_tool
    from livekit.plugins import openai

    class Billing(Agent):
        @function_tool
        async def refund(self, amount: int) -> str:
            await self.update_instructions("Say goodbye.")
            return f"paid {amount}"

    class Triage(Agent):
        @function_tool
        async def transfer(self):
            return Billing(instructions="bill"), "Transferring."

    server = AgentServer()

    @server.rtc_session()
    async def entrypoint(ctx):
        llm = openai.LLM(model="gpt-4o-mini")
        session = AgentSession(stt="deepgram/nova-3", llm=llm, tts="cartesia/sonic-2")
        await session.start(agent=Triage(instructions="sort"), room=ctx.room)
        await ctx.connect()
        await session.generate_reply(instructions="Greet.")

    if __name__ == "__main__":
        cli.run_app(server)
"""


def script(seen):
    if seen.body["messages"][-1]["role"] == "tool":
        return seen.results[-1][1]
    if not seen.user:
        return "Welcome."
    return [call("refund", amount=50) if "refund" in seen.tools else call("transfer")]


@pytest.mark.slow
def test_a_worker_file_chats_in_text_replays_and_forks(project):
    project.write("worker.py", WORKER)
    with ModelServer(script) as server:
        project.env.update(server.env)
        started = project.json("chat", "start", "worker.py")
        try:
            handed, paid = (project.json("chat", "say", text) for text in ("bill", "refund"))
        finally:
            stopped = project.json("chat", "stop")
        first, greeting = started["events"]
        assert (first["to"], greeting["text"], greeting["earlier"]) == ("triage", "Welcome.", True)
        assert (started["agent"], started["tools"]) == ("triage", ["transfer"])
        [handoff] = (event for event in handed["events"] if event["type"] == "handoff")
        assert (handoff["from"], handoff["to"]) == ("triage", "billing")
        tool, message, config = paid["events"]
        assert (tool["output"], paid["reply"]) == ("paid 50", "paid 50")
        assert "llm_ttft" in message["metrics"] and config["changes"] == ["instructions updated"]
        assert (stopped["agent"], stopped["instructions"]) == ("billing", "Say goodbye.")
        assert project.rows("SELECT status FROM runs") == [("ok",)]

        requests = len(server.requests)
        replayed = project.agentdb("replay", "chat").stdout
        assert replayed == "Welcome.\n> bill\nTransferring.\n> refund\npaid 50\n> \n"
        assert len(server.requests) == requests

        again = project.json("chat", "start", "--fork", "chat", "--at", paid["step"])
        try:
            assert project.json("chat", "say", "money back")["reply"] == "paid 50"
        finally:
            project.agentdb("chat", "stop")
        assert (again["agent"], again["turns"]) == ("billing", 1)
        assert len(server.requests) == requests + 2
