"""docs/commands.md is current, and every command's --help shows how to use it."""

import re
import runpy
from pathlib import Path

import pytest

from agentdb.cli.main import agentdb

DOCS = Path(__file__).parents[2] / "docs"
GENERATOR = runpy.run_path(str(DOCS / "generate_commands.py"))
_, *COMMANDS = GENERATOR["contexts"](agentdb, "agentdb")
every_command = pytest.mark.parametrize("context", COMMANDS, ids=lambda each: each.command_path)


def test_the_reference_is_current():
    written = (DOCS / "commands.md").read_text(encoding="utf-8")
    assert written == GENERATOR["reference"](), "Run `make docs`."


@every_command
def test_help_has_an_example_of_the_command(context):
    examples = re.search(r"Examples?:\n(.*?)(\n\n|$)", context.get_help(), re.DOTALL)
    assert examples, "Its docstring needs an `Example:` paragraph."
    assert context.command_path in examples[1]


@every_command
def test_every_option_is_explained(context):
    options = [each for each in context.command.params if each.param_type_name == "option"]
    assert [each.name for each in options if not (each.help or each.hidden)] == []
