"""Recording what a real process does, before the program sees it."""

import threading
import time

from agentdb.core.records.repeating import ProcessWentOn
from agentdb.runtime.hooks.processes.exchange import Exchange
from agentdb.runtime.hooks.processes.pipes import Ends
from agentdb.runtime.journal.journal import Journal
from agentdb.store.processes import Happening, Transcript


class Log:
    def __init__(self, journal: Journal, ends: Ends) -> None:
        self._journal = journal
        self._ends = ends
        # Held while anything is recorded, or while `exchange` is changed.
        self.lock = threading.RLock()
        self.exchange: Exchange | None = None
        # The process's latest step, and the tool that this was inside.
        self.latest = 0
        self.body: int | None = None

    def note(self, happening: Happening, data: bytes = b"") -> None:
        """Record something in the open step, or else in an event of its own."""
        journal = self._journal
        with self.lock:
            if self.exchange:
                self.exchange.add(happening, data)
            elif not journal.run.finished:
                alone = Transcript(list(self._ends.outlets))
                alone.add(happening, data)
                body = self.body if self.body in journal.open_steps else None
                went_on = ProcessWentOn(after=self.latest, happened=[happening], inside=body)
                went_on.at, went_on.latest_step = time.time(), journal.latest
                went_on.value = journal.redactor.dump(alone.value())
                journal.record(went_on)

    def output(self, stream: str, data: bytes) -> None:
        """A delivery takes two tickets, so that in a replay none other comes in between."""
        with self.lock:
            self.note([stream, len(data)], data)
            self._take_ticket()
            self._ends.send(stream, data)
            self._take_ticket()

    def end(self, closed: list[str], returncode: int | None) -> None:
        """These streams have closed, and the process has exited if there is a `returncode`."""
        with self.lock:
            try:
                self.note(["end", closed, returncode])
                self._take_ticket()
                if self._ends.would_be_over(closed, returncode):
                    self.end_step()
                self._take_ticket()
            finally:
                self._ends.end(closed, returncode)

    def end_step(self, *, busy: bool = False) -> None:
        with self.lock:
            exchange, self.exchange = self.exchange, None
            if exchange:
                exchange.end(busy=busy)

    def _take_ticket(self) -> None:
        if self.exchange:
            with self._journal.lock:
                self.exchange.crossing.deliver()
