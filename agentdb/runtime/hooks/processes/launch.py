"""What `Popen` was asked to start, kept so that it can be started now, later or never."""

import os
import stat
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from agentdb.runtime.hooks.processes.pipes import Inlet, Outlet
from agentdb.runtime.hooks.processes.real import RealProcess

_UNSET: Final = -1
_SHELLS: Final = ("bash", "sh", "dash")
_FLAGS: Final = ("--norc", "--noprofile", "--login", "--posix", "-l", "-s", "-e", "-u", "-eu")

# The parameters of `Popen._execute_child`, by the names that it gives them. `p2c` is stdin's pipe,
# and `c2p` is stdout's.
_PARAMETERS = (
    *("args", "executable", "preexec_fn", "close_fds", "pass_fds", "cwd", "env"),
    *("startupinfo", "creationflags", "shell"),
    *("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite"),
)
# For each stream, the process's end and the program's.
_ENDS = {
    "stdin": ("p2cread", "p2cwrite"),
    "stdout": ("c2pwrite", "c2pread"),
    "stderr": ("errwrite", "errread"),
}

# The inodes of the pipes that recent processes write to. One may be the next process's stdin.
_fed_by_steps: deque[int] = deque(maxlen=256)


class Startable(ABC):
    """A way to start a process. `terminal.py` has the other one."""

    command: Any
    cwd: Any
    is_terminal = False

    @abstractmethod
    def take_streams(self) -> dict[str, int]:
        """Return our ends of the program's pipes, by the stream's name."""

    @abstractmethod
    def hook_input(self, inlet: Inlet) -> None:
        """Have the program's writes go to `inlet`."""

    @abstractmethod
    def change(self, command: Any = None, cwd: str | None = None) -> None:
        """Apply an edit."""

    @abstractmethod
    def start(self) -> RealProcess:
        """Really start it."""

    def is_plain_shell(self) -> bool:
        """Whether it is a POSIX shell that reads its commands from stdin, and shows no prompt."""
        return False

    def put_off(self) -> None:
        """It is served for now."""
        return

    def files(self) -> list[int]:
        """Return the descriptors of the program's files that take the output."""
        return []

    def wait_until_read(self) -> None:
        """A served process is about to exit. Let the program read first, if it could not later."""
        return

    def skip_past_output(self) -> None:
        """Move the program's files past what a served process wrote, as a real one would have."""
        with suppress(OSError):
            for descriptor in self.files():
                os.lseek(descriptor, 0, os.SEEK_END)

    def close(self) -> None:
        """It will not be started from here on."""
        return


