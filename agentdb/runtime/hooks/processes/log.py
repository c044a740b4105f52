"""Recording what a real process does, before the program sees it."""

import threading
import time
from typing import Any

from agentdb.core.events import PROCESS_WENT_ON, Event
from agentdb.runtime.hooks.processes.exchange import Exchange
from agentdb.runtime.hooks.processes.pipes import Ends
from agentdb.runtime.run.recorder import Recorder
from agentdb.store.processes import Happening, Transcript


class Log:
    def __init__(self, recorder: Recorder, ends: Ends) -> None:
        self._recorder = recorder
        self._ends = ends
        # Held while anything is recorded, or while `exchange` is changed.
        self.lock = threading.RLock()
        self.exchange: Exchange | None = None
        # The process's latest step, and the tool that this was inside.
        self.latest = 0
        self.body: int | None = None

    def note(self, happening: Happening, data: bytes = b"") -> None:
        """Record something in the open step, or else in an event of its own."""
        recorder = self._recorder
        with self.lock:
            if self.exchange:
                self.exchange.add(happening, data)
            elif not recorder.run.finished:
                alone = Transcript(list(self._ends.outlets))
                alone.add(happening, data)
                body = self.body if self.body in recorder.journal.open_steps else None
                event = Event(PROCESS_WENT_ON, time.time(), recorder.journal.latest, body)
                event.value = recorder.redactor.dump(alone.value())
                event.data = {"after": self.latest, "happened": [happening]}
                recorder.journal.record(event)

    def output(self, stream: str, data: bytes) -> None:
        """A delivery takes two turns, so that in a replay no other comes while it is on its way."""
        with self.lock:
            self.note([stream, len(data)], data)
            self._take_turn()
            self._ends.send(stream, data)
            self._take_turn()

    def end(self, closed: list[str], returncode: int | None) -> None:
        """These streams have closed, and the process has exited if there is a `returncode`."""
        with self.lock:
            try:
                self.note(["end", closed, returncode])
                self._take_turn()
                if self._ends.would_be_over(closed, returncode):
                    self.end_step()
                self._take_turn()
            finally:
                self._ends.end(closed, returncode)

    def end_step(self, **data: Any) -> None:
        with self.lock:
            exchange, self.exchange = self.exchange, None
            if exchange:
                exchange.end(**data)

    def _take_turn(self) -> None:
        if self.exchange:
            with self._recorder.journal.lock:
                self.exchange.crossing.deliver()
