"""A run that did more than its recording shows, as when a full disk cut the recording short."""

from collections.abc import Sequence
from typing import Final

from agentdb.core.errors import Refused
from agentdb.core.remedies import Allow
from agentdb.core.text import count
from agentdb.core.wording import advice, offer
from agentdb.store.recording import Recording

INCOMPLETE: Final = "incomplete"  # what `--allow` calls it


def check_complete(recording: Recording, allow: Sequence[str]) -> None:
    """Refuse to execute such a run again.

    A fork would repeat steps that nobody can see, and a replay would report the gap as the
    program's fault. A glob is not enough to allow it.
    """
    run = recording.run
    if not run.incomplete or INCOMPLETE in allow:
        return
    raise Refused(
        f"{run.label} is incomplete: the store has {count(run.steps, 'step')} of it, and the "
        "program may have done more that was not stored. Going on from this recording would do "
        "that, and pay for it, again.",
        advice(
            "Find out what it did from the systems that it acted on.",
            offer("If none of that does harm when repeated", Allow(INCOMPLETE)),
        ),
    )
