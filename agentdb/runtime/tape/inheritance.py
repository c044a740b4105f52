"""A fork's own events for the steps that it inherits. They point at the same content."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.core.frames import stack_text
from agentdb.core.records.base import Record
from agentdb.core.records.looking import LineValues
from agentdb.core.records.steps import Order, StepStarted
from agentdb.runtime.journal.call import Call
from agentdb.runtime.journal.tickets import Deliveries, Tickets, pack_tickets, tickets_in
from agentdb.runtime.tape.tape import Tape
from agentdb.store.conversations import Conversations
from agentdb.store.recording import Step
from agentdb.store.sources import Sources

_OPENING = (kinds.STEP_STARTED, kinds.STEP_ASKED, kinds.MESSAGE)
_CLOSING = (kinds.STEP_ENDED, kinds.STEP_PRICED)
# A fork records these for itself, as it repeats each change in its own view.
_OF_FILES = (kinds.FILE_CHANGED, kinds.FILE_FOUND)


class Inheritance:
    def __init__(
        self, tape: Tape, sources: Sources, note_source: Callable[[str, str], None]
    ) -> None:
        self._tape = tape
        self._sources = sources
        self._note_source = note_source
        self._opening: dict[int, list[Event]] = defaultdict(list)
        # A step's end, and whatever its body recorded: effects, values, notes, tags.
        self._closing: dict[int, list[Event]] = defaultdict(list)
        for event in tape.recording.events():
            if event.kind in _OF_FILES:
                continue
            if event.kind in _CLOSING or event.status == "reply":
                self._closing[event.step or 0].append(event)
            elif event.kind in _OPENING:
                self._opening[event.step or 0].append(event)
            elif event.parent_step:
                self._closing[event.parent_step].append(event)
        steps = reversed(tape.recording.steps.values())
        self._observed = [s for s in steps if s.observed and s.start.parent_step in tape.entered]
        # A step that began before the fork point may have children that began after it.
        self.numbers: set[int] = set()

    def resume(self, conversations: Conversations) -> None:
        """Once the tape is cut, let live requests carry on the conversations of the prefix."""
        inherited = [each for step in self._tape.to_serve for each in (step, *step.descendants())]
        self.numbers.update(step.number for step in inherited)  # the journal shares this set
        conversations.resume_after(self._tape.recording, self.numbers)

    def all_before(self, number: int) -> list[Event]:
        """Return the events of every earlier step, for a program that asks for none of them."""
        events = [e for step in range(number) for e in self._opening[step] + self._closing[step]]
        return [self._copy(event) for event in sorted(events, key=lambda event: event.seq)]

    def observed_before(self, number: int) -> Iterator[Event]:
        """Observed steps are never asked for, so they come along with the step that follows."""
        while self._observed and (step := self._observed[-1]).number < number:
            self._observed.pop()
            yield from map(self._copy, self._opening[step.number] + self._closing[step.number])

    def opening(self, step: Step, call: Call, tickets: Tickets) -> list[Event]:
        first, *rest = map(self._copy, self._opening[step.number])
        start = StepStarted.from_event(first)
        start.stack, start.ticket = stack_text(call.stack), tickets.latest
        start.file, start.line = call.place[:2] if call.place else (None, None)
        return [*self.observed_before(step.number), first, *rest]

    def closing(self, step: Step, own: Deliveries, tickets: Tickets) -> list[Event]:
        """The end of a served step, after all that happened inside it, with new tickets."""
        inner = step.descendants()
        events = [e for each in inner for e in self._opening[each.number]]
        events += [e for each in (step, *inner) for e in self._closing[each.number]]
        copies = [self._copy(event) for event in sorted(events, key=lambda event: event.seq)]
        end = next(c for c in copies if (c.kind, c.step) == (kinds.STEP_ENDED, step.number))
        inside = [copy for copy in copies if copy is not end and tickets_in(copy)]
        recorded_tickets = sorted(ticket for each in inside for ticket in tickets_in(each))
        renumbered = {old: tickets.take() for old in recorded_tickets}
        for each in inside:
            Order.from_event(each).tickets = pack_tickets(
                map(renumbered.__getitem__, tickets_in(each))
            )
        if inside and own.taken:
            own.taken[-1] = tickets.take()  # its end follows all that happened inside it
        own.write_to(Order.from_event(end))
        return copies

    def _copy(self, event: Event) -> Event:
        """The fork stores today's source, so a line is moved to where it is in that, or dropped."""
        record = Record.from_event(event).copy()
        record.inherited = True
        copy = record.to_event()
        if StepStarted.describes(copy):  # the fork counts its own tickets
            StepStarted.from_event(copy).ticket = None
        if event.file and event.file in self._sources.recorded:
            self._note_source(event.file, self._sources.today(event.file))
            moved = self._sources.forward(event.file).exact
            copy.line = event.line and moved(event.line)
            if LineValues.describes(copy):
                lines = LineValues.from_event(copy)
                values = [[moved(line), *rest] for line, *rest in lines.values]
                lines.values = [value for value in values if value[0]]
        return copy
