"""CrewAI: a crew of two tasks, with the lock files and the task log that it keeps by itself."""

from support.model_server import call
from support.programs import needs

pytestmark = needs("crewai")

CREW = '''
from crewai import Agent, Crew, Task
from crewai.tools import tool

@tool("seats")
def seats(train: str) -> int:
    """Count a train's free seats."""
    return 14

clerk = Agent(role="Clerk", goal="Sell", backstory="Old hand.", tools=[seats], llm="gpt-4o-mini")
writer = Agent(role="Writer", goal="Tell", backstory="Terse.", llm="gpt-4o-mini")
tasks = [
    Task(description="Look at the 9:15.", expected_output="A number.", agent=clerk),
    Task(description="Tell the customer.", expected_output="A line.", agent=writer),
]
print(Crew(agents=[clerk, writer], tasks=tasks).kickoff())
'''


def script(seen):
    if not seen.tools:
        return "Sorry." if "Free: 0" in "".join(seen.user) else "Welcome aboard."
    return f"Free: {seen.results[0][1]}" if seen.results else [call("seats", train="9:15")]


def test_an_edited_result_reaches_the_next_task(trial):
    trial.model.script = script
    trial.project.write("crew.py", CREW)
    assert "Welcome aboard." in trial.record("crew.py", model_calls=3).stdout

    (seats,) = trial.steps("tool", "seats")
    assert "Sorry." in trial.fork(seats, "--result", 0, model_calls=2).stdout
