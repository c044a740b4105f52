"""The functions of `os` that take a process id, for the ids of processes that are steps.

A served process has an id that no real process can have, so a signal for it never reaches a
stranger. asyncio learns of an exit through these functions too, so it needs no hook of its own.
"""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, Protocol

from agentdb.runtime.scope.importer import when_imported
from agentdb.source.project import hidden

if TYPE_CHECKING:
    from agentdb.runtime.hooks.processes.pipes import Ends


class Process(Protocol):
    """What these functions need of a `Child`, which loads only once the program starts one."""

    pid: int
    is_reaped: bool

    @property
    def ends(self) -> "Ends": ...
    def group(self) -> int: ...
    def usage(self) -> Any: ...
    def set_limit(self, prlimit: Callable[..., Any], resource: int, *limits: Any) -> Any: ...
    def reap(self) -> int | None: ...
    def signal(self, number: int, *, to_group: bool) -> None: ...


children: dict[int, Process] = {}


@cache
def install() -> None:
    os.register_at_fork(after_in_child=children.clear)
    _route(os, "getpgid", lambda child: child.group())
    _route(os, "killpg", lambda child, number: child.signal(number, to_group=True))
    _route(os, "pidfd_open", lambda child, flags=0: child.ends.open_exit_notice())
    _route(os, "wait4", lambda child, options: (*_waitpid(child, options), child.usage()))
    _route(os, "waitpid", _waitpid)
    _patch_wait_for_any()
    _patch_waitid()
    _patch_kill()
    when_imported("resource", _patch_limits)


def _route(module: Any, name: str, instead: Callable[..., Any]) -> None:
    """Have a function call `instead` when its first argument is the id of a child."""
    original = getattr(module, name, None)
    if original is None:
        return

    @wraps(original)
    def function(*args: Any, **options: Any) -> Any:
        with hidden:
            child = children.get(args[0]) if args and isinstance(args[0], int) else None
            if child is None:
                return original(*args, **options)
            return instead(child, *args[1:], **options)

    setattr(module, name, function)


def _patch_kill() -> None:
    original = os.kill

    @wraps(original)
    def kill(pid: int, number: int, /) -> None:
        with hidden:
            child = children.get(abs(pid)) if isinstance(pid, int) else None
            if child is None:
                original(pid, number)
            else:
                child.signal(number, to_group=pid < 0)

    os.kill = kill


def _patch_waitid() -> None:
    original = getattr(os, "waitid", None)  # macOS has it from Python 3.13
    if original is None:
        return

    @wraps(original)
    def waitid(kind: int, pid: int, options: int, /) -> Any:
        with hidden:
            child = children.get(pid) if kind == os.P_PID else None
            if child is None:
                return original(kind, pid, options)
            child.ends.wait_for_exit(0 if options & os.WNOHANG else None)
            code = child.ends.returncode if options & os.WNOWAIT else child.reap()
            if code is None:
                return None
            how = os.CLD_KILLED if code < 0 else os.CLD_EXITED
            return os.waitid_result((pid, os.getuid(), int(signal.SIGCHLD), abs(code), how))

    os.waitid = waitid


def _patch_wait_for_any() -> None:
    """A thread of ours reaps each child, so `os.wait()` would otherwise find none."""
    original_waitpid, original_wait = os.waitpid, os.wait

    def wait_for_any(options: int) -> tuple[int, int]:
        while waiting := [child for child in list(children.values()) if not child.is_reaped]:
            for child in waiting:
                if child.ends.has_exited():
                    return _waitpid(child, 0)
            # Another kind of child may have exited. Looking leaves ours for our thread.
            other = None
            with suppress(ChildProcessError, AttributeError):
                other = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if other and other.si_pid not in children:
                return original_waitpid(other.si_pid, options)
            if options & os.WNOHANG:
                return 0, 0
            time.sleep(0.005)
        return original_waitpid(-1, options)

    @wraps(original_waitpid)
    def waitpid(pid: int, options: int, /) -> tuple[int, int]:
        with hidden:
            return wait_for_any(options) if pid == -1 else original_waitpid(pid, options)

    @wraps(original_wait)
    def wait() -> tuple[int, int]:
        with hidden:
            return wait_for_any(0) if children else original_wait()

    os.waitpid, os.wait = waitpid, wait


def _patch_limits(module: Any) -> None:
    original = getattr(module, "prlimit", None)
    _route(module, "prlimit", lambda child, *args: child.set_limit(original, *args))


def _waitpid(child: Process, options: int) -> tuple[int, int]:
    if not options & os.WNOHANG:
        child.ends.wait_for_exit(None)
    elif not child.ends.is_flushed():  # a real one would still be trying to write
        return 0, 0
    returncode = child.reap()
    if returncode is None:
        return 0, 0
    # A wait status holds either a signal's number, or the exit code in its second byte.
    return child.pid, -returncode if returncode < 0 else returncode << 8
