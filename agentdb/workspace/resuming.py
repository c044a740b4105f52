"""Whether a fork can go on with a process whose earlier steps were served.

Only a shell can be given its state without running its commands again.
"""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from agentdb.core.rebuild import rebuild
from agentdb.core.records.repeating import Effect, ShellState
from agentdb.core.redaction import PLACEHOLDER, Redactor
from agentdb.core.remedies import Allow, ForkAt
from agentdb.core.shell_state import Lost
from agentdb.core.text import shorten
from agentdb.core.wording import advice, offer
from agentdb.store.processes import History, as_bytes
from agentdb.store.recording import Step


class SavedShell(NamedTuple):
    script: str  # gives a new shell the state
    commands: str  # all that the old one was sent
    folder: str | None


def saved_shell(history: History, until: int, redactor: Redactor, root: Path) -> SavedShell:
    """Return a shell's state before step `until`, or raise `Lost`. `root` is today's project."""
    recording = history.recording
    if not history.first.started.is_shell:
        raise Lost("only the state of a plain bash or sh can be carried over")
    earlier = [step for step in history.steps if step.number < until]
    # The shell never heard of a step whose result an edit gave.
    heard = [step for step in earlier if not (step.ended and step.ended.served == "edit")]
    commands = "".join(_commands_of(history, step, redactor) for step in heard)
    if not commands:
        return SavedShell(":\n", "", None)

    last = heard[-1]
    if last.ended and last.ended.is_busy:
        raise Lost(f"a command or a background job was still running after step {last.number}")
    # The state after an edited step is the same as before it.
    numbers = {step.number for step in earlier if step.number >= last.number}
    kept = [each for each in recording.records(ShellState) if each.inside in numbers]
    if not kept:
        raise Lost(f"its state after step {last.number} is not in the recording")
    state = rebuild(recording.store.value(kept[-1]), redactor.restore)
    if "lost" in state:
        raise Lost(state["lost"])
    if PLACEHOLDER.search(state["script"] + state["folder"]):
        raise Lost("one of its variables holds a secret, which was not stored")
    if not _is_complete(commands):
        raise Lost(f"step {last.number} left it in the middle of a command")

    # The project may have been moved.
    paths = Redactor()
    paths.learn_path("root", recording.started.root or str(root))
    script, folder = (_moved(state[key], paths, root) for key in ("script", "folder"))
    return SavedShell(script, commands, folder)


def _moved(text: str, paths: Redactor, root: Path) -> str:
    return paths.text(text).replace("[secret:path:root]", str(root))


def _commands_of(history: History, step: Step, redactor: Redactor) -> str:
    recording = history.recording
    result = recording.result(step) or {}
    writes: list[Any] = [recording.input(step.start)["args"].get("input")]
    later = result.get("input", [])
    # An edit of the first step's input took the place of the first write.
    writes += later[1:] if step is history.first and writes[0] else later
    return "".join(os.fsdecode(as_bytes(rebuild(each, redactor.restore))) for each in writes)


def _is_complete(commands: str) -> bool:
    """Whether no quote, block or here-document is left open. `-n` makes a shell only parse."""
    if not commands.endswith("\n") or commands.endswith("\\\n"):
        return False
    for parser in (["bash", "--norc", "-n", "-O", "extglob"], ["sh", "-n"]):
        try:
            path = {"PATH": os.environ.get("PATH", os.defpath)}
            done = subprocess.run(
                parser, input=os.fsencode(commands), capture_output=True, env=path
            )
        except FileNotFoundError:
            continue
        return done.returncode == 0 and b"end-of-file" not in done.stderr
    return False


def as_effect(history: History) -> Effect:
    """Return the start of the process in the form that `--allow` is matched against."""
    return Effect(kind="process", target=shorten(history.command, 200))


def allowing(history: History) -> Allow:
    """Return what lets this process run again, and as few others as it can."""
    command = history.command
    is_plain = command.isprintable() and len(command) <= 80 and "[secret:" not in command
    return Allow(command if is_plain else "process")


def refusal(history: History, why: object, fork_at: Callable[[int], ForkAt]) -> tuple[str, str]:
    """Return the message and the hint for a fork that needs a process which it cannot have."""
    first = history.first
    where = f" at {first.place}" if first.place else ""
    message = (
        f"The fork needs `{shorten(history.command, 80)}`, which step {first.number} started"
        f"{where} and which was still running. It cannot be resumed: {why}."
    )
    repeats = "repeating its effects"
    if "stdin" in (first.started.streams or ()):
        repeats = "and send it all that it was sent, repeating the effects"
    hint = advice(
        offer(f"To really start it again, {repeats}", allowing(history)),
        offer("To perform everything from its start", fork_at(first.number)),
    )
    return message, hint
