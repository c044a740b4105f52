"""The recorder's way into the store, which never raises into the agent."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from agentdb.core.errors import StoreError
from agentdb.core.events import Event
from agentdb.core.text import printable
from agentdb.store.liveness import Lease
from agentdb.store.store import Store

MAX_BACKLOG: Final = 20_000  # events kept in memory while the store cannot be written
RETRY_SECONDS: Final = 2.0


def say(text: str) -> None:
    """A remark for the person watching. It bypasses sys.stderr, which the program may capture."""
    with suppress(OSError):
        os.write(2, f"agentdb: {printable(text)}\n".encode(errors="backslashreplace"))


class Journal:
    def __init__(self, store: Store | None, run_id: str, *, held: bool = False) -> None:
        """Without a store, events are dropped. A `held` journal writes nothing until released."""
        self.store = store
        self.run_id = run_id
        self.incomplete = False
        self._held = held
        self._lease: Lease | None = None
        self._backlog: list[Event] = []
        self._lock = threading.RLock()
        self._writing = False
        self._retry_at = 0.0
        self._complained = False

    def append(self, events: Iterable[Event]) -> None:
        """Commit the events, with any that are waiting."""
        if self.store is None:
            return
        with self._lock:
            self._backlog += events
            # A finalizer or signal handler may get here from inside a write.
            if not (self._held or self._writing or time.monotonic() < self._retry_at):
                self._write(self.store)

    def release(self) -> None:
        if self._held:
            self._held = False
            self.append(())

    def _write(self, store: Store) -> None:
        self._writing = True
        try:
            if self._lease is None:
                self._lease = Lease(store.path, self.run_id)
            while batch := self._backlog[:]:
                store.append(self.run_id, batch)
                del self._backlog[: len(batch)]
        except (StoreError, OSError) as error:
            self._complain(f"{getattr(error, 'message', error)} The program goes on")
            if self._lease:
                self._lease.flag_loss()
            with suppress(StoreError):
                store.wait_at_most(0.05)
            self._retry_at = time.monotonic() + RETRY_SECONDS
            if len(self._backlog) > MAX_BACKLOG:
                self.incomplete = True
                del self._backlog[MAX_BACKLOG:]
        except Exception as error:  # an event that no retry would get in
            self._backlog.clear()
            self.fault(error)
        finally:
            self._writing = False

    def fault(self, error: Exception) -> None:
        """Something could not be recorded."""
        self.incomplete = True
        self._complain(f"Could not record everything ({type(error).__name__}). The program goes on")

    def _complain(self, text: str) -> None:
        if not self._complained:
            self._complained = True
            say(f"{text}, but this run may be incomplete.")

    def close(self, last: Event) -> bool:
        """Write `last` and let go of the run. Returns whether the run is in the store, whole."""
        with self._lock:
            if self.store is None or self._held:
                return False
            with suppress(StoreError):
                self.store.interrupt_write()
                self.store.wait_at_most(5)
            if self.incomplete:
                last.data["incomplete"] = True
            self._backlog.append(last)
            self._write(self.store)
            if self._lease:
                self._lease.release(keep_flag=bool(self._backlog))
            self.store = None
            return not self._backlog

    def abandon(self) -> None:
        """In a forked child, leave the parent's run and its connection alone."""
        self.store = None
        if self._lease:
            self._lease.abandon()
