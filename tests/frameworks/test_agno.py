"""Agno has no adapter, and ships toolkits of its own."""

from importlib.util import find_spec

import pytest

from support.model_server import ModelServer, call

pytestmark = pytest.mark.skipif(not find_spec("agno"), reason="needs agno")

AGENT = """
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat
    from agno.tools.file import FileTools
    from agno.tools.reasoning import ReasoningTools

    agent = Agent(model=OpenAIChat(id="gpt-4o-mini"), tools=[FileTools(), ReasoningTools()])
    print(agent.run("What do the notes say?").content)
"""


def script(seen):
    if not seen.results:
        return [call("think", title="Plan", thought="Read them.")]
    if len(seen.results) == 1:
        return [call("read_file", file_name="notes.txt")]
    if len(seen.results) == 2:
        return [call("think", title="Found", thought=seen.results[1][1])]
    return seen.results[2][1]


def test_a_toolkit_is_served_and_edited_and_keeps_its_state(project):
    project.write("agent.py", AGENT)
    notes = project.write("notes.txt", "Buy tea.")
    with ModelServer(script) as server:
        project.env.update(server.env)
        recorded = project.agentdb("run", "--name", "a", "agent.py").stdout
        assert project.rows("SELECT name, observed FROM tool_calls ORDER BY step") == [
            ("think", 0),
            ("read_file", 0),
            ("think", 0),
        ]
        notes.unlink()
        assert project.agentdb("replay").stdout == recorded
        # `think` answers with every thought so far, so the first must have been kept.
        forked = project.agentdb("fork", "a", "--at", 4, "--result", '"Buy milk."').stdout
    assert "Buy tea." in recorded and "Read them." in recorded
    assert forked == recorded.replace("tea", "milk")
