"""A served process: a thread that plays its history into the program's pipes.

A history has what the process did, such as output and its exit, in order with what the program did
to it, such as a write or a signal. The thread plays the first kind and waits at the second, so the
program gets no answer before it has asked. A write that differs from the recorded one halts the
replay.
"""

import json
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Final

from agentdb.core.rebuild import rebuild
from agentdb.core.records.steps import StepEnded
from agentdb.protocol.plan import Halted
from agentdb.runtime.hooks.processes.launch import Startable
from agentdb.runtime.hooks.processes.pipes import Ends, start_thread
from agentdb.runtime.run.served import Served
from agentdb.runtime.scope.waiting import drive
from agentdb.store.processes import (
    OUTPUTS,
    PROMPTS,
    Happening,
    History,
    Part,
    as_bytes,
    happenings_of,
    histories,
    is_exit,
    readable,
)

_POLL_SECONDS: Final = 0.02  # for what nobody announces, such as how far the run has got
_BETWEEN_STREAMS: Final = 0.002  # lets a thread that reads one stream get ahead of the other's
_KILLED: Final = -9


class _Histories:
    """The recorded processes of one run's tape, by first step. They are read at first need."""

    by_step: dict[int, History] | None = None


class _Dismissed(Exception):
    """Ends the thread."""


