"""Checkpoints that the program or a breakpoint asks for. Each step is one too, by its stack."""

import time
from types import FrameType
from typing import Any

from agentdb.core.events import CHECKPOINT, Event
from agentdb.core.frames import stack_text
from agentdb.core.preview import preview
from agentdb.core.text import storable
from agentdb.core.values import to_json
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.limits.guards import Guards
from agentdb.runtime.scope.frames import variables
from agentdb.runtime.scope.scopes import Scope
from agentdb.source.project import PACKAGE


def take_checkpoint(
    scope: Scope,
    frame: FrameType,
    kind: str,
    label: str,
    hit: int,
    number: int | None = None,
    **data: Any,
) -> None:
    """A breakpoint's has the frame's whole values, and any other has previews."""
    journal, redactor = scope.run.part(Journal), scope.run.part(Journal).redactor
    if journal.store is None:
        return
    found = {} if frame.f_code.co_filename.startswith(PACKAGE) else variables(frame.f_locals)
    if kind == "breakpoint":
        # One by one, so that a value too large to store does not take the others with it.
        fields = (redactor.dump({name: value})[1:-1] for name, value in found.items())
        text = "{" + ", ".join(field for field in fields if not field.startswith('"$py"')) + "}"
    else:
        text = to_json({name: preview(value, redactor, name) for name, value in found.items()})
    stack = list(scope.stack(frame))
    with journal.lock:
        event = Event(CHECKPOINT, time.time(), journal.latest, scope.step, kind, storable(label))
        event.number, event.value = number, text
        event.data = {"stack": stack_text(stack), "hit": hit, **data}
        if stack:
            event.file, event.line, _ = stack[0]
        journal.record(*journal.flush(), event, *scope.run.part(Guards).report(scope))
