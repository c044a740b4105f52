"""What may explain a divergence, beyond the field that differs."""

from dataclasses import replace
from pathlib import Path
from typing import Final

from agentdb.config import project_root
from agentdb.protocol.plan import Halt, Plan
from agentdb.store.recording import Recording
from agentdb.workspace.history import History
from agentdb.workspace.places import stored_name

_NAMED: Final = 10


def with_changed_files(stop: Halt | None, recording: Recording, plan: Plan) -> Halt | None:
    """Add the files that the run read, and that are not now what they were."""
    if stop is None or stop.reason not in ("mismatch", "outcome", "unfinished"):
        return stop
    root = str(project_root(Path(plan.program.cwd)).resolve())
    paths = History(recording, root).read_and_since_changed()
    names = [stored_name(path, root) for path in paths if "[secret:" not in path]
    if not names:
        return stop
    rest = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
    line = f"Changed since the run read them: {', '.join(names[:_NAMED])}{rest}"
    return replace(stop, message=f"{stop.message}\n{line}")
