"""smolagents has no adapter. Its CodeAgent offers tools in the prompt, and calls them from code."""

from importlib.util import find_spec

import pytest

from support.model_server import ModelServer

pytestmark = pytest.mark.skipif(not find_spec("smolagents"), reason="needs smolagents")

AGENT = '''
    from smolagents import CodeAgent, OpenAIModel, tool

    @tool
    def price(item: str) -> int:
        """Look up a price.

        Args:
            item: What to look up.
        """
        with open("effects", "a") as file:
            print(item, file=file)
        return len(item)

    model = OpenAIModel(model_id="gpt-4o-mini")
    print(CodeAgent(tools=[price], model=model, verbosity_level=-1).run("What does it all cost?"))
'''
CODE = """<code>
total = 0
for item in ("tea", "coffee"):
    total += price(item.upper())
final_answer(total)
</code>"""


def test_tools_that_the_models_code_calls_are_served_and_edited(project):
    project.write("agent.py", AGENT)
    with ModelServer(lambda seen: CODE) as server:
        project.env.update(server.env)
        assert project.agentdb("run", "--name", "a", "agent.py").stdout == "9\n"
        assert project.rows("SELECT name, args, requested_by FROM tool_calls ORDER BY step") == [
            ("price", '{"item": "TEA"}', 1),
            ("price", '{"item": "COFFEE"}', 1),
            ("final_answer", '{"answer": 9}', 1),
        ]
        assert project.agentdb("replay").stdout == "9\n"
        assert project.agentdb("fork", "a", "--at", 3, "--result", 100).stdout == "103\n"
        assert len(server.requests) == 1
    assert project.lines("effects") == ["TEA", "COFFEE"]
