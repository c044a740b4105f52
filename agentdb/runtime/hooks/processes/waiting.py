"""Asking whether a process has exited, and waiting for it. Both are races, so both are taped."""

from typing import TYPE_CHECKING, Final

from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes

if TYPE_CHECKING:
    from agentdb.runtime.hooks.processes.child import Child

MOST_POLLS: Final = 1000  # taped for one function and lane, between two steps
_TO_CATCH_UP: Final = 0.2  # seconds for an idle stand-in to see that its exit is due


def poll(child: "Child") -> bool:
    """Return whether it has exited, or in a replay whether it had by this call."""
    scope, recorder = scopes.current(), child.recorder
    has_exited = child.ends.has_exited()
    if scope is None or recorder_of(scope) is not recorder or scope.in_transport:
        return has_exited
    place = next(scope.stack(), None)
    function, source = place.function if place else "", f"poll {child.first_step}"
    if not recorder.ambient.admit(scope, function, source, MOST_POLLS):
        return has_exited
    taped = recorder.ambient.taped(scope, function, source)
    if taped and child.stand_in:
        has_exited = taped.value and not child.stand_in.times_out(
            _TO_CATCH_UP, child.ends.has_exited
        )
    recorder.ambient.note(scope, function, source, has_exited, taped)
    return has_exited


def wait(child: "Child", timeout: float | None) -> bool:
    """Return whether it has exited in time."""
    if child.is_communicating:  # `communicate` sees to its own time-out
        return child.ends.wait_for_exit(timeout)
    if child.ends.wait_for_exit(time_left(child, timeout, for_output=False)):
        return True
    note_time_out(child)
    return False


def time_left(child: "Child", timeout: float | None, for_output: bool) -> float | None:
    """Return how long really to wait for the exit, and perhaps for the end of the output."""
    stand_in, ends = child.stand_in, child.ends
    if stand_in is None:
        return timeout
    times_out = stand_in.times_out(
        timeout, (lambda: ends.is_over) if for_output else ends.has_exited
    )
    child.recorder.journal.raise_if_halted()
    return 0 if times_out and timeout is not None else None


def note_time_out(child: "Child") -> None:
    scope = child.current_scope()
    if child.stand_in:
        child.stand_in.prompt("timeout")
    elif scope:
        child.log.note(["timeout", scope.step])
