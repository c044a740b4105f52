"""Telling a run that is still going from one whose process died.

A recorder holds a lock on a small file for as long as its run is open. The system releases it
however the process ends, and unlike a process id it means the same in every container.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from agentdb.core.events import digest

if sys.platform != "win32":
    import fcntl

_LOSS = ".incomplete"


def _lock_file(store: Path, run_id: str) -> Path:
    # The id comes from the store, which may be someone else's, so it must not spell a path.
    name = run_id if run_id.isascii() and run_id.isalnum() and len(run_id) < 100 else digest(run_id)
    return Path(f"{os.path.realpath(store)}-live", name)


class Lease:
    def __init__(self, store: Path, run_id: str) -> None:
        self._path = _lock_file(store, run_id)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600)
        if sys.platform != "win32":
            with suppress(OSError):  # without locks, the run counts as alive until it ends
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def abandon(self) -> None:
        """Let go in a forked child, which would otherwise keep its parent's run alive."""
        descriptor, self._descriptor = self._descriptor, -1  # the program may reuse the number
        with suppress(OSError):
            os.close(descriptor)

    def flag_loss(self) -> None:
        """Leave word that events may be missing. An empty file can be made even on a full disk."""
        with suppress(OSError):
            self._path.with_suffix(_LOSS).touch()

    def release(self, *, keep_flag: bool = False) -> None:
        self.abandon()
        with suppress(OSError):
            self._path.unlink()
            if not keep_flag:
                self._path.with_suffix(_LOSS).unlink(missing_ok=True)


def leased(store: Path) -> list[str]:
    """The runs that may be open, found without reading the store."""
    try:
        return [name for name in os.listdir(_lock_file(store, "any").parent) if name.isalnum()]
    except OSError:
        return []


def lost_events(store: Path, run_id: str) -> bool:
    return _lock_file(store, run_id).with_suffix(_LOSS).exists()


def is_alive(store: Path, run_id: str) -> bool:
    path = _lock_file(store, run_id)
    try:
        if sys.platform != "win32":
            with path.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return sys.platform == "win32"  # where an open file cannot be removed
    return False
