"""Keeping the order in which tools in several threads changed the program's state.

Tools that run again for their changes do so in the order in which they ended. So one that begins
when another has made its change, but has not yet ended, notes that it follows that one.
"""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from agentdb.runtime.journal.tickets import tickets_of
from agentdb.runtime.run.boundary import Crossing
from agentdb.runtime.scope.passes import running_loop
from agentdb.runtime.scope.waiting import drive, pause
from agentdb.runtime.state.watch import Watch

if TYPE_CHECKING:
    from agentdb.runtime.run.recorder import Recorder

_POLL_SECONDS: Final = 0.002


class Change:
    """What the body of one watched tool does to the program's state."""

    def __init__(self, recorder: "Recorder", number: int, watch: Watch) -> None:
        self._recorder, self.watch, self._thread = recorder, watch, threading.get_ident()
        self._made_by: int | None = None  # the latest turn, when it was first seen to be made
        # Once another tool's change is over, what the watch sees may be that one.
        self._is_blurred = False
        self._follows: set[int] = set()
        self._follow(Change.is_made)
        recorder.run.part(Changes)[number] = self

    def _follow(self, is_ahead: Callable[["Change"], bool]) -> None:
        for number, other in list(self._recorder.run.part(Changes).items()):
            if other._thread != self._thread and is_ahead(other):
                self._follows.add(number)

    def is_made(self) -> bool:
        if self._made_by is None and not self._is_blurred and self.watch.changed():
            self._made_by = self._recorder.journal.tickets.latest
        return self._made_by is not None

    def finish(self, crossing: Crossing) -> dict[str, Any]:
        """The body has ended. Returns what the `data` of the step's end is to say of it."""
        recorder, step = self._recorder, crossing.recorded
        if self._made_by is None:
            self._follow(lambda other: other._made_by is not None)
            self._made_by = recorder.journal.tickets.latest
        finding = self.watch.finding()
        for other in (
            list(recorder.run.part(Changes).values()) if finding and finding.is_seen else ()
        ):
            other._is_blurred = True
        if (tape := recorder.tape) and step and step.end and step.number in tape.leaders:
            tape.leaders[step.number] = True
            # It ran ahead of its turn, but its result is not to.
            if (
                tape.keeps_its_tickets(step)
                and not running_loop()
                and (tickets := tickets_of(step))
            ):
                drive(tape.schedule.wait(step.end, tickets[-1:], crossing.inside, False))
        if finding is None:
            return {}
        found = {
            "state" if finding.is_seen and finding.is_binding else "doubt": finding.label,
            "minor": not finding.is_binding,
            "follows": sorted(self._follows),
            "changed_by": self._made_by if threading.active_count() > 1 else None,
        }
        return {key: value for key, value in found.items() if value}


class Changes(dict[int, Change]):
    """Those of one run's watched tools that are in flight, by step."""


async def let_leaders_change(crossing: Crossing, asynchronous: bool) -> None:
    recorder, step = crossing.recorder, crossing.recorded
    if not (recorder.tape and step and step.end):
        return
    tape, began = recorder.tape, time.monotonic()
    for number in step.end.data.get("follows", ()):
        while tape.leaders.get(number) is False and not tape.schedule.has_stalled(began):
            if (change := recorder.run.part(Changes).get(number)) and change.is_made():
                break
            await pause(_POLL_SECONDS, asynchronous)
