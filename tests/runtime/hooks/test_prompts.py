"""The answer to a prompt is an `input` step, whichever library asks."""

import json

import pytest

from support.older import mark_as_capture

AWAY = {"start_new_session": True}  # from the terminal of whoever runs the tests


def stored_bytes(project):
    return b"".join(file.read_bytes() for file in project.db.parent.glob("*.db*") if file.is_file())


@pytest.mark.parametrize(
    ("asking", "prompt"),
    [
        ("import click; answer = click.prompt('City')", None),
        ("import typer; answer = typer.prompt('City')", None),
        ("from rich.prompt import Prompt; answer = Prompt.ask('City')", None),
        ("import prompt_toolkit; answer = prompt_toolkit.prompt('City? ')", "City? "),
        (
            "import asyncio, prompt_toolkit as p\n"
            "answer = asyncio.run(p.PromptSession(p.HTML('<b>City</b>')).prompt_async())",
            "City",
        ),
        ("import questionary; answer = questionary.text('City?').ask()", "? City?"),
        ("import questionary; answer = questionary.select('City?', ['Oslo', 'Bern']).ask()", None),
    ],
)
def test_a_prompt_is_a_step_that_can_be_edited(project, asking, prompt):
    project.write("agent.py", f"{asking}\nprint('To', answer)")
    typed = "\n" if "select" in asking else "Oslo\n"
    assert "To Oslo" in project.agentdb("run", "agent.py", stdin=typed, **AWAY).stdout
    ((kind, asked),) = project.rows("SELECT type, value FROM events WHERE kind = 'step.started'")
    assert kind == "input"
    assert prompt in (None, json.loads(asked)["prompt"])
    assert "To Oslo" in project.agentdb("replay", **AWAY).stdout
    assert "To Rome" in project.agentdb("fork", "--at", 1, "--result", '"Rome"', **AWAY).stdout


@pytest.mark.parametrize(
    ("asking", "typed"),
    [
        ("import getpass; answer = getpass.getpass()", "opensesame"),
        ("import getpass; answer = getpass.getpass(); header = 'Basic ' + answer", "hunter2"),
        ("import getpass; answer = getpass.getpass()", "zebra"),
        ("import click; answer = click.prompt('Key', hide_input=True)", "Xk29fj48dLw0"),
        ("import prompt_toolkit as p; answer = p.prompt('PIN', is_password=True)", "zebra"),
        ("import questionary; answer = questionary.password('PIN').ask()", "zebra"),
    ],
)
def test_a_hidden_answer_is_not_stored_and_only_a_fork_asks_again(project, asking, typed):
    project.write(
        "agent.py",
        f"import agentdb\n{asking}\nagentdb.tool(lambda word: 1)(answer)\nprint('Got', answer)",
    )
    project.env["PYTEST_CURRENT_TEST"] = ""  # it has the answer, where a replay would find it
    options = {"stdin": f"{typed}\n", **AWAY}
    assert f"Got {typed}" in project.agentdb("run", "--name", "r", "agent.py", **options).stdout
    assert "Got [secret:" in project.agentdb("replay", **AWAY).stdout
    assert f"Got {typed}" in project.agentdb("fork", "r", "--at", 2, **options).stdout
    assert "To supply it" in project.agentdb("fork", "r", "--at", 2, code=125, **AWAY).stderr
    assert typed.encode() not in stored_bytes(project)


def test_an_older_recording_has_no_step_for_these_prompts(project):
    project.write("agent.py", "print('Got a b')")
    project.agentdb("run", "agent.py")
    mark_as_capture(project, 2)
    project.write(
        "agent.py", "import click, getpass; print('Got', click.prompt('A'), getpass.getpass())"
    )
    assert "Got a b" in project.agentdb("replay", stdin="a\nb\n", **AWAY).stdout
