"""LangGraph with SqliteSaver: each run finds the conversation that the last one left."""

from support.model_server import call
from support.programs import needs

pytestmark = needs("langchain", "langchain_openai", "langgraph.checkpoint.sqlite")

AGENT = '''
import sys
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver

def weather(city: str) -> str:
    """Tell a city's weather."""
    return "rain"

with SqliteSaver.from_conn_string("memory.db") as saver:
    agent = create_agent("openai:gpt-4o-mini", [weather], checkpointer=saver)
    said = agent.invoke({"messages": [sys.argv[1]]}, {"configurable": {"thread_id": "1"}})
    print(said["messages"][-1].text)
'''


def script(seen):
    if len(seen.results) < len(seen.user):
        return [call("weather", city=seen.user[-1])]
    return f"{' and '.join(seen.user)}: {seen.results[-1][1]}"


def test_the_checkpointer_starts_from_what_the_run_found(trial):
    trial.model.script = script
    trial.project.write("agent.py", AGENT)
    trial.project.python("agent.py", "Oslo")
    trial.model.requests.clear()
    done = trial.record("python", "agent.py", "Bern", model_calls=2)
    assert done.stdout == "Oslo and Bern: rain\n"

    (weather,) = trial.steps("tool", "weather")
    fork = trial.fork(weather, "--result", '"snow"', model_calls=1)
    assert fork.stdout == "Oslo and Bern: snow\n"
