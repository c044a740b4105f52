"""Watching a run as it is recorded."""

import time
from collections.abc import Iterator
from typing import Final

from agentdb.core.events import STEP_ENDED
from agentdb.store import liveness
from agentdb.store.reading import end_of
from agentdb.store.recording import Step, StepReader
from agentdb.store.store import Store

POLL_SECONDS: Final = 0.1


def follow(store: Store, run_id: str) -> Iterator[Step]:
    """Yield each step as it finishes, until the run ends or dies, and then those that never did."""
    reader, is_over = StepReader(run_id), False
    while not is_over:
        # Asked before reading, so that nothing written by a process's last breath is missed.
        is_alive = liveness.is_alive(store.path, run_id)
        if not is_alive:
            store.mark_crashed()
        is_over = not is_alive or end_of(store, run_id) is not None
        for event in reader.catch_up(store):
            # A step is let go once it is reported, so that following a long run takes no memory.
            if event.kind == STEP_ENDED and event.step in reader.steps:
                yield reader.steps.pop(event.step)
        if not is_over:
            time.sleep(POLL_SECONDS)
    yield from reader.steps.values()
