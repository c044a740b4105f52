"""A process that really runs, and the threads that read its output and see it exit."""

import os
import posix
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from agentdb.runtime.hooks.processes.pipes import (
    READ_SIZE,
    Ends,
    Outlet,
    read_some,
    ready,
    start_thread,
)

# Output is held back this long after a write. A program often writes a command and then a marker,
# and an answer between the two would make them two exchanges.
_BETWEEN_WRITES: Final = 0.003
_LONGEST_HOLD: Final = 0.05  # on a busy machine, the writer may be waiting for a processor
# The end of a stream waits this long for the exit, so that the step is over when it is seen.
_FOR_THE_EXIT: Final = 0.1
_WHILE_FULL: Final = 0.002
_LARGEST_PIPE: Final = 2**20
_LAST_READS: Final = 20  # a terminal gives little at a time


class RealProcess:
    def __init__(self, pid: int, stdin: Outlet | None, outputs: dict[str, int]) -> None:
        self.pid = pid
        self.group = pid
        with suppress(OSError):
            self.group = posix.getpgid(pid)
        self.returncode: int | None = None
        self.usage: Any = None
        self.stdin = stdin
        self._outputs = outputs
        self._written_at = 0.0
        self._writer = 0  # the thread that wrote last

    def send(self, data: bytes) -> None:
        self._written_at, self._writer = time.monotonic(), threading.get_native_id()
        if self.stdin:
            self.stdin.send(data)

    def close_input(self) -> None:
        self._written_at = 0.0
        if self.stdin:
            self.stdin.close()

    def signal(self, number: int, to_group: bool) -> None:
        if to_group:
            posix.killpg(self.pid, number)
        elif self.returncode is None:  # after that, the id may be another's
            with suppress(ProcessLookupError):
                posix.kill(self.pid, number)

    def follow(
        self,
        ends: Ends,
        on_output: Callable[[str, bytes], None],
        on_end: Callable[[list[str], int | None], None],
    ) -> None:
        """Report its output, and then which streams have closed and how it exited."""
        self._ends, self._on_output, self._on_end = ends, on_output, on_end
        self._closed: list[str] = []
        exited, exiting = os.pipe()
        notice = Outlet(exiting)

        def wait() -> None:
            try:
                _, status, self.usage = posix.wait4(self.pid, 0)
                self.returncode = os.waitstatus_to_exitcode(status)
            except ChildProcessError:  # SIGCHLD is ignored, and then subprocess says 0 too
                self.returncode = 0
            notice.close()

        start_thread(wait)
        start_thread(lambda: self._relay(exited))

    def _relay(self, exited: int) -> None:
        is_running, closed_at = True, None
        while is_running or self._outputs:
            # A pipe that the program leaves full holds the process up, as it does without us.
            outlets = self._ends.outlets
            wanted = [fd for name, fd in self._outputs.items() if outlets[name].is_flushed]
            seconds = _FOR_THE_EXIT if self._closed else None
            if len(wanted) < len(self._outputs):
                seconds = _WHILE_FULL
            watched = [*wanted, exited] if is_running else wanted
            found = ready(dict.fromkeys(watched, select.POLLIN), seconds)
            self._let_writes_finish()

            if is_running and exited in found:
                is_running = False
                os.close(exited)
                self._read_what_is_left()
                self.close_input()
                self._report(self.returncode)
                continue
            for name, descriptor in list(self._outputs.items()):
                if descriptor in found:
                    self._read(name, READ_SIZE)
            if self._closed:
                closed_at = closed_at or time.monotonic()
                if not is_running or time.monotonic() - closed_at >= _FOR_THE_EXIT:
                    closed_at = None
                    self._report(None)

    def _let_writes_finish(self) -> None:
        began = time.monotonic()
        while time.monotonic() - began < _LONGEST_HOLD:
            since = time.monotonic() - self._written_at
            if since >= _LONGEST_HOLD or (since >= _BETWEEN_WRITES and not _runs(self._writer)):
                return
            time.sleep(_BETWEEN_WRITES / 2)

    def _read_what_is_left(self) -> None:
        """Take what it wrote before it exited, and see whether anything still holds each pipe."""
        for name in list(self._outputs) * _LAST_READS:
            if name in self._outputs and ready({self._outputs[name]: select.POLLIN}, 0):
                self._read(name, _LARGEST_PIPE)

    def _read(self, name: str, size: int) -> None:
        data = read_some(self._outputs[name], size)
        if data:
            self._on_output(name, data)
        # If the program has closed its end, the process is to meet a broken pipe too.
        if not data or self._ends.outlets[name].is_broken:
            os.close(self._outputs.pop(name))
            self._closed.append(name)

    def _report(self, returncode: int | None) -> None:
        closed, self._closed = self._closed, []
        self._on_end(closed, returncode)


def _runs(thread: int) -> bool:
    """Whether a thread of ours is running or ready to. Only Linux says."""
    with suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[0] == b"R"
    return False
