from importlib.util import find_spec

import pytest

from support.model_server import ModelServer, call

pytestmark = pytest.mark.skipif(not find_spec("pydantic_ai"), reason="needs pydantic-ai")

AGENT = """
    import asyncio
    from datetime import date
    from pydantic import BaseModel
    from pydantic_ai import Agent, DeferredToolRequests, FunctionToolset, ModelRetry, RunContext

    class Receipt(BaseModel):
        text: str

    def effect(text):
        with open("effects", "a") as file:
            print(text, file=file)

    def opening(day: date) -> str:
        effect(f"hours {day:%d}")
        return f"open on {day:%A}"

    shop = FunctionToolset([opening]).renamed({"hours": "opening"}).prefixed("shop")
    agent = Agent(
        "openai-chat:gpt-4o-mini",
        deps_type=str,
        toolsets=[shop],
        output_type=[Receipt, DeferredToolRequests],
    )

    @agent.tool(name="lookup")
    async def find(ctx: RunContext[str], order: int) -> dict:
        effect(f"lookup {order} for {ctx.deps}")
        if order != 7:
            raise ModelRetry("Try 7.")
        return {"amount": 50}

    @agent.tool_plain(name="refund", requires_approval=True)
    def pay(amount: int) -> str:
        effect(f"refund {amount}")
        return f"paid {amount}"

    async def ask(history):
        async with agent.run_stream("And when?", deps="ann", message_history=history) as stream:
            print(await stream.get_output())

    first = agent.run_sync("Refund me", deps="ann")
    answers = first.output.build_results(approve_all=True)
    second = agent.run_sync(
        message_history=first.all_messages(), deferred_tool_results=answers, deps="ann"
    )
    print(second.output)
    asyncio.get_event_loop().run_until_complete(ask(second.all_messages()))
"""


def script(seen):
    results = dict(seen.results)
    if "shop_hours" in results:
        return [call("final_result", text=results["shop_hours"])]
    if "final_result" in results:
        return [call("shop_hours", day="2026-01-05")]
    if "refund" in results:
        return [call("final_result", text=results["refund"])]
    if "amount" in results.get("lookup", ()):
        return [call("refund", **results["lookup"])]
    return [call("lookup", order=7 if results else 6)]


def test_record_replay_and_fork(project):
    project.write("agent.py", AGENT)
    with ModelServer(script) as server:
        project.env.update(server.env)
        run = project.agentdb("run", "agent.py")
        assert run.stdout == "text='paid 50'\ntext='open on Monday'\n"
        assert len(run.stderr.splitlines()) == 1, run.stderr
        assert project.rows("SELECT step, name, error, file FROM steps WHERE kind = 'tool'") == [
            (2, "lookup", "ModelRetry: Try 7.", "agent.py"),
            (4, "lookup", None, "agent.py"),
            (6, "refund", None, "agent.py"),
            (9, "shop_hours", None, "agent.py"),
        ]
        effects, requests = project.lines("effects"), len(server.requests)

        assert project.agentdb("replay", project.run_id()).stdout == run.stdout
        assert (project.lines("effects"), len(server.requests)) == (effects, requests)

        edit = ("--at", 9, "--args", '{"day": "2026-01-06"}')
        fork = project.agentdb("fork", project.run_id(), *edit)
        assert fork.stdout == "text='paid 50'\ntext='open on Tuesday'\n"
        assert project.lines("effects") == [*effects, "hours 06"]
