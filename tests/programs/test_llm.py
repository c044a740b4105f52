"""`llm`: a console script that reads its input, loads tools by path and logs to SQLite."""

from support.model_server import call
from support.programs import needs

pytestmark = needs("llm")


def script(seen):
    if not seen.results:
        return [call("stock", item="ink")]
    return f"{seen.user[0].split()[0]} has {seen.results[0][1]}."


def test_a_piped_prompt_and_an_edited_tool(trial):
    trial.model.script = script
    trial.project.write("shop.py", 'def stock(item: str) -> int:\n    "Count it."\n    return 12')
    command = ("llm", "-m", "gpt-4o-mini", "--functions", "shop.py", "How much ink is there?")
    assert "Oslo has 12." in trial.record(*command, model_calls=2, stdin="Oslo").stdout

    (stock,) = trial.steps("tool", "stock")
    assert "Oslo has 3." in trial.fork(stock, "--result", 3, model_calls=1).stdout
