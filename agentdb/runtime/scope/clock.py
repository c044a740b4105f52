"""The time that a run has taken.

Guards on time go by this clock, and a fork's reads of the time carry on from it.
"""

import time

from agentdb.system.locks import process_lock

_counting = process_lock()


class Clock:
    """Time as the program would have felt it: a served step takes as long as it first did."""

    def __init__(self) -> None:
        self._ahead = 0.0
        self._waited = _Stopwatch()
        self._stopped = _Stopwatch()
        self.stopped_for = self._stopped.read

    def now(self) -> float:
        return time.perf_counter() + self._ahead

    def at_work(self) -> float:
        """Without the time spent waiting for a person."""
        return self.now() - self._waited.read()

    def advance_to(self, moment: float, *, waiting: bool = False) -> None:
        """Skip ahead to when a served step first ended, unless that is past.

        `waiting` is for a step that was spent waiting for a person, which guards leave out.
        """
        gap = max(0.0, moment - self.now())
        self._ahead += gap
        if waiting:
            self._waited.total += gap

    def wait(self, more: int, *, stopped: bool = False) -> None:
        """One more, or one fewer, is waiting for a person: for an answer, or `stopped`."""
        self._waited.change(more)
        if stopped:
            self._stopped.change(more)


class _Stopwatch:
    """Runs while anybody wants it to."""

    def __init__(self) -> None:
        self.total, self._users, self._since = 0.0, 0, 0.0

    def read(self) -> float:
        return self.total + (time.perf_counter() - self._since if self._users else 0)

    def change(self, users: int) -> None:
        with _counting:
            self.total, self._since = self.read(), time.perf_counter()
            self._users += users
