import json
from importlib.util import find_spec

import pytest

from support.model_server import ModelServer, call

# Without the SDK, the name finds the folder tests/agents, which has no origin.
pytestmark = pytest.mark.skipif(not find_spec("agents").origin, reason="needs openai-agents")

AGENT = """
    import asyncio
    from dataclasses import dataclass
    from agents import Agent, FunctionTool, RunContextWrapper, RunHooks, Runner, function_tool

    @dataclass
    class Order:
        id: int
        amount: int

    def effect(text):
        with open("effects", "a") as file:
            print(text, file=file)

    @function_tool(name_override="lookup")
    def find(ctx: RunContextWrapper[str], order: int) -> Order:
        effect(f"lookup {order} for {ctx.context}")
        return Order(order, 50)

    @function_tool(name_override="audit", failure_error_function=lambda ctx, e: repr(e))
    async def broken(order: int) -> str:
        effect("audit")
        raise KeyError(order)

    @function_tool(name_override="refund", needs_approval=True)
    async def pay(amount: int) -> str:
        effect(f"refund {amount}")
        return f"paid {amount}"

    async def by_hand(ctx, text):
        effect("ping")
        return "pong"

    class Hooks(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            ended.append(f"{tool.name}: {result!r}")

    ended = []
    ping = FunctionTool("ping", "", {"type": "object", "properties": {}}, by_hand)
    writer = Agent(name="Writer", instructions="write", tools=[ping])
    billing = Agent(name="Billing", instructions="bill", tools=[pay, writer.as_tool("draft", "")])
    triage = Agent(name="Triage", instructions="sort", tools=[find, broken], handoffs=[billing])

    async def main():
        first = await Runner.run(triage, "Refund order 7", context="ann", hooks=Hooks())
        state = first.to_state()
        state.approve(first.interruptions[0])
        result = Runner.run_streamed(triage, state, hooks=Hooks())
        async for _ in result.stream_events():
            pass
        print(result.final_output, result.context_wrapper.usage.requests, sorted(ended))

    asyncio.run(main())
"""


def script(seen):
    results = dict(seen.results)
    if seen.system == "write":
        return "Dear Ann" if results else [call("ping")]
    if seen.system == "sort":
        checks = [call("lookup", order=7), call("audit", order=7)]
        return [call("transfer_to_billing")] if results else checks
    if "refund" not in results:
        return [call("refund", amount=50)]
    return results["refund"] if "draft" in results else [call("draft", input="a letter")]


def test_record_replay_and_fork(project):
    project.write("agent.py", AGENT)
    with ModelServer(script) as server:
        project.env.update(server.env)
        run = project.agentdb("run", "agent.py")
        assert run.stdout.startswith("paid 50 7 ")
        assert "lookup: Order(id=7, amount=50)" in run.stdout and "KeyError(7)" in run.stdout
        assert len(run.stderr.splitlines()) == 1, run.stderr
        tools = "SELECT name, span, status, file FROM steps WHERE kind = 'tool' ORDER BY name"
        assert project.rows(tools) == [
            ("audit", "Triage", "error", "agent.py"),
            ("draft", "Billing", "ok", "agent.py"),
            ("lookup", "Triage", "ok", "agent.py"),
            ("ping", "Billing/Writer", "ok", "agent.py"),
            ("refund", "Billing", "ok", "agent.py"),
        ]
        [(note,)] = project.rows("SELECT data FROM events WHERE kind = 'note'")
        assert json.loads(note)["handoff"] == {"from": "Triage", "to": "Billing"}
        effects, requests = project.lines("effects"), len(server.requests)

        assert project.agentdb("replay", project.run_id()).stdout == run.stdout
        assert (project.lines("effects"), len(server.requests)) == (effects, requests)

        [(step,)] = project.rows("SELECT step FROM steps WHERE name = 'refund'")
        fork = project.agentdb("fork", project.run_id(), "--at", step, "--args", '{"amount": 5}')
        assert fork.stdout.startswith("paid 5 7 ")
        assert project.lines("effects") == [*effects, "refund 5", "ping"]
