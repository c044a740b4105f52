"""Reading back what a recorded program printed.

A replay compares its own output with this. The output of a run that was killed, or that printed
more than is kept, is marked as partial, so that its missing end is not taken for a difference.
"""

from collections.abc import Container

from agentdb.core.output import Output, Piece
from agentdb.core.rebuild import rebuild
from agentdb.core.records.repeating import Printed
from agentdb.store.recording import Recording


def recorded_output(recording: Recording, bodies: Container[int | None] | None) -> Output | None:
    """Return what was printed in those steps' bodies, or in all. None if it was not recorded.

    Among the `bodies`, None stands for the program itself.
    """
    stdout = recording.started.stdout
    if stdout is None:
        return None
    records, run = recording.records(Printed), recording.run
    pieces = []
    for printed in records:
        if printed.writer and (bodies is None or printed.inside in bodies):
            text = rebuild(recording.store.value(printed))
            pieces.append(Piece(printed.inside, printed.lane, printed.writer, text))  # type: ignore[arg-type]
    was_killed = run.exit_code is None or run.exit_code < 0
    is_partial = was_killed or run.incomplete or any(printed.is_cut for printed in records)
    return Output(pieces, stdout["columns"], is_partial)
