"""What any start of the agent's process needs. Every `agentdb run` waits for these imports."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from agentdb.core.errors import BadInput
from agentdb.runtime.boot import boot_code
from agentdb.runtime.plan import Plan, Program


def check_program(program: Program, *, is_recorded: bool = False) -> None:
    if not os.path.isdir(program.cwd):
        raise BadInput(f"The run's folder, {program.cwd}, no longer exists.")
    if program.kind == "script" and not os.access(Path(program.cwd, program.target), os.R_OK):
        hint = "For a module, use -m MODULE."
        if is_recorded:
            hint = "Put it back, or name a function that does the same, with --entry MODULE:FUNC."
        elif Path(program.target).name.startswith("python"):
            hint = "Leave out `python`: agentdb run agent.py"
        raise BadInput(f"Cannot open the script {program.target} in {program.cwd}.", hint)


def become(plan: Plan) -> NoReturn:
    """Replace this process with the program's, so that signals reach it directly."""
    command = [sys.executable, "-c", boot_code()]
    if sys.platform == "win32":
        import subprocess

        sys.exit(subprocess.call(command, env=plan.environment()))
    os.execve(sys.executable, command, plan.environment())