class Launch(Startable):
    def __init__(self, process: Any, execute: Callable[..., None], args: tuple[Any, ...]) -> None:
        """`execute` is the real `Popen._execute_child`, and `args` are its arguments."""
        # The program's object must be collected as it would be, which closes its pipes.
        self._process: Any = weakref.proxy(process)
        self._execute = execute
        self._given = given = dict(zip(_PARAMETERS, args, strict=False))
        self._rest = args[len(_PARAMETERS) :]
        if not isinstance(given["args"], str | bytes | os.PathLike):
            given["args"] = list(given["args"])
        self.command, self.cwd = given["args"], given["cwd"]
        self._is_merged = given["errwrite"] == given["c2pwrite"] != _UNSET
        self._relayed: list[str] = []
        self._kept: dict[str, int] = {}  # copies of the descriptors that it is given as they are

    def can_be_followed(self) -> bool:
        """Whether all that it tells the program goes through pipes and files.

        A terminal, a socket or an extra descriptor is talked through in both directions, unseen.
        """
        for theirs, _ in _ENDS.values():
            descriptor = self._given[theirs]
            if descriptor == _UNSET or _is_standard(descriptor):
                continue
            try:
                if os.isatty(descriptor) or stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    return False
            except OSError:  # subprocess will say that it is closed
                return False
        return not self._given["pass_fds"]

    def take_streams(self) -> dict[str, int]:
        """Take the process's ends from `Popen`. Return those that we are to read or write."""
        given = self._given
        relayed: dict[str, int] = {}
        for stream, (theirs, _) in _ENDS.items():
            if given[theirs] == _UNSET or (stream == "stderr" and self._is_merged):
                continue
            holder = relayed if self._is_relayed(stream) else self._kept
            holder[stream] = os.dup(given[theirs])
        self._relayed = list(relayed)
        self._process._close_pipe_fds(*(given[name] for name in _PARAMETERS[-6:]))
        return relayed

    def _is_relayed(self, stream: str) -> bool:
        theirs, programs = (self._given[name] for name in _ENDS[stream])
        if programs == _UNSET and _is_standard(theirs):
            return False
        status = os.fstat(theirs)
        is_pipe = stat.S_ISFIFO(status.st_mode)
        if stream == "stdin":
            return is_pipe and (programs != _UNSET or status.st_ino not in _fed_by_steps)
        if is_pipe:
            _fed_by_steps.append(status.st_ino)
        # A file's changes are recorded by its path, and a `TemporaryFile` has none.
        return is_pipe or (stat.S_ISREG(status.st_mode) and status.st_nlink == 0)

    def hook_input(self, inlet: Inlet) -> None:
        if self._process.stdin is not None:
            self._process.stdin = inlet.take_over(self._process.stdin)

    def is_plain_shell(self) -> bool:
        given = self.command if isinstance(self.command, list) else [self.command]
        try:
            words = [os.fsdecode(word) for word in given]
        except TypeError:
            return False
        if self._given["shell"]:
            words = words[0].removeprefix("exec ").split() if len(words) == 1 else []
        elif self._given["executable"]:
            words[:1] = [os.fsdecode(self._given["executable"])]
        if not words or os.path.basename(words[0]) not in _SHELLS:
            return False
        return all(word in _FLAGS for word in words[1:])

    def put_off(self) -> None:
        """Note the environment and the folder, which may have changed when it is really started."""
        given = self._given
        given["env"] = dict(os.environ if given["env"] is None else given["env"])
        with suppress(OSError):
            given["cwd"] = os.path.abspath(given["cwd"] or ".")
        # To hold another process's pipe open would keep that process from ending.
        if "stdin" in self._kept:
            os.close(self._kept.pop("stdin"))

    def change(self, command: Any = None, cwd: str | None = None) -> None:
        if command is not None:
            self._given["args"] = self.command = command
        if cwd is not None:
            self._given["cwd"] = cwd

    def start(self) -> RealProcess:
        """Really start it, behind new pipes."""
        given, ours = dict(self._given), {}
        for stream, (theirs, programs) in _ENDS.items():
            given[theirs], given[programs] = self._kept.get(stream, _UNSET), _UNSET
            if stream in self._relayed:
                reading, writing = os.pipe()
                ends = (reading, writing) if stream == "stdin" else (writing, reading)
                given[theirs], given[programs] = ends
                ours[stream] = given[programs]
        if self._is_merged:
            given["errwrite"] = given["c2pwrite"]

        # It gets a `Popen` of its own, since the program's must not know of the exit before us.
        hidden_popen = object.__new__(sys.modules["subprocess"].Popen)
        hidden_popen.returncode, hidden_popen._closed_child_pipe_fds = None, False
        hidden_popen._waitpid_lock = threading.Lock()
        try:
            self._execute(hidden_popen, *given.values(), *self._rest)
        except BaseException:
            if not hidden_popen._closed_child_pipe_fds:
                hidden_popen._close_pipe_fds(*(given[name] for name in _PARAMETERS[-6:]))
            for descriptor in ours.values():
                os.close(descriptor)
            raise
        finally:
            hidden_popen._child_created = False
            self.close()
        stdin = Outlet(ours.pop("stdin")) if "stdin" in ours else None
        return RealProcess(hidden_popen.pid, stdin, ours)

    def files(self) -> list[int]:
        outputs = (each for stream, each in list(self._kept.items()) if stream != "stdin")
        return [each for each in outputs if stat.S_ISREG(os.fstat(each).st_mode)]

    def close(self) -> None:
        with suppress(KeyError):  # either of two threads may take the last
            while True:
                os.close(self._kept.popitem()[1])


def _is_standard(descriptor: int) -> bool:
    """Whether it is one of the program's own standard streams, which pytest may have replaced."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            if descriptor == stream.fileno():
                return True
    return descriptor <= 2
