"""Checkpoints that the program or a breakpoint asks for. Each step is one too, by its stack."""

import time
from types import FrameType

from agentdb.core.frames import stack_text
from agentdb.core.preview import preview
from agentdb.core.records.looking import Checkpoint
from agentdb.core.text import storable
from agentdb.core.values import to_json
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.limits.guards import Guards
from agentdb.runtime.scope.frames import variables
from agentdb.runtime.scope.scopes import Scope
from agentdb.source.project import PACKAGE


def take_checkpoint(scope: Scope, frame: FrameType, checkpoint: Checkpoint) -> None:
    """Add the frame's variables and the stack to a checkpoint, and record it.

    A breakpoint's has the whole values, and any other has previews.
    """
    journal = scope.run.part(Journal)
    redactor = journal.redactor
    if journal.store is None:
        return
    found = {} if frame.f_code.co_filename.startswith(PACKAGE) else variables(frame.f_locals)
    if checkpoint.kind == "breakpoint":
        # One by one, so that a value too large to store does not take the others with it.
        fields = (redactor.dump({name: value})[1:-1] for name, value in found.items())
        text = "{" + ", ".join(field for field in fields if not field.startswith('"$py"')) + "}"
    else:
        text = to_json({name: preview(value, redactor, name) for name, value in found.items()})
    stack = list(scope.stack(frame))
    with journal.lock:
        checkpoint.at, checkpoint.latest_step = time.time(), journal.latest
        checkpoint.inside, checkpoint.label = scope.step, storable(checkpoint.label)
        checkpoint.value, checkpoint.stack = text, stack_text(stack)
        if stack:
            checkpoint.file, checkpoint.line, _ = stack[0]
        journal.record(*journal.flush(), checkpoint, *scope.run.part(Guards).report(scope))
