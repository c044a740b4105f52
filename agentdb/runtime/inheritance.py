"""A fork's own events for the steps that it inherits. They point at the same content."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.runtime.schedule import pack_turns, turns_of
from agentdb.runtime.tape import Tape
from agentdb.store.conversations import Conversations
from agentdb.store.recording import Step

_OPENING = (kinds.STEP_STARTED, kinds.STEP_ASKED, kinds.MESSAGE)
_CLOSING = (kinds.STEP_ENDED, kinds.STEP_PRICED)


class Inheritance:
    def __init__(self, tape: Tape) -> None:
        self._opening: dict[int, list[Event]] = defaultdict(list)
        # A step's end, and whatever its body recorded: effects, notes, tags.
        self._closing: dict[int, list[Event]] = defaultdict(list)
        for event in tape.recording.events():
            if event.kind in _CLOSING or event.status == "reply":
                self._closing[event.step or 0].append(event)
            elif event.kind in _OPENING:
                self._opening[event.step or 0].append(event)
            elif event.parent_step:
                self._closing[event.parent_step].append(event)
        steps = tape.recording.steps
        inherited = [each for step in tape.to_serve for each in (step, *step.descendants())]
        # A step that began before the fork point may have children that began after it.
        self.numbers = {step.number for step in inherited}
        self._models = sorted((s for s in inherited if s.kind == "model"), key=lambda s: s.number)
        self._observed = [
            step
            for step in reversed(steps.values())
            if step.observed and tape.in_prefix(step) and step.number not in self.numbers
        ]
        self._tape = tape

    def resume(self, conversations: Conversations) -> None:
        """Let live requests carry on the conversations of the prefix."""
        recording = self._tape.recording
        latest = {step.start.data["conversation"]: step for step in self._models}
        contexts = {
            conversation: recording.context(step.start)
            + [event for event in self._closing[step.number] if event.status == "reply"]
            for conversation, step in latest.items()
        }
        messages = [e for e in recording.messages.values() if e.step in self.numbers]
        conversations.resume(messages, contexts)

    def observed_before(self, number: int) -> Iterator[Event]:
        """Observed steps are never asked for, so they come along with the step that follows."""
        while self._observed and (step := self._observed[-1]).number < number:
            self._observed.pop()
            yield from map(_copy, self._opening[step.number] + self._closing[step.number])

    def opening(self, step: Step) -> list[Event]:
        return [*self.observed_before(step.number), *map(_copy, self._opening[step.number])]

    def closing(self, step: Step, turns: list[int], next_turn: Callable[[], int]) -> list[Event]:
        """The end of a served step, after all that happened inside it. Turns are the fork's own."""
        inner = step.descendants()
        events = [e for each in inner for e in self._opening[each.number]]
        events += [e for each in (step, *inner) for e in self._closing[each.number]]
        renumbered = {old: next_turn() for old in sorted(t for s in inner for t in turns_of(s))}
        taken = {each.number: [renumbered[old] for old in turns_of(each)] for each in inner}
        taken[step.number] = turns + [next_turn() for _ in turns_of(step)[len(turns) :]]
        copies = [_copy(event) for event in sorted(events, key=lambda event: event.seq)]
        for copy in copies:
            if copy.kind == kinds.STEP_ENDED:
                copy.data = {**copy.data, "turns": pack_turns(taken[copy.step or 0])}
        return copies


def _copy(event: Event) -> Event:
    return replace(event, inherited=1)
