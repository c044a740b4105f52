"""Starting the agent's process."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NoReturn

from agentdb.core.errors import BadInput
from agentdb.runtime.plan import Plan, Program, Verdict

# Leaves no name in `__main__`, no frame in a traceback, and nothing of the working folder on the
# path while agentdb loads.
_BOOT = """\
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
    command = [sys.executable, "-c", _BOOT]
    if sys.platform == "win32":
        sys.exit(subprocess.call(command, env=plan.environment()))
    os.execve(sys.executable, command, plan.environment())


def start_detached(
    plan: Plan, log: Path, stdin: IO[bytes] | int = subprocess.DEVNULL
) -> "subprocess.Popen[bytes]":
    """Start a program that outlives this command, with its output going to a file."""
    with open(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as output:
        return subprocess.Popen(
            [sys.executable, "-u", "-c", _BOOT],
            cwd=plan.program.cwd,
            env=plan.environment(),
            stdin=stdin,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


class Background:
    """Programs that run away from the terminal, with no input, and can all be ended at once."""

    def __init__(self) -> None:
        self._children: set[subprocess.Popen[bytes]] = set()
        self._ended = False

    @contextmanager
    def holding(self, child: "subprocess.Popen[bytes]") -> Iterator[None]:
        self._children.add(child)
        if self._ended:  # while it was being started
            self.end()
        try:
            yield
        finally:
            self._children.discard(child)

    def end(self) -> None:
        self._ended = True
        for child in list(self._children):
            with suppress(OSError):
                if sys.platform == "win32":
                    child.kill()
                else:
                    os.killpg(child.pid, signal.SIGKILL)


def execute(
    plan: Plan,
    stdout: IO[bytes] | int | None = None,
    stderr: int | None = None,
    background: Background | None = None,
) -> Verdict:
    """Run a replay or a fork to its end."""
    with tempfile.TemporaryDirectory(prefix="agentdb-") as folder:
        verdict_file = Path(folder, "verdict.json")
        plan.verdict_file = str(verdict_file)
        command = [sys.executable, "-c", _BOOT]
        environment = plan.environment()
        with (
            subprocess.Popen(
                command,
                cwd=plan.program.cwd,
                env=environment,
                stdin=subprocess.DEVNULL if background else None,
                stdout=stdout,
                stderr=stderr,
                start_new_session=background is not None,
            ) as child,
            background.holding(child) if background else _signals_left_to(child),
        ):
            child.wait()
        if verdict_file.exists():
            return Verdict.parse(verdict_file.read_text())
        return Verdict(
            child.returncode, "The process died before the program had ended.", died=True
        )


@contextmanager
def _signals_left_to(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def pass_on(number: int, _: object) -> None:
        # A terminal has already sent its Ctrl-C to the child.
        if number != signal.SIGINT or not os.isatty(0):
            child.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
