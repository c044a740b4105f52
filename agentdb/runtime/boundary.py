"""The one place where the program meets the world.

`cross` asks the tape first. What it returns says whether the step is served or is to be performed,
and is how the capture module reports each delivery and the end.
"""

import time
from typing import Any, NoReturn

from agentdb.core import events as kinds
from agentdb.core.edits import Edit
from agentdb.core.events import Event
from agentdb.core.rebuild import NotRebuildable, rebuild
from agentdb.core.redaction import PLACEHOLDER
from agentdb.core.text import storable
from agentdb.core.values import encode
from agentdb.runtime.call import Call
from agentdb.runtime.plan import Stop
from agentdb.runtime.schedule import PATIENCE, pack_turns, turns_of
from agentdb.runtime.scope import Lane, Scope
from agentdb.runtime.tape import Tape
from agentdb.store.recording import Step


async def cross(scope: Scope, call: Call, asynchronous: bool) -> "Crossing | Served":
    recorder, recorded = scope.recorder, None
    recorder.raise_if_stopped()
    if call.place is None:
        call.place = next(recorder.project.stack(scope.lane), None)
    tape = recorder.tape
    if tape is not None and not tape.live:
        claimed = await tape.claim(call, scope, asynchronous)
        recorder.raise_if_stopped()
        if isinstance(claimed, Stop):
            recorder.stop(claimed)
        if claimed is not None and tape.serves(claimed):
            return Served(scope, tape, claimed, asynchronous)
        recorded = claimed
    crossing = Crossing(scope, call, recorded)
    if tape is not None and crossing.edit and crossing.edit.op == "set-branch-result":
        # It was still in flight at the fork point, so it may not end sooner.
        await tape.schedule.waiters.until(lambda: tape.live, tape.schedule.patience, asynchronous)
    return crossing


def describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return storable(f"{type(error).__name__}: {text}" if text else type(error).__name__)


def is_cancellation(error: BaseException) -> bool:
    return not isinstance(error, Exception | SystemExit)


class Crossing:
    """A step that is being performed, or whose outcome an edit decides."""

    __slots__ = ("_began", "_turns", "edit", "inside", "number", "recorded", "recorder")

    def __init__(self, scope: Scope, call: Call, recorded: Step | None) -> None:
        """`recorded` is given for a step of the prefix that runs again, and keeps its number."""
        self.recorder = recorder = scope.recorder
        self.recorded = recorded
        self._turns: list[int] = []
        data = call.data
        if scope.span:
            data["span"] = scope.span
        if scope.lane.name:
            data["lane"] = scope.lane.name
        with recorder.lock:
            if recorded is None:
                recorder.leave_prefix()
                call.before_numbering()
            self.number = number = recorder.number_step(recorded.number if recorded else None)
            self.edit: Edit | None = recorder.editor.of_step(number, call)
            start = Event(kinds.STEP_STARTED, time.time(), number, scope.step, call.kind, call.name)
            start.value, start.data = call.value, data
            if call.place:
                start.file, start.line, _ = call.place
            recorder.record(*call.start_events(self, start))
            if recorded is None and recorder.tape:
                recorder.journal.release()  # only now is the step's edit known to fit
        lane = Lane("", scope.lane.origin)
        self.inside = Scope(recorder, lane, number, scope.span, call.kind != "tool")
        self._began = time.perf_counter()

    @property
    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._began) * 1000, 3)

    def deliver(self) -> None:
        """Part of the outcome is about to reach the program."""
        self._turns.append(self.recorder.next_turn())

    def ending(self, value: str | None = None, error: BaseException | None = None) -> Event:
        """The event that would end the step, for the caller to add to."""
        end = Event(kinds.STEP_ENDED, time.time(), self.number, status="ok", value=value)
        end.duration_ms = self.elapsed_ms
        if error is not None:
            end.status = "cancelled" if is_cancellation(error) else "error"
            end.data["error"] = describe(error)
            end.data["exception"] = encode(error, self.recorder.redactor.text)
        if self.edit and self.edit.op != "set-args":
            end.data["served"] = "edit"
        return end

    def end(self, end: Event, *before: Event) -> None:
        """Commit the step. Only then may its result reach the program."""
        self.deliver()
        end.data["turns"] = pack_turns(self._turns)
        self.recorder.record(*before, end)


