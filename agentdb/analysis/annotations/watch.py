"""Noticing that a store has grown, or been replaced, without keeping it open.

An open connection would hold the newest events in the WAL, where a copy of the file misses them,
and would leave that WAL behind for whichever store takes the place of a deleted one.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentdb.core.errors import StoreError
from agentdb.core.wording import command
from agentdb.store.reading import EventMark, newest_mark
from agentdb.store.store import Store


class StoreWatch:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: tuple[int, ...] | None = None
        self._inode: int | None = None
        self._last: EventMark | None = None

    @property
    def position(self) -> int:
        """Of the newest event seen."""
        return self._last.position if self._last else 0

    @contextmanager
    def open(self) -> Iterator[Store]:
        with Store(self.path) as store:
            try:
                yield store
            except (TypeError, ValueError, LookupError, AttributeError) as error:
                raise StoreError(
                    f"The store at {self.path} holds an event that cannot be read ({error!r}).",
                    f"`{command('verify')}` says how far the damage goes.",
                ) from error

    def may_have_changed(self) -> bool:
        """A store with no WAL has no writer, so its file tells whether there has been one."""
        stamp = self._file_stamp()
        return not stamp or stamp != self._stamp or os.path.exists(f"{self.path.resolve()}-wal")

    def advance(self, store: Store) -> bool:
        """Move to the newest event. False if this is no longer the store that was seen before."""
        stamp = self._file_stamp()
        inode = stamp[0] if stamp else None
        same = (
            self._inode in (None, inode) and newest_mark(store, up_to=self.position) == self._last
        )
        self._last = newest_mark(store)
        self._stamp, self._inode = stamp, inode
        return same

    def doubt(self) -> None:
        """Look again next time, even if the file stays as it is."""
        self._stamp = None

    def _file_stamp(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
