"""Which of a run's steps could as well have come in another order."""

from collections import Counter
from collections.abc import Iterator, Sequence

from agentdb.analysis.diff.align import IDENTITY, Item, Pair
from agentdb.store.recording import Step


def _lane(step: Step) -> str:
    """The thread, task or job: `2.1` is the first that the second one started."""
    return str(step.started.lane)


def _requester(step: Step) -> int | None:
    return step.started.requested_by


def _rivals(last: dict[str, int]) -> dict[str, int]:
    """For each lane, when the last step began in the older lanes that it does not descend from.

    `last` is when each lane's own last step began.
    """
    rivals: dict[str, int] = {}
    ancestors: list[str] = []
    latest = 0
    for lane in sorted(filter(None, last), key=lambda name: [(len(n), n) for n in name.split(".")]):
        while ancestors and not lane.startswith(f"{ancestors[-1]}."):
            latest = max(latest, last[ancestors.pop()])
        rivals[lane] = latest
        ancestors.append(lane)
    return rivals


def parallel_to_previous(siblings: Sequence[Step]) -> Iterator[bool]:
    """Steps are parallel if they overlap, if one reply asked for them, or if lanes alternated.

    Lanes alone prove nothing, as a program may wait for one before it starts the next.
    """
    starts = [step.started for step in siblings]
    last_asked = {start.requested_by: start.seq for start in starts} | {None: 0}
    rivals, reach = _rivals({str(start.lane): start.seq for start in starts}), 0
    for step, start in zip(siblings, starts, strict=True):
        yield step.start.seq <= reach
        ended = step.end.seq if step.end else 0
        reach = max(reach, ended, last_asked[start.requested_by], rivals.get(str(start.lane), 0))


def _follows(later: Step, earlier: Step) -> bool:
    together = _requester(later) is not None and _requester(later) == _requester(earlier)
    return not together and earlier.end is not None and earlier.end.seq < later.start.seq


def part_reordered(
    pairs: list[Pair], a: Sequence[Step], b: Sequence[Step], items: tuple[list[Item], list[Item]]
) -> Iterator[Pair]:
    """Unpair steps that swapped places within one lane, under cover of another lane's steps."""
    if not any(item.parallel for side in items for item in side):
        yield from pairs
        return
    # Of calls that are alike, the pairing may be arbitrary, so their order says nothing.
    times = [Counter(item.keys[IDENTITY] for item in side) for side in items]
    latest: dict[tuple[str, str], tuple[Step, Step]] = {}
    for i, j in pairs:
        key = None if i is None else items[0][i].keys[IDENTITY]
        if i is not None and j is not None and times[0][key] == times[1][key] == 1:
            lanes = _lane(a[i]), _lane(b[j])
            x, y = latest.get(lanes, (a[i], b[j]))
            if _follows(a[i], x) and _follows(y, b[j]):
                yield from ((i, None), (None, j))
                continue
            latest[lanes] = a[i], b[j]
        yield i, j
