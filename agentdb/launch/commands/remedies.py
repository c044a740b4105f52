"""What to type instead of a command that cannot be recorded as it stands."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from typing import Final

from agentdb.core.errors import BadInput
from agentdb.launch.commands.environments import Environment

NOT_PYTHON: Final = (
    "If it starts one, put `agentdb run` before that, as in `agentdb run python agent.py`.\n"
    "An agent in another language can send its traces to `agentdb serve`."
)

_DISTRIBUTION: Final = "agentdb-trace"
_OLDEST_PYTHON: Final = [3, 11]
# Each of these has a `run` that starts a command in an environment that it manages.
_MANAGERS: Final = frozenset(
    ("conda", "hatch", "mamba", "micromamba", "pdm", "pipenv", "pixi", "poetry", "rye", "uv")
)
# Their options that are followed by a value, which is then not the command.
_WITH_A_VALUE: Final = frozenset(
    (
        *("-C", "-P", "-e", "-n", "-p", "-w", "--cwd", "--directory", "--env-file"),
        *("--environment", "--extra", "--from", "--group", "--index", "--index-url"),
        *("--manifest-path", "--name", "--no-group", "--only-group", "--package", "--prefix"),
        *("--project", "--python", "--venv", "--with", "--with-editable", "--with-requirements"),
    )
)


def again(typed: Sequence[str], instead: Sequence[str], start: Sequence[str] = ("agentdb",)) -> str:
    """Return the user's agentdb command, with other words in place of the program's."""
    own = sys.argv[1 : -len(typed)]
    if sys.argv[-len(typed) :] != list(typed):  # it came from an editor, or a `--` parted it
        own = ["run"]
    return shlex.join([*start, *own, *instead])


def for_environment(environment: Environment, words: Sequence[str]) -> str:
    """Say how to record a command with an agentdb in the command's own environment."""
    python = environment.python
    if environment.version < _OLDEST_PYTHON:
        return f"agentdb needs Python 3.11 or newer, so install {words[0]} in {sys.prefix}."
    run = again(words, words, start=[python, "-m", "agentdb"])
    if environment.has_agentdb:
        return f"Use the agentdb that is there:\n  {run}"
    if environment.has_pip:
        install = [[python, "-m", "pip", "install", _source()]]
    elif shutil.which("uv"):
        install = [["uv", "pip", "install", "--python", python, _source()]]
    else:
        install = [[python, "-m", "ensurepip"], [python, "-m", "pip", "install", _source()]]
    lines = [*map(shlex.join, install), run]
    return "Install agentdb there, and use that one:\n  " + "\n  ".join(lines)


def refuse_if_launcher(words: Sequence[str]) -> None:
    """Refuse `uv run agent.py` and its like, which would start the agent in a child process."""
    name = os.path.basename(words[0])
    if name in _MANAGERS and list(words[1:2]) == ["run"]:
        start = 2
    elif name in ("env", "uvx"):
        start = 1
    else:
        return
    title = " ".join(words[:start])
    while start < len(words) and words[start] != "-m":
        if not (words[start].startswith("-") or (name == "env" and "=" in words[start])):
            break
        start += 2 if words[start] in _WITH_A_VALUE else 1
    launcher, command = list(words[:start]), list(words[start:]) or ["agent.py"]
    hint = "Put it before agentdb:"
    if name == "uvx" and "--from" not in launcher:
        launcher += ["--from", command[0]]
    if name in ("uv", "uvx"):
        launcher += ["--with", _source()]
    elif name != "env":
        install = [*launcher, "python", "-m", "pip", "install", _source()]
        hint = f"Install agentdb in its environment, and put it first:\n  {shlex.join(install)}"
    raise BadInput(
        f"`{title}` starts the program in a process of its own, where agentdb cannot see it.",
        f"{hint}\n  {again(words, command, start=[*launcher, 'agentdb'])}",
    )


def _source() -> str:
    """What an installer needs to install this agentdb again: its folder, its URL or its name."""
    from importlib import metadata
    from urllib.parse import unquote

    try:
        origin = json.loads(metadata.distribution(_DISTRIBUTION).read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return _DISTRIBUTION
    url = str(origin["url"])
    if "vcs_info" in origin:
        return f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    return unquote(url.removeprefix("file://")) if url.startswith("file://") else url
