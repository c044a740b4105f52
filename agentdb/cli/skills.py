"""`agentdb skills`."""

import os
from pathlib import Path

import click

from agentdb.cli.options import json_option
from agentdb.config import project_root
from agentdb.mcp.skill import FOLDER, install_skill
from agentdb.render.output import print_json, remark


@click.group()
def skills() -> None:
    """Teach a coding agent how to debug with agentdb.

    \b
    Example:
      agentdb skills install
    """


@skills.command()
@click.option("--user", is_flag=True, help="Install in your home folder, for every project.")
@click.option(
    "--dir",
    "folder",
    metavar="FOLDER",
    help="The folder of skills, from the project's root or your home. Default: .claude/skills.",
)
@click.option("--force", is_flag=True, help="Replace a copy that has been edited.")
@json_option
def install(user: bool, folder: str | None, force: bool, as_json: bool) -> None:
    """Write the skill to .claude/skills/agentdb/SKILL.md in this project.

    \b
    Examples:
      agentdb skills install
      agentdb skills install --user --dir .agents/skills
    """
    base = Path.home() if user else project_root(Path.cwd())
    file, outcome = install_skill(base / os.path.expanduser(folder or FOLDER), force=force)
    if as_json:
        print_json({"path": str(file), "outcome": outcome})
    else:
        remark(f"{file} is up to date." if outcome == "unchanged" else f"{outcome} {file}.")
