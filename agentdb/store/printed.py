"""Reading back what a recorded program printed."""

from collections.abc import Container

from agentdb.core.events import PRINTED
from agentdb.core.output import Output, Piece
from agentdb.core.rebuild import rebuild
from agentdb.store.recording import Recording


def recorded_output(recording: Recording, bodies: Container[int | None] | None) -> Output | None:
    """Return what was printed in those steps' bodies, or in all. None if it was not recorded.

    Among the `bodies`, None stands for the program itself.
    """
    if (about := recording.start.data.get("stdout")) is None:
        return None
    events, run = recording.events(PRINTED), recording.run
    pieces = [
        Piece(e.parent_step, e.data.get("lane", ""), e.type, rebuild(recording.store.value(e)))  # type: ignore[arg-type]
        for e in events
        if e.type and (bodies is None or e.parent_step in bodies)
    ]
    was_killed = run.exit_code is None or run.exit_code < 0
    is_partial = was_killed or bool(run.incomplete) or any("cut" in e.data for e in events)
    return Output(pieces, about["columns"], is_partial)
