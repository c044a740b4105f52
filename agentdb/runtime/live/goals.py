"""Where a move is to stop, and how a replay will know that stop again."""

from collections.abc import Callable
from types import FrameType

from agentdb.core.edits import Moment
from agentdb.runtime.live.stacks import Level, frames_of
from agentdb.runtime.live.steering import LiveStop
from agentdb.runtime.probes.landmarks import landmarks
from agentdb.runtime.probes.statements import Statement
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope.scopes import Owner, Scope, current_owner

# Given the scope and frame of a statement, says whether to stop there.
Goal = Callable[[Scope, FrameType], bool]


def goal_of(stop: LiveStop, verb: str) -> Goal:
    project, here = stop.scope.run.project, stop.levels[0] if stop.levels else None
    if verb == "step" or here is None:
        return lambda scope, frame: True
    if verb == "in":
        return lambda scope, _: current_owner() == stop.owner or here.place in scope.lane.origin
    callers = [level.frame for level in stop.levels[1:]]

    def has_returned(scope: Scope, frame: FrameType) -> bool:
        if frame is here.frame:
            return verb == "next"
        is_outward = frame in callers or not any(callers)
        return is_outward and here.frame not in frames_of(project, stop.owner)

    return has_returned


def moment_of(
    scope: Scope, owner: Owner, levels: list[Level], statement: Statement | None, *, is_step: bool
) -> Moment:
    """Without a statement, a stop is before a step, or else at `agentdb.breakpoint()`."""
    recorder, lane = recorder_of(scope), scope.lane
    place = (recorder.journal.latest + 1, scope.step, lane.name)
    if not levels or (statement is None and is_step):
        return Moment(*place, crossings=lane.crossings - 1)
    own = frames_of(recorder.run.project, owner)
    sources = (recorder.statements.text_of(level.place.file) for level in levels)
    marks = landmarks(list(zip(own, sources, strict=False)), recorder.redactor)
    (file, line, _), inner = levels[0].place, bool(statement and statement.inner)
    return Moment(*place, file, line, inner, crossings=lane.crossings, marks=marks)
