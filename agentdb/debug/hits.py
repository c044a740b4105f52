"""Putting recorded values in the order in which their lines ran.

Between two steps, a probe records its first few hits as they happen, and its last few afterwards.
The first are in order already. The order of the last has to be worked out.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from agentdb.core.records.looking import LineValues
from agentdb.protocol.hits import FIRST


class Hit(NamedTuple):
    record: LineValues
    line: int
    name: str
    hit: int
    shown: str
    ordinal: int

    @property
    def probe(self) -> tuple[str | None, int, str]:
        return self.record.file, self.line, self.name


def in_order(records: Iterable[LineValues]) -> Iterator[tuple[list[Hit], list[Hit]]]:
    """Stretches of hits, each after those of its hits that follow some that were not kept."""
    hits = [Hit(record, *value[:5]) for record in records for value in record.values]
    counts: Counter[object] = Counter()
    latest: dict[object, int] = {}

    def is_late(hit: Hit) -> bool:
        counts[hit.probe] += 1
        return counts[hit.probe] > FIRST

    for late, group in groupby(sorted(hits, key=lambda hit: hit.ordinal), is_late):
        stretch, resumed = list(group), []
        for hit in stretch:
            if hit.hit > latest.get(hit.probe, hit.hit) + 1:
                resumed.append(hit)
            latest[hit.probe] = hit.hit
        yield resumed, _by_iteration(stretch) if late else stretch


def _by_iteration(hits: list[Hit]) -> list[Hit]:
    """A loop's last hits are kept line by line, with no record of how they alternated."""
    last = {hit.probe: hit.hit for hit in hits}
    counts = set(last.values())
    # A line that is one hit behind another had not yet run in the last iteration.
    return sorted(hits, key=lambda h: h.hit - last[h.probe] - (last[h.probe] + 1 in counts))