class StandIn:
    def __init__(self, first: Served, ends: Ends, launch: Startable) -> None:
        self._recorder = recorder = first.recorder
        assert recorder.tape is not None
        self._tape = tape = recorder.tape
        self._ends = ends
        self._launch = launch
        recorded = recorder.run.part(_Histories)
        if recorded.by_step is None:
            recorded.by_step = histories(tape.recording)
        # The step may have been a `subprocess.run` when it was recorded.
        alone = History(tape.recording, first.step, [Part(first.step.end, first.step)])
        self.history = recorded.by_step.get(first.number, alone)

        self._changed = threading.Condition()
        self._is_dismissed = False
        self._parts = deque(self.history.parts)  # those that are still to be played
        self._left: deque[Happening] = deque()  # of the part that is being played
        self._asked: dict[int, Served] = {}
        self._open: Served | None = None
        self._writes: deque[Any] = deque()  # those that the open step has still to get
        self._expects_close = False
        self._prompts: Counter[str] = Counter()  # made by the program, and not yet played
        self._awaited: str | None = None  # what the thread is waiting for the program to do
        # Ids that the program made up, such as a marker in a command: today's, by the recorded.
        self._ids: dict[str, str] = {}

    # What the program does

    def serve(self, served: Served, values: dict[str, Any]) -> None:
        """Play a step that the program has asked for with these values."""
        step, recording = served.step, served.recording
        asked = recording.input(step.asked or step.start)
        self._tape.difference(step, asked, {"args": self._stored(values)}, self._ids)
        served.warn_of_placeholders(recording.store.text(step.end) if step.end else None)
        result, prompts = recording.result(step), {each[0] for each in Part(step.end).happened}
        with self._changed:
            self._open = self._asked[step.number] = served
            self._writes = deque(result["input"] if "write" in prompts else ())
            self._awaited = None
            self._expects_close = "close" in prompts
            self._changed.notify_all()
        if step is self.history.first:
            start_thread(self._play)

    def take_write(self, data: bytes) -> bool:
        """Match a write that belongs to the open step. Return False if that expects no more."""
        if not self._writes:
            return False
        self._match(self._writes.popleft(), self._stored(readable(data)))
        self.prompt("write")
        return True

    def take_close(self) -> bool:
        if not self._expects_close:
            return False
        self._expects_close = False
        self._require_all_writes()
        self.prompt("close")
        return True

    def prompt(self, what: str) -> None:
        with self._changed:
            self._prompts[what] += 1
            if what == self._awaited:
                self._awaited = None
            self._changed.notify_all()

    def settle(self) -> None:
        """End the open step now, since the program is moving on."""
        self._require_all_writes()
        self._expects_close = False
        if self._open:
            self._end(self._open)

    def _stored(self, value: Any) -> Any:
        return json.loads(self._recorder.redactor.dump(value))

    def _require_all_writes(self) -> None:
        if self._writes:
            self._match(self._writes.popleft(), "")

    def _match(self, recorded: Any, now: Any) -> None:
        assert self._open is not None
        step = self._open.step
        sides = ({"args": {"input": each}} for each in (recorded, now))
        found = self._tape.difference(step, next(sides), next(sides), self._ids)
        if found is not None:
            self._recorder.journal.halt(self._tape.diverged(step, found))

    # What the program can expect

    def is_about_to_exit(self) -> bool:
        """Whether it exits without anything more from the program."""
        with self._changed:
            made = self._prompts.copy()
            for happening in self._upcoming():
                what = happening[0]
                if is_exit(happening):
                    return True
                if what in PROMPTS and what != "timeout" and self._is_repeated(happening):
                    made[what] -= 1
                    if made[what] < 0:
                        return False
        return False

    def heeds_a_signal(self) -> bool:
        """Whether the recording says what comes of a signal now."""
        with self._changed:
            return any(each[0] == "signal" or is_exit(each) for each in self._upcoming())

    def _upcoming(self) -> Iterator[Happening]:
        """Yield what is still to happen before the program must ask for another step."""
        yield from self._left
        for part in self._parts:
            if part.step is None or part.step.number in self._asked:
                yield from part.happened
            elif not self._was_passed_over(part):
                return

    def times_out(self, seconds: float | None, is_done: Callable[[], bool]) -> bool:
        """Wait until it is known whether a wait of the program's runs out.

        One that ran out in the recording does so at once. One that did not is held back, unless
        the process is itself waiting for the program.
        """
        began = time.monotonic()
        with self._changed:
            while not is_done():
                is_idle = self._awaited is not None or self._is_dismissed
                if seconds is None:
                    if self._is_dismissed:
                        return True
                    # The signal may have gone by a way that knows no served id, such as psutil.
                    if self._awaited == "signal" and self._tape.schedule.has_stalled(began):
                        self.prompt("signal")
                elif self._awaited == "timeout" or (
                    is_idle and time.monotonic() - began >= seconds
                ):
                    return True
                self._changed.wait(_POLL_SECONDS)
        return False

    def dismiss(self) -> None:
        """Give what the served steps still owe, and play no more."""
        with self._changed:
            while self._awaited is None and self._asked and not self._is_dismissed:
                self._changed.wait(_POLL_SECONDS)
            self._is_dismissed = True
            self._changed.notify_all()

    def wind_up(self) -> None:
        """The run is over. A fork inherits only the steps that have been ended."""
        for served in list(self._asked.values()):
            self._end(served)

    # The thread

    def _play(self) -> None:
        try:
            with suppress(_Dismissed):
                while self._parts:
                    self._play_next_part()
                if not self._ends.is_over:  # it was left running
                    self._await("step", lambda: False)
        except Halted:
            self._ends.end(list(OUTPUTS), _KILLED)
        finally:
            with self._changed:
                self._is_dismissed = True
                self._changed.notify_all()
            if self._ends.is_over:
                self._launch.close()

    def _await(self, what: str | None, is_ready: Callable[[], bool]) -> None:
        with self._changed:
            while not is_ready():
                self._recorder.journal.raise_if_halted()
                if self._recorder.run.finished:
                    self._ends.end(list(OUTPUTS), _KILLED)
                if self._is_dismissed or self._recorder.run.finished:
                    raise _Dismissed
                if self._awaited != what:
                    self._awaited = what
                    self._changed.notify_all()
                self._changed.wait(_POLL_SECONDS)
            self._awaited = None

    def _was_passed_over(self, part: Part) -> bool:
        """Whether it is a step inside a tool that has been served, and so is never asked for."""
        step, tape = part.step, self._tape
        if step is None or step.start.parent_step in tape.entered:
            return False
        return tape.in_prefix(step) and self._recorder.journal.latest >= step.number

    def _is_repeated(self, prompt: Happening) -> bool:
        """Whether the program makes a prompt again. It does not from inside a served tool."""
        body = self._tape.recording.steps.get(prompt[1] or 0)
        return body is None or body.number in self._tape.entered or not self._tape.in_prefix(body)

    def _play_next_part(self) -> None:
        part, served = self._parts[0], None
        if part.step:
            number = part.step.number
            self._await("step", lambda: number in self._asked or self._was_passed_over(part))
            served = self._asked.get(number)
        if part.event is None or (part.step and served is None):
            self._parts.popleft()
            return

        stored = self._tape.recording.store.value(part.event)
        result = rebuild(stored, self._recorder.redactor.restore)
        if not isinstance(result, dict):  # an edit gave a `subprocess.run` step just its output
            result = {"returncode": 0, "stdout": result}
        # Only a `subprocess.run` step has no account of the order in which things happened.
        is_in_order = part.step is None or StepEnded.from_event(part.event).happened is not None
        with self._changed:
            self._left = deque(part.happened if is_in_order else happenings_of(result))
            self._parts.popleft()
        if served:
            self._play_step(served, result)
        else:
            self._play_between_steps(part, result)
        with self._changed:
            self._changed.notify_all()

    def _play_step(self, served: Served, result: dict[str, Any]) -> None:
        """Each delivery took two tickets, so that no other comes while it is on its way."""
        given: Counter[str] = Counter()
        was_signalled = any(each[0] == "signal" for each in self._left)
        while self._left:
            happening = self._left[0]
            if happening[0] in PROMPTS:
                if happening[0] == "signal" and self._launch.files():
                    self._end(served)  # the program may be waiting to read a server's log
                self._await_prompt(happening)
                continue
            if is_exit(happening) and not was_signalled:
                self._launch.wait_until_read()
            drive(served.deliver())
            hand_over = partial(self._hand_over, result, given)
            if len(self._left) > 1:
                hand_over()
                drive(served.deliver())
            else:
                # Its files must be there before the program has the end of the answer.
                self._end(served, hand_over)
        self._end(served)
        del self._asked[served.number]

    def _end(self, served: Served, hand_over: Callable[[], None] | None = None) -> None:
        """End a step, from either thread. `hand_over` is called even if it has already ended."""
        pending = [hand_over] if hand_over else []

        def finish() -> None:
            self._launch.skip_past_output()
            if pending:
                pending.pop()()

        with self._changed:
            served.end(finish)
            if pending:
                finish()

    def _play_between_steps(self, part: Part, result: dict[str, Any]) -> None:
        event, recorder, tape = part.event, self._recorder, self._tape
        assert event is not None
        if self._left[0][0] in PROMPTS:
            self._await_prompt(self._left[0])
        else:
            began = time.monotonic()
            self._await(
                None,
                lambda: (
                    recorder.journal.latest >= (event.step or 0)
                    or tape.is_spent
                    or tape.schedule.has_stalled(began)
                ),
            )
            # A served tool read this in the recording, so nothing will read it now.
            reader = next((each.step for each in self._parts if each.step), None)
            if reader and tape.in_prefix(reader) and reader.start.parent_step not in tape.entered:
                result = {}
            self._hand_over(result, Counter())
        if recorder.prefix.inheritance and event.parent_step in tape.entered:
            step = min(event.step or 0, recorder.journal.latest)
            recorder.journal.writer.append([replace(event, inherited=1, step=step)])

    def _await_prompt(self, prompt: Happening) -> None:
        what, began = prompt[0], time.monotonic()

        def is_made() -> bool:
            if self._prompts[what] > 0:
                self._prompts[what] -= 1
                return True
            # A loop that waits in short spells may take fewer of them this time.
            has_gone_on = self._prompts.total() > 0 or self._tape.schedule.has_stalled(began)
            return what == "timeout" and has_gone_on

        with self._changed:
            if self._is_repeated(prompt):
                self._await(what, is_made)
            self._left.popleft()

    def _hand_over(self, result: dict[str, Any], given: Counter[str]) -> None:
        """Give the program the next happening. `given` counts the bytes that it has had."""
        with self._changed:
            if self._is_dismissed:
                return self._left.clear()
            what, *detail = self._left.popleft()
            if what == "end":
                self._ends.end(*detail)
            else:
                if given and what not in given:
                    time.sleep(_BETWEEN_STREAMS)
                self._ends.send(what, self._next_chunk(result, given, what, detail[0]))
            self._changed.notify_all()

    def _next_chunk(
        self, result: dict[str, Any], given: Counter[str], stream: str, size: int
    ) -> bytes:
        output = as_bytes(result.get(stream))
        for recorded, today in list(self._ids.items()):
            output = output.replace(recorded.encode(), today.encode())
        result[stream] = output
        start = given[stream]
        given[stream] += size
        # A secret's placeholder has another length, so the last chunk takes whatever is left.
        is_last = all(each[0] != stream for each in self._left)
        return output[start:] if is_last else output[start : start + size]
