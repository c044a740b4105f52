"""How turns reach a chat's process, and how that process comes to its end.

The process is the only reader of a named pipe, which it gets as its standard input. So a chat is
alive exactly while the pipe can be opened for writing, whatever has become of its process id.
"""

import _thread
import atexit
import json
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Final

from agentdb.core.text import duration
from agentdb.protocol.chat import ENDING_SECONDS, SIGNAL_SECONDS, STATE, TURN_SECONDS
from agentdb.runtime.scope.waiting import Waiters

POLL_SECONDS: Final = 0.2


class Inbox:
    def __init__(self, folder: Path, idle: float, on_stop: Callable[[str], None]) -> None:
        self._state, self._idle, self._on_stop = folder / STATE, idle, on_stop
        self._turns: SimpleQueue[str | None] = SimpleQueue()
        self._waiters = Waiters()
        self._winding_up = False
        self._pipe = os.dup(0)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.register_at_fork(after_in_child=self._abandon)
        atexit.register(_end_children)
        # Not a `threading` thread, which would take a lane's number that a replay does not.
        _thread.start_new_thread(self._listen, ())

    def take(self) -> str | None:
        """The next turn, or None when the chat is over."""
        text = self._turns.get()
        self._winding_up = text is None
        return text

    async def take_async(self) -> str | None:
        while self._turns.empty():
            await self._waiters.until(lambda: not self._turns.empty(), lambda: 3600, True)
        return self.take()

    def _abandon(self) -> None:
        pipe, self._pipe = self._pipe, -1
        with suppress(OSError):
            os.close(pipe)

    def _put(self, text: str | None) -> None:
        self._turns.put(text)
        self._waiters.moved()

    def _listen(self) -> None:
        self._on_stop(self._relay())
        self._put(None)
        time.sleep(TURN_SECONDS)
        if self._winding_up:
            time.sleep(ENDING_SECONDS)
        os.killpg(os.getpid(), signal.SIGTERM)
        time.sleep(SIGNAL_SECONDS)
        os.killpg(os.getpid(), signal.SIGKILL)

    def _relay(self) -> str:
        """Pass turns on until the chat is to end, and return why it is."""
        unread = b""
        try:
            while not self._idle_for_too_long():
                if select.select([self._pipe], [], [], POLL_SECONDS)[0]:
                    *lines, unread = (unread + os.read(self._pipe, 1 << 16)).split(b"\n")
                    for line in lines:
                        with suppress(ValueError):
                            if (text := json.loads(line)["text"]) is None:
                                return "was stopped"
                            self._put(text)
        except OSError:
            return "lost its files"
        return f"was idle for {duration(self._idle * 1000)}"

    def _idle_for_too_long(self) -> bool:
        touched = self._state.stat().st_mtime
        return 0 < self._idle < time.time() - touched


def _end_children() -> None:
    """No terminal will ever hang up on what the program leaves running."""
    if os.getpgrp() == os.getpid():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(os.getpid(), signal.SIGTERM)
