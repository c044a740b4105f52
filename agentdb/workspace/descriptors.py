"""The files that this process has open, and reading one of them without disturbing the program.

Closing any descriptor of a file drops every POSIX lock that the process holds on it, SQLite's
included. So a descriptor of ours is not closed while the program has one on the same file.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

Inode = tuple[int, int]

_EXACTLY: Final = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
_parked: dict[int, tuple[Inode, int]] = {}  # by descriptor: its file, and how it was opened


def inode_of(status: os.stat_result) -> Inode:
    return status.st_dev, status.st_ino


def open_files() -> dict[Inode, list[int]]:
    """The program's descriptors of regular files."""
    found: dict[Inode, list[int]] = {}
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                status = os.fstat(descriptor)
                if stat.S_ISREG(status.st_mode) and descriptor not in _parked:
                    found.setdefault(inode_of(status), []).append(descriptor)
    return found


def path_of(descriptor: int) -> str:
    with suppress(OSError):
        if sys.platform == "darwin":
            import fcntl

            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return os.readlink(f"/proc/self/fd/{descriptor}")
    return ""


def flags_of(descriptor: int) -> int:
    import fcntl

    return fcntl.fcntl(descriptor, fcntl.F_GETFL)


def descriptors_of(path: str) -> list[int]:
    try:
        return open_files().get(inode_of(os.stat(path)), [])
    except OSError:
        return []


@contextmanager
def opened(path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    """A descriptor at the start of the file."""
    descriptor = _unpark(path, flags)
    if descriptor is None:
        descriptor = os.open(path, flags | _EXACTLY, 0o600)
    try:
        yield descriptor
    finally:
        _parked[descriptor] = (inode_of(os.fstat(descriptor)), flags)
        in_use = open_files()
        for each, (inode, _) in list(_parked.items()):
            if inode not in in_use and _claim(each, inode):
                os.close(each)


def _unpark(path: str, flags: int) -> int | None:
    with suppress(OSError):
        for descriptor, (inode, how) in list(_parked.items()):
            fits = how == flags and inode == inode_of(os.lstat(path))
            if fits and _claim(descriptor, inode):
                os.lseek(descriptor, 0, os.SEEK_SET)
                return descriptor
    return None


def _claim(descriptor: int, inode: Inode) -> bool:
    """False if another thread was quicker."""
    parked = _parked.pop(descriptor, None)
    return parked is not None and is_on(descriptor, inode)


def is_on(descriptor: int, inode: Inode) -> bool:
    """The program may have closed every descriptor, and used the number again."""
    try:
        return inode_of(os.fstat(descriptor)) == inode
    except OSError:
        return False


def read(path: str, start: int = 0, length: int = -1) -> bytes:
    with opened(path) as descriptor, open(descriptor, "rb", closefd=False) as file:
        file.seek(start)
        return file.read(length)
