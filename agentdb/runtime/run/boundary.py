"""The one place where the program meets the world.

`cross` asks the tape first. What it returns says whether the step is served or is to be performed,
and is how the capture module reports each delivery and the end.
"""

import time
from itertools import islice
from types import FrameType

from agentdb.core import events as kinds
from agentdb.core.edits import Edit
from agentdb.core.errors import GuardTripped, describe
from agentdb.core.events import Event
from agentdb.core.frames import stack_text
from agentdb.core.values import encode
from agentdb.protocol.plan import Stop
from agentdb.runtime.journal.call import Call, OpenStep
from agentdb.runtime.journal.tickets import Deliveries, tickets_of
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.run.served import Served
from agentdb.runtime.scope.scopes import MAX_FRAMES, Lane, Scope, current_owner
from agentdb.store.recording import Step


async def cross(
    scope: Scope, call: Call, asynchronous: bool, caller: FrameType | None = None
) -> "Crossing | Served":
    """`caller` is the frame that made the call, if that is not simply the project's innermost."""
    recorder = recorder_of(scope)
    recorder.journal.raise_if_stopped()
    for tell in tuple(recorder.journal.at_boundary):
        tell(scope, call)
    call.stack = list(islice(scope.stack(caller), MAX_FRAMES))
    scope.lane.crossings += 1
    scope.lane.reads.clear()
    recorder.files.settle(scope.step)
    tape = recorder.tape
    if scope.guards:
        recorder.guards.apply_edits(scope.guards)
    if tape is None:
        if recorder.journal.before_step:
            recorder.journal.before_step(scope, call)
        return Crossing(scope, call, None)

    recorded = None
    if not tape.live:
        if trip := await tape.trip_at(scope, asynchronous):
            recorder.moments.at_trip(scope, caller)
            recorder.guards.repeat(scope, call, trip)
        claimed = await tape.claim(call, scope, asynchronous)
        recorder.journal.raise_if_stopped()
        if isinstance(claimed, Stop):
            recorder.journal.stop(claimed)
        recorded = claimed
    next_number = recorder.journal.latest + 1 if tape.live else tape.until or 0
    recorder.moments.at_step(scope, caller, recorded.number if recorded else next_number)
    if recorded is not None and tape.serves(recorded):
        served = Served(scope, call, tape, recorded, asynchronous)
        return served if recorded.end else await served.stay_behind()
    if recorded is not None:
        await tape.pace(recorded, scope, asynchronous)
    elif before_step := recorder.journal.before_step:
        with recorder.journal.lock:
            recorder.prefix.leave()
        before_step(scope, call)
    crossing = Crossing(scope, call, recorded)
    if crossing.edit and crossing.edit.op == "set-branch-result":
        # It was still in flight at the fork point, so it may not end sooner.
        schedule = tape.schedule
        await schedule.waiters.until(lambda: tape.is_spent, schedule.patience, asynchronous)
        if tape.is_spent and not tape.live:
            recorder.prefix.keep_fork()
    return crossing


def is_cancellation(error: BaseException) -> bool:
    return not isinstance(error, Exception | SystemExit | GuardTripped)


class Crossing:
    """A step that is being performed, or whose outcome an edit decides."""

    __slots__ = (
        "_began",
        "_body",
        "_deliveries",
        "_lane",
        "_owed",
        "edit",
        "inside",
        "is_redone",
        "number",
        "recorded",
        "recorder",
    )

    def __init__(self, scope: Scope, call: Call, recorded: Step | None) -> None:
        """`recorded` is given for a step of the prefix that runs again, and keeps its number."""
        self.recorder = recorder = recorder_of(scope)
        self.recorded = recorded
        self._lane, self._body = scope.lane, scope.step
        self._deliveries = Deliveries(scope)
        # The turns that it had in the recording, for which served steps may be waiting.
        self._owed = tickets_of(recorded)[::-1] if recorded else []
        self.is_redone = bool(
            recorded and recorder.tape and recorded.number in recorder.tape.redone
        )
        data = call.data
        if scope.span:
            data["span"] = scope.span
        if scope.lane.name:
            data["lane"] = scope.lane.name
        data["stack"] = stack_text(call.stack)
        with recorder.journal.lock:
            if recorded is None:
                recorder.prefix.leave()
            if scope.guards:
                recorder.guards.admit(scope, call, enforce=recorded is None)
            values = recorder.journal.flush()
            if recorded is None:
                call.before_numbering()
            self.number = number = recorder.journal.number_step(
                recorded.number if recorded else None
            )
            recorder.journal.tickets.mark(scope.step)
            # Where nothing else can be under way, the order of the events says as much.
            if (
                scope.lane.name
                or recorder.tape
                or len(recorder.journal.open_steps) > bool(scope.step)
            ):
                data["turn"] = recorder.journal.tickets.latest
            self.edit: Edit | None = recorder.editor.of_step(number, call)
            start = Event(kinds.STEP_STARTED, time.time(), number, scope.step, call.kind, call.name)
            start.value, start.data, start.inherited = call.value, data, int(self.is_redone)
            if call.place:
                start.file, start.line, _ = call.place
            opening = call.start_events(self, start)
            recorder.placeholders.check_step(call, opening[0], self.edit, recorded)
            recorder.journal.record(*values, *opening)
            if recorded is None and recorder.tape:
                recorder.journal.writer.release()  # only now is the step's edit known to fit
        if call.kind == "process":
            recorder.files.will_command(scope, call.value)
        lane = Lane("", scope.lane.origin, scope.lane.frames)
        self.inside = Scope(
            recorder.run, lane, number, scope.span, call.kind != "tool", scope.guards
        )
        self._began = time.perf_counter()
        if call.kind == "input":
            recorder.journal.clock.wait(+1)
        recorder.journal.open_steps[number] = OpenStep(
            call, scope, current_owner(), scope.lane.crossings, self._began
        )

    @property
    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._began) * 1000, 3)

    def deliver(self) -> None:
        """Part of the outcome is about to reach the program."""
        self._deliveries.add()
        if len(self._owed) > 1 and self.recorder.tape:
            self.recorder.tape.schedule.give(self._owed.pop())

    def ending(self, value: str | None = None, error: BaseException | None = None) -> Event:
        """The event that would end the step, for the caller to add to."""
        for tell in tuple(self.recorder.journal.at_boundary):
            tell(self.inside, None)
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
        recorder, scope = self.recorder, self.inside
        end.inherited = int(self.is_redone)
        with recorder.journal.lock:
            recorder.files.settle(self._body, self.number)
            if entangled := recorder.files.entanglement_of(self.number):
                end.data.setdefault("state", entangled)
            self.deliver()
            end.data |= self._deliveries.fields()
            recorder.journal.tickets.forget(self.number)
            opened = recorder.journal.open_steps.pop(self.number, None)
            if opened and opened.call.kind == "input":
                recorder.journal.clock.wait(-1)
            values = recorder.ambient.flush() if scope.in_transport else recorder.journal.flush()
            recorder.journal.record(
                *values, *before, end, *recorder.guards.report(scope, self.number)
            )
        if recorder.tape and self.recorded and self.recorded.end:
            recorder.tape.served += self.is_redone
            recorder.tape.schedule.ended(self.recorded.end, self._lane)
            recorder.tape.schedule.give(*self._owed)
