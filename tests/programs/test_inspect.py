"""Inspect: an eval whose samples run at once, with a tool that a factory makes."""

from support.model_server import call
from support.programs import needs

pytestmark = needs("inspect_ai")

TASK = '''
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool

@tool
def letters():
    async def execute(word: str):
        """Count a word's letters.

        Args:
            word: The word.
        """
        return len(word)

    return execute

@task
def spelling():
    samples = [Sample(input=word, target=str(len(word))) for word in ("ox", "heron")]
    return Task(dataset=samples, solver=[use_tools(letters()), generate()], scorer=match())
'''


def script(seen):
    return f"It is {seen.results[0][1]}" if seen.results else [call("letters", word=seen.user[0])]


def test_an_edited_result_reaches_the_model(trial):
    trial.model.script = script
    trial.project.write("spelling.py", TASK)
    command = "inspect eval spelling.py --model openai/gpt-4o-mini --display plain"
    trial.record(*command.split(), model_calls=4)

    _, last = trial.steps("tool", "letters")
    later_calls = sum(step > last for step in trial.steps("model"))
    trial.fork(last, "--result", 40, model_calls=later_calls)
    assert trial.project.rows("SELECT count(*) FROM model_calls WHERE text = 'It is 40'") == [(1,)]
