"""Locks between processes, and locks between threads that survive a fork.

Every lock that agentdb takes on a whole file or folder is an `flock`, taken by `take`. It belongs
to one open descriptor, so the program may open and close the same file, and the system releases it
however the process ends. (The byte-range locks in store/locks.py and workspace/databases.py are
SQLite's own, and have to be of SQLite's kind.)
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

if sys.platform != "win32":
    import fcntl


def take(descriptor: int, *, wait: bool, shared: bool = False) -> None:
    """Lock an open file until `release`, or until the descriptor is closed.

    Without `wait`, this raises BlockingIOError if the lock is taken. Any other OSError means that
    the system or the file system has no such locks.
    """
    if sys.platform == "win32":
        raise OSError("files cannot be locked here")
    how = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    fcntl.flock(descriptor, how if wait else how | fcntl.LOCK_NB)


def release(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def locked(folder: str | Path, *, wait: bool, shared: bool = False) -> Iterator[None]:
    """Hold the lock on one of this user's private folders. It raises as `take` does.

    A link, or another user's folder, is refused: the caller may go on to remove what is inside.
    """
    if sys.platform == "win32":
        raise OSError("a folder cannot be locked")
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError("it is another user's")
        take(descriptor, wait=wait, shared=shared)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def locked_if_possible(folder: Path) -> Iterator[bool]:
    """Wait for the lock on a folder that users may share, and yield whether it can be used.

    On Windows a folder is used without a lock.
    """
    with ExitStack() as stack:
        try:
            while sys.platform != "win32":
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                take(descriptor, wait=True)
                # During the wait, the folder may have been removed and made again.
                if os.path.samestat(os.fstat(descriptor), folder.stat()):
                    break
                stack.close()
            is_usable = folder.is_dir()
        except OSError:
            is_usable = False
        yield is_usable


def process_lock() -> "threading.RLock":
    """Return a lock for threads that a forked child finds free.

    The thread that held it in the parent is not there to release it.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
