"""What lets a later replay judge a tool: which function it is, and whether it ends the same."""

import inspect
import json
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from agentdb.core.events import TOOL_FOUND, Event
from agentdb.runtime.boundary import Crossing
from agentdb.runtime.plan import STATE, Stop

if TYPE_CHECKING:
    from agentdb.runtime.recorder import Recorder


def note_function(recorder: "Recorder", tool: str, function: Any) -> None:
    """`function` is a callable, or its frame."""
    if hasattr(function, "__wrapped__"):
        function = inspect.unwrap(function)
    code = function.f_code if type(function) is FrameType else getattr(function, "__code__", None)
    if type(code) is CodeType and (tool, code.co_qualname) not in recorder.found_tools:
        recorder.found_tools.add((tool, code.co_qualname))
        if file := recorder.project.name_of(code.co_filename):
            found = Event(TOOL_FOUND, name=tool, file=file, line=code.co_firstlineno)
            found.data["function"] = code.co_qualname
            recorder.record(found)


def check_redone(crossing: Crossing, end: Event) -> None:
    """A tool that ran again for its changes to the program's state must end as it did."""
    recorder, step = crossing.recorder, crossing.recorded
    tape = recorder.tape
    assert tape is not None and step is not None
    went_live = not all(map(tape.in_prefix, step.descendants()))
    if went_live or recorder.stopped or "cancelled" in (step.status, end.status):
        return
    then = _outcome(tape.recording.result(step), step.error)
    now = _outcome(json.loads(end.value or "null"), end.data.get("error"))
    if found := tape.difference(step, then, now, {}):
        recorded, new = found.excerpts()
        where = f" at {step.place}" if step.place else ""
        message = (
            f"Diverged at {step}{where}, which was run again for its changes to the "
            f"program's state: {found.path} differs.\n  recorded: {recorded}\n  now:      {new}"
        )
        hint = (
            f"To run today's code from there: agentdb fork {tape.recording.run_id} --at "
            f"{step.number}\nTo serve it without those changes: --allow {STATE}"
        )
        recorder.stop(Stop.at(found, message, hint, step.number, step.start.file, step.start.line))


def _outcome(result: Any, error: str | None) -> dict[str, Any]:
    # An error's text may hold an address or a time, so only its class is compared.
    return {"error": error and error.partition(":")[0], "result": result}
