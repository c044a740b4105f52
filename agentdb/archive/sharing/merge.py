"""Which events one copy of a run needs from another.

`position` and `seq` belong to a store, so an event is known by what it says. Most events just add
up. Where a later one takes the place of an earlier, as with a tag, they share a *slot*, and readers
take the last. A slot's events are sent only if its last one wins, so copies agree in any order.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from agentdb.archive.sharing.side import Row, Unfit
from agentdb.core import events as kinds

# What people add to a run that has ended.
PERSONAL: Final = (kinds.TAG, kinds.QUESTION, kinds.ANSWER)
_ONCE: Final = (kinds.RUN_STARTED, kinds.FORK, kinds.STEP_STARTED)
_START: Final = (kinds.RUN_STARTED, None)
_END: Final = (kinds.RUN_ENDED, None)
_DIFFERENT: Final = "the two copies disagree about what happened in it"
_SPLIT: Final = (
    "the two copies may hold different parts of its trace, which cannot be joined. If so, keep both"
)

Slot = tuple[str, Any]


class _Entry(NamedTuple):
    said: bytes  # a hash of all that the event says
    nth: int  # among the run's events that say the same
    seq: int
    kind: str
    at: float | None
    status: str | None
    place: int  # equal for an event and its redacted form
    slot: Slot | None


def _slot(row: Row) -> Slot | None:
    match row.kind:
        case kinds.TAG:
            return kinds.TAG, row.name
        case kinds.QUESTION | kinds.ANSWER:
            return kinds.QUESTION, row.step
        case kinds.MESSAGE:
            return kinds.MESSAGE, row.number
        case kinds.STEP_STARTED | kinds.STEP_ENDED:
            return row.kind, row.step
        case kinds.RUN_STARTED | kinds.RUN_ENDED | kinds.FORK:
            return row.kind, None
    return None


class Copy:
    """What a store holds of a run. Each row is `seq`, `checksum`, and then what it says."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.entries: list[_Entry] = []
        self.counts: Counter[bytes] = Counter()
        self.last: dict[Slot, _Entry] = {}
        self.recorded = False  # and not read from a trace, which may grow
        self.is_of_spans = False
        for row in rows:
            said = hashlib.blake2b(ascii(row[2:]).encode(), digest_size=16).digest()
            self.counts[said] += 1
            place, slot = hash((row.kind, row.at, row.step, row.number)), _slot(row)
            entry = _Entry(
                said, self.counts[said], row.seq, row.kind, row.at, row.status, place, slot
            )
            self.entries.append(entry)
            if slot:
                self.last[slot] = entry
            if slot == _START:
                self.recorded = '"host"' in (row.data or "")
                self.is_of_spans = row.type == "otel"
        self.redactions = {entry.said for entry in self.entries if entry.kind == kinds.REDACTED}

    def has(self, entry: _Entry) -> bool:
        return self.counts[entry.said] >= entry.nth

    def beyond(self, other: "Copy") -> list[_Entry]:
        return [entry for entry in self.entries if not other.has(entry)]


def missing(source: Copy, target: Copy) -> set[int]:
    """The `seq` of each event to append to the target. Raises Unfit if the two cannot be merged."""
    new = source.beyond(target)
    _check(source, target, new)
    won = {slot: entry.seq for slot, entry in source.last.items() if _wins(slot, source, target)}
    return {entry.seq for entry in new if entry.slot is None or entry.slot in won} | {*won.values()}


def _wins(slot: Slot, source: Copy, target: Copy) -> bool:
    ours, theirs = source.last[slot], target.last.get(slot)
    if theirs is None or ours.said == theirs.said:
        return theirs is None
    # Whoever had seen the other's value wrote later, whatever their clock said.
    if source.has(theirs) != target.has(ours):
        return source.has(theirs)
    if slot[0] not in PERSONAL and slot != _END and _has_grown(source, target):
        return _wins(_END, source, target)  # a reply has no time, but the longer trace ends later

    def rank(entry: _Entry) -> tuple[bool, float, bytes]:
        # A copy of the file, made while the run was going, takes it for crashed.
        presumed = source.recorded and entry.status == "crashed"
        return not presumed, entry.at or 0, entry.said

    return rank(ours) > rank(theirs)


def _has_grown(a: Copy, b: Copy) -> bool:
    """Whether these are imports of one trace at different lengths."""
    return not a.recorded and a.last[_END].at != b.last[_END].at


def _check(source: Copy, target: Copy, new: list[_Entry]) -> None:
    if bool(source.redactions) != bool(target.redactions):
        raise Unfit("it has been redacted on one side only")
    if _END not in target.last:
        raise Unfit("the other copy is still running")
    theirs = target.beyond(source)
    places = {entry.place for entry in theirs}
    altered = {entry.kind for entry in new if entry.place in places}
    if altered and source.redactions != target.redactions:
        raise Unfit("the two copies have been redacted differently")
    # Only a run that is made of spans can be built up in parts.
    different = _SPLIT if source.is_of_spans and target.is_of_spans else _DIFFERENT
    altered -= {*PERSONAL, kinds.RUN_ENDED}
    if altered and not _has_grown(source, target):
        raise Unfit(different)
    for entry in new:
        if entry.slot and (other := target.last.get(entry.slot)) and not source.has(other):
            fixed = entry.kind == kinds.MESSAGE and {entry.status, other.status} != {"reply"}
            if fixed or entry.kind in _ONCE:
                raise Unfit(different)
