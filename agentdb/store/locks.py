"""Locks on a store that hold whatever else the process does with its files.

SQLite's own are POSIX locks, and a process loses all that it has on a file as soon as it closes
*any* descriptor of that file. A program that reads or copies its project folder does just that.
Two of SQLite's locks therefore get a stand-in that belongs to one descriptor:

- The locks that say "in use". Without them, the next process to close the store would take itself
  for the last, and delete the WAL. A *pin* is an open-file-description lock on the same bytes.
- The writer's lock. Without it, two processes could write at once. So each of agentdb's writers
  first locks the others out, with an `flock` on the WAL.
"""

import os
import sqlite3
import struct
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep, time_ns
from typing import Final
from weakref import WeakSet

from agentdb.system import locks

if sys.platform != "win32":
    import fcntl

Inode = tuple[int, int]

# By the ending of the file's name: the start and length of what SQLite locks while it is in use.
_IN_USE: Final = {"": (0x40000002, 510), "-shm": (128, 1)}
_F_OFD_SETLK: Final = {"linux": 37, "darwin": 90}.get(sys.platform)
_TICK_NS: Final = 20_000_000  # two changes this close may give a folder the same time
_LONGEST_PAUSE: Final = 0.02  # seconds between two tries for the writer's lock


@dataclass
class _Pin:
    """One file's, shared by this process's connections."""

    descriptor: int
    users: int = 0


_pins: dict[Inode, _Pin] = {}
_pinning = threading.RLock()
_holds: WeakSet["Hold"] = WeakSet()


def inode_at(file: str | Path | int) -> Inode | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class Hold:
    """One connection's pins and writer's lock. It also knows which files are open."""

    def __init__(self, path: Path) -> None:
        """Call once SQLite has opened the WAL. A store that has none needs no locks."""
        self.path = os.path.realpath(path)
        self.files: dict[str, Inode] = {}  # by path
        self._pinned: list[Inode] = []
        self._wal = -1
        self._folder, self._folder_stamp = os.path.dirname(self.path), (0, 0)
        _holds.add(self)
        if sys.platform == "win32":  # where locks belong to a handle, and an open file stays put
            return
        with suppress(OSError):
            self._wal = os.open(f"{self.path}-wal", os.O_RDONLY)
            for file in (self.path, f"{self.path}-wal", f"{self.path}-shm"):
                if inode := inode_at(file):
                    self.files[file] = inode
            for ending, span in _IN_USE.items():
                self._pin(self.path + ending, span)

    def _pin(self, file: str, span: tuple[int, int]) -> None:
        if _F_OFD_SETLK is None or file not in self.files:
            return
        inode = self.files[file]
        with _pinning:
            if inode not in _pins:
                _pins[inode] = _Pin(os.open(file, os.O_RDONLY))
            _pins[inode].users += 1
            self._pinned.append(inode)
            _set_lock(_pins[inode].descriptor, fcntl.F_RDLCK, *span)

    def is_in_place(self) -> bool:
        """Whether the store's paths still lead to the files that the connection has open."""
        if all(inode_at(file) == inode for file, inode in self.files.items()):
            return True
        self._folder_stamp = (0, 0)  # which a file system with coarse times may not have changed
        return False

    def seems_in_place(self) -> bool:
        """`is_in_place` for every commit. While the folder is unchanged, one look is enough."""
        try:
            folder = os.stat(self._folder)
        except OSError:
            return not self.files
        stamp = folder.st_ino, folder.st_ctime_ns
        if stamp == self._folder_stamp:
            return True
        is_in_place = self.is_in_place()
        if is_in_place and time_ns() - folder.st_ctime_ns > _TICK_NS:
            self._folder_stamp = stamp
        return is_in_place

    def is_ours(self, file: str) -> bool:
        return file in self.files and inode_at(file) == self.files[file]

    def lock_writers_out(self, seconds: float) -> None:
        """Wait for agentdb's other writers, and fail as SQLite would if they take too long."""
        deadline, pause = None, 0.001
        while self._wal >= 0:
            try:
                return locks.take(self._wal, wait=False)
            except BlockingIOError:
                deadline = deadline or monotonic() + seconds
            except OSError:  # a file system without such locks
                return None
            if monotonic() >= deadline:
                error = sqlite3.OperationalError("database is locked")
                error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_BUSY, "SQLITE_BUSY"
                raise error
            sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return None

    def let_writers_in(self) -> None:
        if self._wal >= 0:
            try:  # noqa: SIM105 - every commit passes here
                locks.release(self._wal)
            except OSError:
                pass

    def release(self) -> None:
        """Call before the connection closes, or it could not tell that it is the last."""
        self._close_wal()
        with _pinning:
            while self._pinned:
                pin = _pins[self._pinned.pop()]
                pin.users -= 1
                if not pin.users:
                    with suppress(OSError):
                        _set_lock(pin.descriptor, fcntl.F_UNLCK, 0, 0)

    def _close_wal(self) -> None:
        descriptor, self._wal = self._wal, -1
        if descriptor >= 0:
            _close(descriptor, self.files.get(f"{self.path}-wal"))

    def __del__(self) -> None:
        with suppress(Exception):  # as Python exits, what this needs may be gone
            self.release()


def close_idle_pins() -> None:
    """Call after a connection has closed.

    A descriptor stays open while the process has another on the same file, since closing it would
    drop the POSIX locks of that one, which may be the program's own connection to the store.
    """
    with _pinning, suppress(OSError):
        idle = [inode for inode, pin in list(_pins.items()) if not pin.users]
        if not idle:
            return
        own = {pin.descriptor for pin in _pins.values()}
        in_use = {inode_at(each) for each in map(int, os.listdir("/dev/fd")) if each not in own}
        for inode in idle:
            if inode not in in_use:
                _close(_pins.pop(inode).descriptor, inode)


def _set_lock(descriptor: int, kind: int, start: int, length: int) -> None:
    assert _F_OFD_SETLK is not None
    if sys.platform == "darwin":  # its `struct flock` has another order
        request = struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
    else:
        request = struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0)
    fcntl.fcntl(descriptor, _F_OFD_SETLK, request)


def _close(descriptor: int, inode: Inode | None) -> None:
    """The program may have closed every descriptor, and used the number again."""
    if inode_at(descriptor) == inode:
        with suppress(OSError):
            os.close(descriptor)


def _after_fork() -> None:
    """A child shares these locks with its parent, so it must neither keep nor release them."""
    global _pinning
    _pinning = threading.RLock()
    for hold in list(_holds):
        hold._pinned.clear()
        hold._close_wal()
    while _pins:
        inode, pin = _pins.popitem()
        _close(pin.descriptor, inode)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
