import sys
from importlib.util import find_spec

import pytest

from support.model_server import ModelServer, call

pytestmark = pytest.mark.skipif(not find_spec("mcp"), reason="needs mcp")

SERVER = """
    import socket, sys
    from mcp.server import MCPServer

    server = MCPServer("shop", log_level="ERROR")

    def effect(text):
        with open("effects", "a") as file:
            print(text, file=file)

    @server.tool(name="refund")
    def pay(amount: int) -> str:
        effect(f"refund {amount}")
        return f"paid {amount}"

    @server.resource("shop://policy")
    def policy() -> str:
        effect("policy")
        return "30 days"

    if sys.argv[1:]:
        import uvicorn

        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([listener])
    else:
        effect("started")
        server.run()
"""
CLIENT = """
    import asyncio, os, sys
    from mcp import Client, ClientSession, MCPError, StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    async def main():
        try:
            async with stdio_client(StdioServerParameters(command="./missing")):
                pass
        except FileNotFoundError as error:
            print(error)
        local = stdio_client(StdioServerParameters(command=sys.executable, args=["server.py"]))
        async with (
            local as pipes,
            ClientSession(*pipes) as near,
            streamable_http_client(os.environ["SHOP"]) as streams,
            ClientSession(*streams) as far,
            Client(os.environ["SHOP"]) as client,
        ):
            for session in (near, far):
                await session.initialize()
                print([tool.name for tool in (await session.list_tools()).tools])
            try:
                await near.get_prompt("missing")
            except MCPError as error:
                print(error)
            for amount, session in enumerate((near, far, client), 1):
                print((await session.call_tool("refund", {"amount": amount})).content[0].text)
            print((await near.read_resource("shop://policy")).contents[0].text)

    asyncio.run(main())
"""

AGENTS = """
    import asyncio, sys
    import agents, agents.mcp, pydantic_ai.mcp
    from fastmcp.client.transports import StdioTransport
    from livekit.agents import Agent, AgentSession, mcp
    from livekit.plugins import openai

    server = {"command": sys.executable, "args": ["server.py"]}

    async def main():
        async with agents.mcp.MCPServerStdio(server, client_session_timeout_seconds=60) as shop:
            result = await agents.Runner.run(agents.Agent("Clerk", mcp_servers=[shop]), "1")
            print(result.final_output)

        shop = pydantic_ai.mcp.MCPToolset(StdioTransport(**server), init_timeout=60)
        agent = pydantic_ai.Agent("openai-chat:gpt-4o-mini", toolsets=[shop.prefixed("shop")])
        print((await agent.run("2")).output)

        shop = mcp.MCPServerStdio(**server, client_session_timeout_seconds=60)
        clerk = Agent(instructions="", tools=[mcp.MCPToolset(id="shop", mcp_server=shop)])
        manual = {"turn_detection": "manual"}
        async with AgentSession(llm=openai.LLM(), vad=None, turn_handling=manual) as session:
            await session.start(clerk, record=False)
            print((await session.run(user_input="3")).events[-1].item.text_content)

    asyncio.run(main())
"""


def test_record_replay_and_fork(project):
    project.write("server.py", SERVER)
    project.write("client.py", CLIENT)
    with project.start(sys.executable, "server.py", "http") as server:
        try:
            project.env["SHOP"] = f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
            run = project.agentdb("run", "client.py")
            recorded, effects = project.run_id(), project.lines("effects")
            assert run.stdout.endswith("paid 1\npaid 2\npaid 3\n30 days\n")
            assert effects == ["started", "refund 1", "refund 2", "refund 3", "policy"]
            assert run.stderr.count("agentdb:") == 1, run.stderr
            assert set(project.rows("SELECT kind, name, file FROM steps")) == {
                ("tool", "refund", "client.py"),
                *(
                    ("http", f"mcp {method}", "client.py")
                    for method in (
                        "connect",
                        "initialize",
                        "server/discover",
                        "tools/list",
                        "prompts/get",
                        "resources/read",
                    )
                ),
            }

            [(step,)] = project.rows("SELECT min(step) FROM steps WHERE name = 'refund'")
            fork = project.agentdb("fork", recorded, "--at", step, "--result", '"declined"')
            assert fork.stdout == run.stdout.replace("paid 1", "declined")
            # The server that the fork starts has the fork's files, and the one outside the real.
            assert project.lines("effects")[5:] == ["refund 2", "refund 3"]
            assert "+started" in project.agentdb("files", "--diff").stdout
        finally:
            server.kill()

    assert project.agentdb("replay", recorded).stdout == run.stdout
    assert len(project.lines("effects")) == 7


@pytest.mark.skipif(
    not all(map(find_spec, ("agents", "pydantic_ai", "fastmcp", "livekit"))),
    reason="needs the frameworks",
)
@pytest.mark.slow
def test_a_call_through_a_framework_is_one_step(project):
    def script(seen):
        return (
            str(seen.results) if seen.results else [call(seen.tools[0], amount=int(seen.user[0]))]
        )

    project.write("server.py", SERVER)
    project.write("agent.py", AGENTS)
    with ModelServer(script) as server:
        project.env.update(server.env)
        run = project.agentdb("run", "agent.py")
        assert run.stdout.count("paid") == 3
        assert run.stderr.count("agentdb:") == 1, run.stderr
        tools = project.rows("SELECT step, name FROM steps WHERE kind = 'tool'")
        assert [name for _, name in tools] == ["refund", "shop_refund", "refund"]
        effects, requests = project.lines("effects"), len(server.requests)

        # The first two agents are replayed, and only the third needs its server.
        edit = ("--at", tools[-1][0], "--args", '{"amount": 9}')
        fork = project.agentdb("fork", project.run_id(), *edit)
        assert fork.stdout == run.stdout.replace("paid 3", "paid 9")
        assert len(server.requests) == requests + 1

    # The server is a subprocess, so what it wrote is among the fork's files.
    assert project.lines("effects") == effects
    project.agentdb("files", "--to", "of-the-fork")
    refunds = [line for line in project.lines("of-the-fork/effects") if line != "started"]
    assert refunds == ["refund 1", "refund 2", "refund 9"]
