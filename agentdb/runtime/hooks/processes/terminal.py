"""A process on a terminal of its own, as pexpect starts through ptyprocess.

The program gets a terminal whose other side is ours. A real process has a second one.
"""

import io
import os
import pty
import select
import time
import tty
from functools import wraps
from types import SimpleNamespace
from typing import Any, Final

from agentdb.runtime.hooks.processes import ids as process_ids
from agentdb.runtime.hooks.processes.child import Child
from agentdb.runtime.hooks.processes.command import scope_for_popen
from agentdb.runtime.hooks.processes.launch import Startable
from agentdb.runtime.hooks.processes.pipes import Inlet, InletFile, Outlet
from agentdb.runtime.hooks.processes.real import RealProcess
from agentdb.source.project import hidden

_TO_BE_READ: Final = 0.5  # seconds


class TerminalLaunch(Startable):
    is_terminal = True

    def __init__(self, spawn: Any, command: Any, options: dict[str, Any]) -> None:
        self.command, self.cwd = list(command), options.pop("cwd", None)
        self._spawn = spawn
        self._options = options
        self.programs_end, self._our_end = pty.openpty()
        tty.setraw(self._our_end)  # the real terminal has already echoed and translated
        self.input_file: InletFile | None = None
        self.real_terminal: Outlet | None = None

    def take_streams(self) -> dict[str, int]:
        return {"stdin": self._our_end, "stdout": os.dup(self._our_end)}

    def hook_input(self, inlet: Inlet) -> None:
        self.input_file = InletFile(self.programs_end, inlet)

    def change(self, command: Any = None, cwd: str | None = None) -> None:
        self.command, self.cwd = command or self.command, cwd or self.cwd

    def wait_until_read(self) -> None:
        """pexpect's `interact` reads only while the process lives, and a served one is quick."""
        deadline = time.monotonic() + _TO_BE_READ
        while time.monotonic() < deadline and self._has_unread_output():
            time.sleep(0.001)

    def _has_unread_output(self) -> bool:
        poller = select.poll()
        poller.register(self.programs_end, select.POLLIN)
        return any(events == select.POLLIN for _, events in poller.poll(0))

    def start(self) -> RealProcess:
        real = self._spawn(self.command, cwd=self.cwd, **self._options)
        self.real_terminal, output = Outlet(os.dup(real.fd)), os.dup(real.fd)
        real.fileobj.close()
        real.closed = True  # or collecting it would end the process
        return RealProcess(real.pid, self.real_terminal, {"stdout": output})


def patch(module: Any) -> None:
    """`module` is ptyprocess's."""
    process_ids.install()
    cls = module.PtyProcess
    original = cls.spawn.__func__

    @wraps(original)
    def spawn(cls: Any, argv: Any, *args: Any, **options: Any) -> Any:
        with hidden:
            scope = scope_for_popen()
            is_usual = isinstance(argv, list | tuple) and not args and not options.get("pass_fds")
            if scope is None or not is_usual:
                return original(cls, argv, *args, **options)
            launch = TerminalLaunch(original.__get__(cls), argv, options)
            child = Child(scope, launch)
            return _process_for(cls, child, launch)

    cls.spawn = classmethod(spawn)
    for name in ("getecho", "setecho", "getwinsize", "setwinsize"):
        _use_real_terminal(cls, name)


def _process_for(cls: Any, child: Child, launch: TerminalLaunch) -> Any:
    """Return the object that the program gets, with its writes hooked."""
    # It is made with a copy of the descriptor, since its own file closes what it is given.
    process = cls(child.pid, os.dup(launch.programs_end))
    process.fileobj.close()
    writer, launch.input_file = launch.input_file, None
    reader = io.FileIO(launch.programs_end, "rb", closefd=False)
    process.fd, process.fileobj = launch.programs_end, io.BufferedRWPair(reader, writer)
    process.argv, process._agentdb_launch = launch.command, launch
    return process


def _use_real_terminal(cls: Any, name: str) -> None:
    """Have a method that reads or changes a terminal's settings act on the process's own."""
    original = getattr(cls, name)

    @wraps(original)
    def method(self: Any, *args: Any, **options: Any) -> Any:
        launch = getattr(self, "_agentdb_launch", None)
        terminal = launch.real_terminal if launch else None
        with hidden:
            if terminal is None or terminal.descriptor == -1:
                return original(self, *args, **options)
            return original(SimpleNamespace(fd=terminal.descriptor), *args, **options)

    setattr(cls, name, method)
