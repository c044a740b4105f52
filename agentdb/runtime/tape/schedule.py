"""Releasing served deliveries in the order in which they were recorded.

Ordering whole steps instead would deadlock as soon as a tool is called in the middle of a stream.
A delivery also waits until the steps that had begun before it have been asked for, or it might
cancel them before they begin.
"""

import sys
import threading
import time
from bisect import bisect, bisect_left
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate, takewhile
from typing import Final, NamedTuple

from agentdb.core.events import Event
from agentdb.core.records.steps import Order
from agentdb.runtime.journal.tickets import Tickets, distance_of, tickets_in, tickets_of
from agentdb.runtime.scope.passes import Gate, current_passes
from agentdb.runtime.scope.scopes import Lane, Scope
from agentdb.runtime.scope.waiting import Waiters, drive, pause
from agentdb.store.recording import Step

PATIENCE: Final = 2.0  # seconds of stillness, beyond what the recording took, that make a stall
HEAD_START: Final = 0.03  # the most that one lane gets to act on a result before the next's turn
LOOP_PATIENCE: Final = 0.5  # seconds of stillness for which a loop stands waiting for threads

# A ticket, and 0 for its delivery. The start of a step comes just before, with a negative number.
Place = tuple[int, int]


class _Entry(NamedTuple):
    place: Place
    at: float
    step: Step | None  # None for a timer
    end: Event | None

    @property
    def is_a_threads(self) -> bool:
        return self.end is not None and Order.from_event(self.end).distances is None


def _deliveries(ends: list[tuple[Event, Step | None]]) -> list[_Entry]:
    return [
        _Entry((ticket, 0), end.at or 0.0, step, end)
        for end, step in ends
        for ticket in tickets_in(end)
    ]


def _places_of_starts(
    steps: list[Step], ends: list[tuple[Event, Step | None]], timers: list[Event]
) -> dict[int, Place]:
    """Place each step's start just before the first ticket that is known to have come after it.

    A start takes no ticket, so that is worked out from four bounds: the step's own first delivery,
    the next end that was written, the next timer that ran out, and the ticket that it noted.
    """
    seqs = [end.seq for end, _ in ends]
    last_tickets = [*(tickets_in(end)[-1] for end, _ in ends), sys.maxsize]
    # A timer is written at its last ticket, but says which step was the latest at its first.
    ran_out = sorted((tickets_in(timer)[0], timer.step or 0) for timer in timers)
    first_tickets = [*(ticket for ticket, _ in ran_out), sys.maxsize]
    latest_steps = list(accumulate((number for _, number in ran_out), max))

    places = {}
    bound = sys.maxsize  # going backwards, since what follows a later start follows this one too
    for step in sorted(steps, key=lambda step: -step.start.seq):
        noted = step.started.ticket
        bound = min(
            bound,
            *tickets_of(step)[:1],
            last_tickets[bisect(seqs, step.start.seq)],
            first_tickets[bisect_left(latest_steps, step.number)],
            sys.maxsize if noted is None else noted + 1,
        )
        places[step.number] = (bound, step.number - sys.maxsize)
    return places


