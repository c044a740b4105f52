"""The skill is installed with care, and teaches only commands that exist."""

import json
import re
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from agentdb.cli.main import agentdb
from agentdb.mcp import skill

TEXT = Path(skill.__file__).with_name("SKILL.md").read_text("utf-8")


def test_every_command_and_flag_in_the_skill_exists():
    lines, flags = re.findall(r"`agentdb ([^`]+)`", TEXT), set()
    assert len(lines) > 10
    for line in lines:
        command, words = agentdb, shlex.split(line.replace("PID", "1"))
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        command.make_context(line, words)  # raises for an unknown flag or a missing argument
        flags.update(flag for each in command.params for flag in each.opts)
    assert set(re.findall(r"`(--[\w-]+)`", TEXT)) <= flags


def install(*options, code=0):
    result = CliRunner().invoke(agentdb, ["skills", "install", "--json", *options])
    assert result.exit_code == code, result.output
    return result.stderr if code else tuple(json.loads(result.stdout).values())


@pytest.fixture(autouse=True)
def inside_a_project(project, monkeypatch, tmp_path):
    monkeypatch.chdir(project.write("src/agent.py", "").parent)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def test_an_older_copy_is_replaced_but_an_edited_one_is_kept(project):
    file = project.path / ".claude/skills/agentdb/SKILL.md"
    assert install() == (str(file), "installed")
    assert file.read_text("utf-8").startswith(TEXT)
    assert install()[1] == "unchanged"
    file.write_text(skill._stamped("An older version.\n"))
    assert install()[1] == "updated"
    for edited in (file.read_text() + "Mine.\n", file.read_text().replace("fork", "spoon"), "Mine"):
        file.write_text(edited)
        assert "--force" in install(code=2)
        assert file.read_text() == edited
    assert install("--force")[1] == "updated"


def test_other_folders(project, tmp_path):
    assert install("--user")[0] == str(tmp_path / "home/.claude/skills/agentdb/SKILL.md")
    assert (
        install("--dir", ".agents/skills")[0] == f"{project.path}/.agents/skills/agentdb/SKILL.md"
    )
    assert "Cannot write" in install("--dir", "src/agent.py", code=2)
