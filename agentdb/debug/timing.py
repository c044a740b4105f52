"""Where a run's time went."""

from agentdb.core.values import JsonObject
from agentdb.store.recording import Recording


def timing(recording: Recording) -> list[JsonObject]:
    """Each step's time, and its share of the run's. Nested or parallel steps overlap."""
    steps = recording.steps.values()
    outer = (step for step in steps if step.start.parent_step not in recording.steps)
    times = [step.duration_ms or 0 for step in steps]
    whole = recording.run.duration_ms or sum(step.duration_ms or 0 for step in outer)
    whole = max([whole, *times])  # an imported run's own time may be too short
    return [
        {
            "step": step.number,
            "kind": step.kind,
            "name": step.name,
            "status": step.status,
            "duration_ms": step.duration_ms,
            "share": step.duration_ms / whole if whole and step.duration_ms is not None else None,
        }
        for step in steps
    ]
