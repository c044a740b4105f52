"""What any start of the agent's process needs. Every `agentdb run` waits for these imports."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from agentdb.core.errors import BadInput
from agentdb.runtime.plan import Plan, Program

# Leaves no name in `__main__`, no frame in a traceback, and nothing of the working folder on the
# path while agentdb loads.
BOOT = """\
__import__('sys').flags.safe_path or __import__('sys').path.pop(0)
try: __import__('agentdb.runtime.main').runtime.main.main()
except BaseException as error: error.__traceback__ = error.__traceback__.tb_next; raise
"""


def new_hash_seed() -> str:
    """The user's own seed, or a fresh one. Sets must iterate the same way in a replay."""
    own = os.environ.get("PYTHONHASHSEED", "")
    return own if own.isdigit() else str(int.from_bytes(os.urandom(4)) or 1)


def check_program(program: Program) -> None:
    if not os.path.isdir(program.cwd):
        raise BadInput(f"The run's folder, {program.cwd}, no longer exists.")
    if program.kind == "script" and not os.access(Path(program.cwd, program.target), os.R_OK):
        is_python = Path(program.target).name.startswith("python")
        raise BadInput(
            f"Cannot open the script {program.target} in {program.cwd}.",
            "Leave out `python`: agentdb run agent.py"
            if is_python
            else "For a module, use -m MODULE.",
        )


def become(plan: Plan) -> NoReturn:
    """Replace this process with the program's, so that signals reach it directly."""
    command = [sys.executable, "-c", BOOT]
    if sys.platform == "win32":
        import subprocess

        sys.exit(subprocess.call(command, env=plan.environment()))
    os.execve(sys.executable, command, plan.environment())
