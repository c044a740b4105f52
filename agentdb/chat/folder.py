"""A chat's private files, and the pipe that leads to its process."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from agentdb.core.errors import BadInput
from agentdb.protocol.chat import MARKS, STATE, packet
from agentdb.store.connection import translated
from agentdb.system import locks
from agentdb.system.files import beside, drafting

_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)


@dataclass
class State:
    run_id: str
    program: dict[str, Any]
    idle_timeout: float
    pid: int = 0
    # The step that the latest turn was sent to.
    sent: int = 0
    # How far the run's events, and the log's bytes, have been reported.
    seq: int = 0
    offset: int = 0
    prompt: str = ""


def _home(store: Path) -> Path:
    return beside(store, "chats")


def chat_names(store: Path) -> list[str]:
    return sorted(file.parent.name for file in _home(store).glob(f"*/{STATE}"))


class Folder:
    def __init__(self, store: Path, name: str) -> None:
        if sys.platform == "win32":
            raise BadInput("`agentdb chat` needs Linux or macOS.", "On Windows, use WSL.")
        if not _NAME.fullmatch(name) or name == "last":
            raise BadInput(
                f"A chat cannot be named {name!r}.",
                "Use up to 64 letters, digits, dots, dashes and underscores, and not `last`.",
            )
        self._store = store
        self.path = _home(store) / name
        self.log, self.marks = self.path / "log", self.path / MARKS
        self.verdict = self.path / "verdict.json"
        self._pipe, self._state = self.path / "pipe", self.path / STATE

    def make(self) -> None:
        with translated(self._store):
            for folder in (self.path.parent, self.path):
                folder.mkdir(mode=0o700, exist_ok=True)

    def renew(self) -> IO[bytes]:
        """Clear out the last chat of this name. Returns the pipe's end for the new process."""
        with translated(self._store):
            for file in (self.log, self.marks, self.verdict, self._pipe):
                file.unlink(missing_ok=True)
            self.verdict.touch(0o600)
            os.mkfifo(self._pipe, 0o600)
            return open(self._pipe, "r+b", buffering=0)  # as a writer too, so it never reads an end

    def read(self) -> State | None:
        try:
            return State(**json.loads(self._state.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def write(self, state: State) -> None:
        with translated(self._store), drafting(self._state) as file:
            file.write(json.dumps(asdict(state)).encode())

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self._state)

    @contextmanager
    def lock(self) -> Iterator["Lock"]:
        with translated(self._store):
            descriptor = os.open(self.path / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            yield Lock(descriptor)
        finally:
            os.close(descriptor)

    def is_alive(self) -> bool:
        try:
            os.close(os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    def send(self, text: str | None) -> None:
        """A turn, or None to stop. If the process has gone, waiting for it will find that out."""
        with (
            suppress(OSError),
            open(os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe,
        ):
            os.set_blocking(pipe.fileno(), text is not None)
            pipe.write(packet(text))


@dataclass
class Lock:
    """Held by the one command that may start the chat or take a turn in it."""

    descriptor: int

    def take(self) -> bool:
        try:
            locks.take(self.descriptor, wait=False)
        except BlockingIOError:
            return False
        return True
