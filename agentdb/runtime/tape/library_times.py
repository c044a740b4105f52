"""Times that libraries write into a prompt, which differ in every execution.

A library's clock is not taped. So where a text differs in a date or a time, the question is whether
each side is what the clock showed: the recorded one while the run was on its way to that step, and
today's since this process began. Any other date that differs is a mismatch.
"""

import time
from functools import cached_property
from typing import Final

from agentdb.runtime.scope import scopes
from agentdb.runtime.tape.stamps import Period, Stamp, stamps_in
from agentdb.store.recording import Recording, Step
from agentdb.store.sources import Sources

_ALL_ZONES: Final = range(-12 * 3600, 14 * 3600 + 1, 900)
_ROUNDING_SECONDS: Final = 2
# How long a program may have been running before the first that its recording knows of it.
_UNSEEN_SECONDS: Final = 600

# A zone then and a zone now, each in seconds ahead of UTC.
Zones = tuple[int, int]


class LibraryTimes:
    def __init__(self, recording: Recording, began: float) -> None:
        """`began` is when this process did."""
        self._recording = recording
        self._began = began

    def mend(self, step: Step, recorded: str, now: str, pairs: dict[str, str]) -> str:
        """Return today's text with the recorded reading in place of each reading of the clock.

        A Unix time often serves as an id, such as a marker that a shell must echo. Those are
        added to `pairs`: today's, by the recorded.
        """
        olds, news = stamps_in(recorded), stamps_in(now)
        if len(olds) != len(news) or step.start.at is None:
            return now
        changed = [(old, new) for old, new in zip(olds, news, strict=True) if old.text != new.text]
        then, today = self._periods(step)
        # A date alone says too little of its zone, so it is taken to be local or in UTC, unless a
        # time in the same text shows another.
        local = (time.localtime(then.end).tm_gmtoff, time.localtime(today.end).tm_gmtoff)
        zones = {(0, 0), local}
        readings = []
        for old, new in sorted(changed, key=lambda pair: pair[0].kind != "time"):
            if (old.kind, old.shape) != (new.kind, new.shape) or self._was_edited(old):
                continue
            if old.kind == "time":
                fitting = _zones_of_times(old, new, then, today, local)
            else:
                fitting = {
                    z for z in zones if old.falls_in(then, z[0]) and new.falls_in(today, z[1])
                }
            if fitting:
                zones |= fitting
                readings.append((new, old))
        for new, old in sorted(readings, key=lambda pair: -pair[0].start):
            now = now[: new.start] + old.text + now[new.end :]
            if old.kind == "epoch":
                pairs[old.text] = new.text
        return now

    def _periods(self, step: Step) -> tuple[Period, Period]:
        """When the clock may have been read for this step: in the recording, and today."""
        started = self._recording.started
        early = _ROUNDING_SECONDS if started.program else _UNSEEN_SECONDS
        start = (started.at or 0) - early
        if step.start.inherited:  # it was taken in an earlier run, of which this is a fork
            start = self._first_step_at - _UNSEEN_SECONDS
        end = (step.end and step.end.at) or step.start.at or 0
        return Period(start, end), Period(self._began - early, time.time())

    @cached_property
    def _first_step_at(self) -> float:
        return min(step.start.at for step in self._recording.steps.values() if step.start.at)

    def _was_edited(self, old: Stamp) -> bool:
        """Whether the date was written out in the project's code, and has been changed there."""
        sources = self._sources
        if sources is None:
            return False
        files = sources.recorded.items()
        return any(
            text.count(old.text) > sources.today(file).count(old.text) for file, text in files
        )

    @cached_property
    def _sources(self) -> Sources | None:
        scope = scopes.current()
        return Sources(self._recording, scope.run.project.root) if scope else None


def _zones_of_times(
    old: Stamp, new: Stamp, then: Period, today: Period, local: Zones
) -> set[Zones]:
    """The zones in which both times are readings. A library may be told to use any."""
    olds = [zone for zone in _ALL_ZONES if old.falls_in(then, zone)]
    news = [zone for zone in _ALL_ZONES if new.falls_in(today, zone)]
    pairs = {(zone_then, zone_now) for zone_then in olds for zone_now in news}
    if old.is_precise and new.is_precise:  # the two may be from machines in different zones
        return pairs
    return {pair for pair in pairs if pair[0] == pair[1] or pair == local}
