"""Processes that are started and left to run. One that is run to its end is a step."""

import os
import re
import shlex
from collections.abc import Callable
from functools import wraps
from typing import Any

from agentdb.core.text import shorten
from agentdb.runtime.hooks.effects.notice import notice
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.importer import when_imported
from agentdb.source.project import hidden

_PYTHON = re.compile(r"(python|pypy)[\d.]*[tw]?(\.exe)?")
_SHELLS = ("sh", "bash", "dash", "zsh")


def install() -> None:
    when_imported("multiprocessing.process", _patch_multiprocessing)


def is_python(command: Any) -> bool:
    """Whether a list of words, or a line for the shell, starts Python."""
    if not isinstance(command, list | tuple):
        parts = re.split(r"[;&|\n]", os.fsdecode(command))
        # Each command's first word, after any variables.
        firsts = (re.match(r"\s*(?:\w+=\S*\s+)*(\"[^\"]*|'[^']*|\S*)", part) for part in parts)
        return any(first and is_python([first[1].lstrip("'\"")]) for first in firsts)
    name = os.path.basename(os.fsdecode(command[0])) if command else ""
    if name in _SHELLS and len(command) > 2 and command[1] == "-c":
        return is_python(command[2])
    return bool(_PYTHON.fullmatch(name))


def _started(command: Any) -> None:
    listed = isinstance(command, list | tuple)
    text = shlex.join(map(os.fsdecode, command)) if listed else os.fsdecode(command)
    notice("process", lambda _: shorten(text, 200), how="python" if is_python(command) else None)


def _forked() -> None:
    notice("process", lambda _: "fork", how="python")


AUDITED: dict[str, Callable[..., None]] = {
    "subprocess.Popen": lambda executable, args, *rest: _started(args),
    "os.posix_spawn": lambda path, args, environment: _started(args),
    "os.exec": lambda path, args, environment: _started(args),
    "os.system": _started,
    "os.fork": _forked,
    "os.forkpty": _forked,
}


def _patch_multiprocessing(module: Any) -> None:
    original = module.BaseProcess.start

    @wraps(original)
    def start(self: Any) -> None:
        with hidden:
            notice("process", lambda _: "multiprocessing", how="python")
            if (scope := scopes.current()) is None:
                return original(self)  # type: ignore[no-any-return]
            # The fork, or the request to a fork server, is part of this one effect.
            with scopes.within(scope._replace(in_transport=True)):
                original(self)

    module.BaseProcess.start = start
