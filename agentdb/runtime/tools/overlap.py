"""Keeping the order in which tools in several threads changed the program's state.

Tools that run again for their changes do so in the order in which they ended. So one that begins
when another has made its change, but has not yet ended, notes that it follows that one.
"""

import threading
import time
from collections.abc import Callable
from typing import Final

from agentdb.core.records.steps import StateChange
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.journal.tickets import tickets_of
from agentdb.runtime.run.boundary import Crossing
from agentdb.runtime.scope.passes import running_loop
from agentdb.runtime.scope.waiting import drive, pause
from agentdb.runtime.state.watch import Watch

_POLL_SECONDS: Final = 0.002


class Change:
    """What the body of one watched tool does to the program's state."""

    def __init__(self, journal: Journal, number: int, watch: Watch) -> None:
        self.watch = watch
        self._tickets = journal.tickets
        self._in_flight = journal.run.part(Changes)
        self._thread = threading.get_ident()
        self._made_by: int | None = None  # the latest ticket, when it was first seen to be made
        # Once another tool's change is over, what the watch sees may be that one.
        self._is_blurred = False
        self._follows: set[int] = set()
        self._follow(Change.is_made)
        self._in_flight[number] = self

    def _follow(self, is_ahead: Callable[["Change"], bool]) -> None:
        for number, other in list(self._in_flight.items()):
            if other._thread != self._thread and is_ahead(other):
                self._follows.add(number)

    def is_made(self) -> bool:
        if self._made_by is None and not self._is_blurred and self.watch.changed():
            self._made_by = self._tickets.latest
        return self._made_by is not None

    def finish(self, crossing: Crossing) -> StateChange | None:
        """Return what the body, which has ended, changed or may have changed. None if nothing."""
        if self._made_by is None:
            self._follow(lambda other: other._made_by is not None)
            self._made_by = self._tickets.latest
        finding = self.watch.finding()
        if finding and finding.is_seen:
            for other in list(self._in_flight.values()):
                other._is_blurred = True
        _hold_back_leader(crossing)
        if finding is None:
            return None

        found = StateChange(is_minor=not finding.is_binding, follows=sorted(self._follows) or ())
        if finding.is_seen and finding.is_binding:
            found.changed = finding.label
        else:
            found.doubt = finding.label
        if threading.active_count() > 1:
            found.changed_by = self._made_by
        return found


class Changes(dict[int, Change]):
    """Those of one run's watched tools that are in flight, by step."""


def _hold_back_leader(crossing: Crossing) -> None:
    """A leader is a tool that others follow. Its body ran early for them, but its result waits."""
    tape, step = crossing.recorder.tape, crossing.recorded
    if not (tape and step and step.end and step.number in tape.leaders):
        return
    tape.leaders[step.number] = True
    tickets = tickets_of(step)
    if tickets and tape.keeps_its_tickets(step) and not running_loop():
        drive(tape.schedule.wait(step.end, tickets[-1:], crossing.inside, False))


async def let_leaders_change(crossing: Crossing, asynchronous: bool) -> None:
    """Wait until each tool that this one followed in the recording has made its change again."""
    tape = crossing.recorder.tape
    end = crossing.recorded.ended if crossing.recorded else None
    if tape is None or end is None:
        return
    in_flight = crossing.inside.run.part(Changes)
    began = time.monotonic()
    for number in end.state.follows:
        while tape.leaders.get(number) is False and not tape.schedule.has_stalled(began):
            change = in_flight.get(number)
            if change and change.is_made():
                break
            await pause(_POLL_SECONDS, asynchronous)