class Schedule:
    def __init__(self, steps: list[Step], timers: list[Event], began: float) -> None:
        self.waiters = Waiters()
        ends: list[tuple[Event, Step | None]] = [(timer, None) for timer in timers]
        ends += [(step.end, step) for step in steps if step.end and tickets_of(step)]
        ends.sort(key=lambda pair: pair[0].seq)
        self._starts = _places_of_starts(steps, ends, timers)
        entries = _deliveries(ends)
        for step in steps:
            entries.append(_Entry(self._starts[step.number], step.start.at or 0.0, step, step.end))
        self._pending = sorted(entries, key=lambda entry: entry.place, reverse=True)  # next: last
        self._done: set[Place] = set()
        self._asking: set[Place] = set()
        self._lock = threading.RLock()
        # The step or timer that ended last: its recorded time, its lane, and when it was served.
        self._last: tuple[float, Lane | None, float] = (began, None, 0.0)

    def patience(self) -> float:
        gap = pending[0].at - self._last[0] if (pending := self._pending[-1:]) else 0
        return PATIENCE + 1.5 * max(gap, 0)

    def has_stalled(self, since: float) -> bool:
        return self.waiters.still_for(since) > self.patience()

    def is_due(self, ticket: int) -> bool:
        return self._is_due((ticket, 0))

    def _is_due(self, place: Place) -> bool:
        return not (pending := self._pending[-1:]) or place <= pending[0].place

    def _follows_threads(self, place: Place) -> bool:
        with self._lock:
            ahead = takewhile(lambda entry: entry.place < place, reversed(self._pending))
            return all(entry.is_a_threads or entry.place in self._done for entry in ahead)

    async def wait(
        self,
        end: Event,
        tickets: list[int],
        scope: Scope,
        asynchronous: bool,
        not_before: float = 0,
        is_busy: Callable[[], bool] = bool,
    ) -> Step | None:
        """Wait for the last of `tickets`. If it is taken early, returns the step that it overtook.

        It is not taken early while whatever is to be delivered `is_busy` still.
        """
        place, distance = (tickets[-1], 0), distance_of(end, len(tickets))

        def earliest() -> float:
            recorded_at, last_lane, served_at = self._last
            gap = min(max((end.at or 0.0) - recorded_at, 0.001), HEAD_START)
            return max(not_before, 0 if last_lane in (None, scope.lane) else served_at + gap)

        if asynchronous and distance is not None and (passes := current_passes()):
            given = scope.run.part(Tickets)
            bodies = given.bodies_around(scope.step)
            marked = partial(given.marked, bodies, passes)
            (apart, behind), is_due = distance, partial(self._is_due, place)
            gate = Gate(
                is_due,
                lambda: marked() + apart,
                earliest,
                bodies,
                behind,
                partial(self._follows_threads, place),
                lambda: drive(self.waiters.until(is_due, lambda: LOOP_PATIENCE, False)),
            )
            return await self._wait(place, asynchronous, gate, is_busy)
        overtaken = await self._wait(place, asynchronous, None, is_busy)
        if (left := earliest() - time.monotonic()) > 0:
            await pause(left, asynchronous)
        return overtaken

    async def wait_to_start(self, step: Step, asynchronous: bool) -> None:
        if place := self._starts.get(step.number):
            await self._wait(place, asynchronous)

    async def _wait(
        self,
        place: Place,
        asynchronous: bool,
        gate: Gate | None = None,
        is_busy: Callable[[], bool] = bool,
    ) -> Step | None:
        overtaken, is_due, stalls = None, partial(self._is_due, place), 0
        self._asking.add(place)
        try:
            while not await self.waiters.until(is_due, self.patience, asynchronous, gate):
                if is_busy():
                    continue
                gate, stalls = None, stalls + 1
                with self._lock:
                    # The earliest goes first, unless it cannot: its loop may be waiting for us.
                    while (stalls > 1 or place == min(self._asking.copy())) and not is_due():
                        skipped = self._pending.pop()
                        if skipped.place not in self._done:
                            overtaken = overtaken or skipped.step
        finally:
            self._asking.discard(place)
        return overtaken

    def give(self, *tickets: int) -> None:
        self._strike((ticket, 0) for ticket in tickets)

    def started(self, *numbers: int) -> None:
        self._strike(self._starts.pop(number) for number in numbers if number in self._starts)

    def _strike(self, places: Iterable[Place]) -> None:
        with self._lock:
            self._done.update(places)
            while self._pending and self._pending[-1].place in self._done:
                self._done.discard(self._pending.pop().place)
        self.waiters.moved()

    def ended(self, end: Event, lane: Lane) -> None:
        self._last = (end.at or 0.0, lane, time.monotonic())
