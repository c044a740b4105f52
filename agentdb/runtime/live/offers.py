"""The runs of this process that a debugger can attach to."""

from typing import TYPE_CHECKING, Any

from agentdb.runtime.run.recorder import Recorder
from agentdb.runtime.scope.host import open_runs

if TYPE_CHECKING:
    from agentdb.runtime.live.debugger import Debugger


class Offer:
    """What one run has to offer a debugger."""

    def __init__(self) -> None:
        self.about: dict[str, Any] = {}  # what a driver is told of the run
        self.why_not: str | None = "Nothing is being recorded."
        self.debugger: Debugger | None = None  # made when the first driver comes

    def withdraw(self) -> None:
        if self.debugger:
            self.debugger.release()


def offer_of(recorder: Recorder) -> Offer:
    return recorder.run.part(Offer)


def offered() -> list[Recorder]:
    """Oldest first."""
    runs = list(open_runs.values())
    return [run.part(Recorder) for run in runs if run.part(Offer).why_not is None]
