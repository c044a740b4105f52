"""Sleeps and time-outs of project code, which race against steps and so take tickets too.

One that ran out in the recording runs out when its ticket is due, without the wait. One that did
not is held back while the tape is moving, or a watchdog would beat a model that answered in time.
"""

import threading
import time
from collections.abc import Callable
from typing import Final, NamedTuple

from agentdb.core.events import Event
from agentdb.core.records.repeating import TimerFired
from agentdb.runtime.journal.tickets import Deliveries, tickets_in
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.scope.waiting import drive
from agentdb.runtime.tape.reads import Read
from agentdb.runtime.tape.schedule import HEAD_START

MOST: Final = 1000  # taped for one function and lane, between two steps
POLL_SECONDS: Final = 0.05


class Numbered(NamedTuple):
    number: int
    taped: Read | None  # the number that it had in the recording
    is_first: bool  # of its function and lane, since the last step


def number_next(scope: Scope, source: str) -> Numbered | None:
    """Tape that something has begun, so that how it ends can be found again."""
    recorder = recorder_of(scope)
    if recorder.run.only_guards:
        return None
    ambient = recorder.ambient
    place = next(scope.stack(), None)
    function = place.function if place else ""
    if not ambient.admit(scope, function, source, MOST):
        return None
    taped = ambient.taped(scope, function, source)
    number = ambient.next_timer()
    ambient.note(scope, function, source, number, taped)
    return Numbered(number, taped, scope.lane.reads[function, source] == 1)


def set_timer(scope: Scope, seconds: object, source: str = "timer") -> "Timer | None":
    """None for a wait that is left as it is."""
    if not isinstance(seconds, int | float) or not seconds > 0:
        return None
    numbered = number_next(scope, source)
    return Timer(scope, seconds, *numbered) if numbered else None


class Timer:
    """One wait. Its user awaits its ticket, waits what is `left`, and delivers it if it ran out."""

    def __init__(
        self, scope: Scope, seconds: float, number: int, taped: Read | None, is_first: bool
    ) -> None:
        self._scope = scope
        recorder = recorder_of(scope)
        self._journal = recorder.journal
        self._ambient = recorder.ambient
        self._tape = tape = recorder.tape if taped else None
        self._number = number
        self._seconds = seconds
        self._is_first = is_first
        self._began = time.monotonic()
        self._felt_deadline = recorder.journal.clock.now() + seconds
        self._ran_out: Event | None = None  # in the recording
        if tape and taped:
            self._ran_out = tape.timers.pop((scope.step, taped.value), None)
        self._owed = tickets_in(self._ran_out)[::-1]
        self._deliveries = Deliveries(scope)
        self._fired: TimerFired | None = None

    @property
    def _taped_end(self) -> Event | None:
        """Its end in the recording, unless that turns out to lie beyond the fork point."""
        end, tape = self._ran_out, self._tape
        return end if tape and end and tape.precedes_cut(end.step or 0) else None

    @property
    def taped_progress(self) -> int | None:
        """For one that limits a loop, how many iterations it had made when it ran out."""
        end = self._taped_end
        return TimerFired.from_event(end).progress if end else None

    @property
    def is_skipped(self) -> bool:
        return bool(self._tape and self._taped_end and self._tape.skips_waits)

    def left(self) -> float:
        """The real time that is still to be waited."""
        return 0 if self.is_skipped else max(0, self._began + self._seconds - time.monotonic())

    async def await_ticket(self, asynchronous: bool, is_busy: Callable[[], bool] = bool) -> None:
        """If it ran out in the recording, wait until all that came before that has come."""
        end = self._taped_end
        if not (self._tape and end and self._owed):
            return
        not_before = self._began
        # What another thread or task does meanwhile may be on no tape, so it gets a moment.
        if self._is_first and (asynchronous or threading.active_count() > 1):
            not_before += min(self._seconds, HEAD_START)
        schedule = self._tape.schedule
        await schedule.wait(end, self._owed, self._scope, asynchronous, not_before, is_busy)

    def is_early(self) -> bool:
        """Return whether its time is up, though in the recording something else came first."""
        tape = self._tape
        if tape is None or tape.is_spent or self._taped_end:
            return False
        if self._journal.halted or self._scope.run.finished:
            return False
        return not tape.schedule.has_stalled(since=self._began + self._seconds)

    def deliver(self, progress: int | None = None) -> None:
        """Run out. On a loop this takes a second ticket, with which the waiting task wakes."""
        end = self._taped_end
        with self._journal.lock:
            self._deliveries.add()
            if self._fired is None:
                self._fired = fired = TimerFired(number=self._number, progress=progress)
                fired.at, fired.inside = time.time(), self._scope.step
                fired.latest_step = (end.step or 0) if end else self._journal.latest
        if self._tape and end:
            self._journal.clock.advance_to(self._felt_deadline)
            self._tape.schedule.ended(end, self._scope.lane)
        if self._tape and self._owed:
            self._tape.schedule.give(self._owed.pop())

    def has_second_ticket(self, woke_a_task: bool) -> bool:
        return bool(self._owed) if self._taped_end else woke_a_task

    def close(self) -> None:
        if self._fired:
            self._deliveries.write_to(self._fired.order)
            self._ambient.note_event(self._fired.to_event())
        if self._tape and self._owed:
            self._tape.schedule.give(*self._owed)


def wait_in_order(scope: Scope, seconds: float, attempt: Callable[[float], bool]) -> None:
    """Block a thread. `attempt` waits that long, and says whether it got what it waited for."""
    timer = set_timer(scope, seconds)
    if timer is None:
        attempt(seconds)
        return
    try:
        drive(timer.await_ticket(False))
        done = attempt(timer.left())
        while not done and timer.is_early():
            done = attempt(POLL_SECONDS)
        if not done:
            timer.deliver()
    finally:
        timer.close()
