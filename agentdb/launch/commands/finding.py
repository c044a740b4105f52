"""Following a command's name to its Python source, and checking whose environment that needs."""

import os
import shutil
import sys
from collections.abc import Sequence

from agentdb.core.errors import BadInput
from agentdb.launch.commands import remedies
from agentdb.launch.commands.environments import (
    environment_of,
    is_in_virtual_environment,
    is_our_python,
)
from agentdb.launch.commands.python_options import NotPython, is_python, options_of_shebang
from agentdb.launch.commands.shebang import interpreter_of
from agentdb.protocol.plan import Program
from agentdb.system.installed import installed_command, is_installed


def check_interpreter(words: Sequence[str]) -> None:
    """Refuse a command line that starts with the Python of another environment."""
    python = _locate(words[0])
    if python is None:
        raise BadInput(
            f"There is no command {words[0]}.",
            f"To use agentdb's own Python: {remedies.again(words, [sys.executable, *words[1:]])}",
        )
    _check_environment(python, words)


def fill_in_command(program: Program, if_missing: str) -> None:
    """Complete a program whose target is a command's name, or a file that may not be Python."""
    name, words = program.target, [program.target, *program.args]
    is_path = os.sep in name or os.path.isfile(name)
    if not is_path:
        remedies.refuse_if_launcher(words)
    file = name if is_path else _locate(name)
    if file is None or not os.path.exists(file):
        raise BadInput(f"There is no script or command {name} in {program.cwd}.", if_missing)
    file = _behind_shim(file)
    interpreter = interpreter_of(file)
    if interpreter == [] and is_path:
        return  # `python` would take it for a script
    if not interpreter or not is_python(interpreter[0]):
        remedies.refuse_if_launcher(words)
        if interpreter and interpreter[:2] == ["uv", "run"] and is_path:
            return  # a script with its dependencies inline, like any `agent.py`
        raise NotPython(f"{name} is not a Python program.", remedies.NOT_PYTHON)

    # A script that the user names by its path runs on our Python, as it would after `python`.
    is_users_own = is_path and not is_in_virtual_environment(os.path.realpath(file))
    if not is_users_own:
        _check_environment(_locate(interpreter[0]) or interpreter[0], words)
    program.python_options = options_of_shebang(interpreter[1:])
    if is_path:
        program.target = file
    else:
        program.kind = "command"
        is_found_by_name = is_installed(file) and installed_command(name) is not None
        program.command_file = None if is_found_by_name else os.path.abspath(file)


def _locate(name: str) -> str | None:
    """Find a command as the shell would, or else in agentdb's environment.

    `.venv/bin/agentdb run pytest` means the pytest beside it, although that folder is not on the
    PATH. So ours comes first if agentdb was not found on the PATH, and no environment is active.
    """
    on_path = shutil.which(name)
    if os.sep in name:
        return on_path
    ours = installed_command(name)
    if on_path is None or ours is None:
        return on_path or ours
    agentdb = shutil.which("agentdb")
    came_by_path = agentdb is not None and is_installed(agentdb)
    return on_path if came_by_path or is_in_virtual_environment(on_path) else ours


def _behind_shim(file: str) -> str:
    """pyenv, asdf and mise keep a stand-in for each command in `shims`, beside one for Python."""
    folder, name = os.path.split(file)
    python = shutil.which("python3", path=folder) or shutil.which("python", path=folder)
    if os.path.basename(folder) != "shims" or python is None:
        return file
    environment = environment_of(python)
    real = os.path.join(environment.commands, name)
    if not os.path.isfile(real):
        raise BadInput(
            f"{name} is not installed in {environment.prefix}, which {folder} now stands for.",
            "Install it there, or choose the version of Python that has it.",
        )
    return real


def _check_environment(python: str, words: Sequence[str]) -> None:
    if is_our_python(python):
        return
    environment = environment_of(python)
    if not environment.is_ours:
        raise BadInput(
            f"{words[0]} runs in the environment {environment.prefix}, and this agentdb is "
            f"installed in {sys.prefix}. They must be in the same one.",
            remedies.for_environment(environment, words),
        )