class Served:
    """A step whose outcome comes from the tape."""

    def __init__(self, scope: Scope, tape: Tape, step: Step, asynchronous: bool) -> None:
        self.recorder = recorder = scope.recorder
        self.recording = tape.recording
        self.step = step
        self.number = step.number
        self._tape = tape
        self._lane = scope.lane
        self._asynchronous = asynchronous
        self._turns = turns_of(step)[::-1]
        self._taken: list[int] = []
        self._ended = False
        if step.end is None:
            self.refuse("unfinished", "never finished in the recording")
        with recorder.lock:
            recorder.number_step(step.number)
            if recorder.inheritance:
                recorder.journal.append(recorder.inheritance.opening(step))

    def refuse(self, reason: Any, why: str) -> NoReturn:
        step = self.step
        hint = f"To perform it again: agentdb fork {self.recording.run_id} --at {step.number}"
        if step.kind == "tool":
            hint += f", or --rerun {step.name}"
        where = f" at {step.place}" if step.place else ""
        message = f"Cannot serve {step}{where}: it {why}."
        self.recorder.stop(
            Stop(reason, message, hint, step.number, step.start.file, step.start.line)
        )

    def rebuilt(self, tree: Any) -> Any:
        try:
            return rebuild(tree, self.recorder.redactor.restore)
        except NotRebuildable as why:
            self.refuse("value", f"ended with a value that cannot be rebuilt, as {why}")

    def warn_of_placeholders(self, text: str | None) -> None:
        """`text` is the outcome, which the program will get with a secret missing."""
        if text and "[secret:" in text and PLACEHOLDER.search(self.recorder.redactor.restore(text)):
            self.recorder.warn(
                f"The result of {self.step.kind} {self.step.name} held a secret, which was not "
                "stored. The program gets a placeholder instead."
            )

    async def deliver(self) -> None:
        """Wait until the next part of the outcome is due."""
        await self._await_turn()
        if self._turns:
            self._tape.schedule.give(self._turns.pop())

    async def _await_turn(self) -> None:
        if not self._turns:
            return
        turn = self._turns[-1]
        overtaken = await self._tape.schedule.wait(turn, self.step, self._lane, self._asynchronous)
        self.recorder.raise_if_stopped()
        if overtaken:
            self.recorder.warn(
                f"Served {self.step} out of order: in the recording it waited for {overtaken}."
            )
        self._taken.append(self.recorder.next_turn())

    async def conclude(self) -> BaseException | None:
        """Wait for the step's end, and return the exception that it ended with."""
        exception = self.step.end and self.step.end.data.get("exception")
        try:
            if self.step.status == "cancelled" and (self._asynchronous or not exception):
                await self._await_cancellation()
            await self._await_turn()
        finally:
            self.end()
        return self.rebuilt(exception) if exception else None

    async def _await_cancellation(self) -> None:
        patience = (
            PATIENCE + 2 * (self.step.duration_ms or 0) / 1000 + self._tape.schedule.patience()
        )
        recorder = self.recorder
        waiters = self._tape.schedule.waiters
        await waiters.until(lambda: bool(recorder.stopped), lambda: patience, self._asynchronous)
        self.refuse("mismatch", "was cancelled in the recording, and this time it was not")

    def end(self) -> None:
        """The program has all that it wants of the step."""
        if self._ended:
            return
        self._ended = True
        recorder, inner = self.recorder, self.step.descendants()
        with recorder.lock:
            self._tape.served += 1 + len(inner)
            if not self._tape.live:
                recorder.latest = max(
                    [recorder.latest, *(s.number for s in inner if self._tape.in_prefix(s))]
                )
            if recorder.inheritance:
                closing = recorder.inheritance.closing(self.step, self._taken, recorder.next_turn)
                recorder.journal.append(closing)
        self._tape.schedule.ended(self.step, self._lane)
        self._tape.schedule.give(*self._turns)
