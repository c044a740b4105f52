"""Watching a run as it is recorded."""

import time
from collections.abc import Iterator
from typing import Final

from agentdb.core import events as kinds
from agentdb.store import liveness
from agentdb.store.recording import Step
from agentdb.store.store import Store

POLL_SECONDS: Final = 0.1

_KINDS = (
    kinds.STEP_STARTED,
    kinds.STEP_ASKED,
    kinds.STEP_ENDED,
    kinds.STEP_PRICED,
    kinds.RUN_ENDED,
)


def follow(store: Store, run_id: str) -> Iterator[Step]:
    """Each step as it finishes, until the run ends or dies, and then those that never did."""
    unreported: dict[int | None, Step] = {}
    seq, over = 0, False
    while not over:
        # Asked before reading, so that nothing written by a process's last breath is missed.
        over = not liveness.is_alive(store.path, run_id)
        if over:
            store.mark_crashed()
        finished = []
        for event in store.events(run_id, *_KINDS, after=seq):
            seq, step = event.seq, unreported.get(event.step)
            if event.kind == kinds.RUN_ENDED:
                over = True
            elif event.kind == kinds.STEP_STARTED:
                number = event.step or 0
                unreported[number] = Step(number, event.type or "", event.name or "", event)
            elif step and event.kind == kinds.STEP_ASKED:
                step.asked = event
            elif step and event.kind == kinds.STEP_PRICED:
                step.priced = event
            elif step and step.end is None:
                step.end = event
                finished.append(step.number)
        yield from map(unreported.pop, finished)
        if not over:
            time.sleep(POLL_SECONDS)
    yield from unreported.values()
