"""The unnumbered part of the tape: what project code read from the clock, or drew by chance.

A read is found again by its place: the step that it is inside, its lane, how many steps that lane
has begun, its function and its source. So a loop that polls more or less often than it first did
leaves the reads after the next step as they were.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Protocol

from agentdb.core.events import AMBIENT, Event
from agentdb.runtime.piped import STDIN, Piped
from agentdb.runtime.scope import Scope

if TYPE_CHECKING:
    from agentdb.runtime.recorder import Recorder

_BATCH: Final = 1000


class Read(NamedTuple):
    value: Any  # as a JSON tree
    after: int  # the latest step that had started


class Limited(Protocol):
    """A place in the code that has read its fill, and is left alone until the next step."""

    is_full: bool


class Ambient:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self._unwritten: deque[tuple[int | None, tuple[Any, ...], Read] | Event] = deque()
        self._full: list[Limited] = []
        # For each place but its lane, the reads of each lane.
        self._taped: dict[tuple[Any, ...], dict[str, deque[Read]]] = defaultdict(dict)
        self._adopted: set[tuple[Any, ...]] = set()
        # For each clock, how far the served time is from the time that the program has felt.
        self._offsets: dict[str, float] = {}
        self._may_have_missed = bool(recorder.tape and recorder.tape.began_late)
        events = recorder.tape.recording.events(AMBIENT) if recorder.tape else []
        self.stdin = Piped(recorder, [event for event in events if event.name == STDIN])
        for event in events:
            for lane, *place, values in event.data["reads"]:
                queue = self._taped[event.parent_step, *place].setdefault(lane, deque())
                queue += (Read(value, event.step or 0) for value in values)

    def admit(self, scope: Scope, function: str, source: str, most: int) -> bool:
        """Whether there is room for one more such read before the lane's next step."""
        counts = scope.lane.reads
        counts[function, source] = taken = counts.get((function, source), 0) + 1
        return taken <= most

    def rest(self, place: Limited) -> None:
        place.is_full = True
        self._full.append(place)

    def taped(self, scope: Scope, function: str, source: str) -> Read | None:
        """The next such read of the prefix."""
        tape, lane = self._recorder.tape, scope.lane.name
        place = (scope.step, scope.lane.crossings, function, source)
        if tape is None or not (lanes := self._taped.get(place)):
            return None
        with self._recorder.lock:
            if lane not in lanes:  # a library may start more or fewer tasks than it did
                spare = next((name for name in lanes if (place, name) not in self._adopted), None)
                if spare is None:
                    return None
                lanes[lane] = lanes.pop(spare)
            self._adopted.add((place, lane))
            read = lanes[lane].popleft() if lanes[lane] else None
        return read if read and tape.precedes_cut(read.after) else None

    def warn_if_unseen(self, scope: Scope, function: str, source: str) -> None:
        """A read was not served. Say so once, if `agentdb.record()` began too late to see it."""
        recorder, tape = self._recorder, self._recorder.tape
        if tape is None or tape.live or not self._may_have_missed:
            return
        is_taped = (scope.step, scope.lane.crossings, function, source) in self._taped
        if not is_taped and (place := next(recorder.project.stack(scope.lane), None)):
            self._may_have_missed = False
            recorder.warn(
                f"{source.split()[0]}() at {place.file}:{place.line} is not in the recording, so "
                "its value is new. agentdb.record() misses what is read or named on import, and "
                "what its own function reads the first time. Read it in a function that the block "
                "calls, or use `agentdb run`."
            )

    def note(self, scope: Scope, function: str, source: str, value: Any, like: Read | None) -> None:
        """`like` is the taped read that this one repeats."""
        place = (scope.lane.name, scope.lane.crossings, function, source)
        self._keep((scope.step, place, Read(value, like.after if like else self._recorder.latest)))

    def note_event(self, event: Event) -> None:
        self._keep(event)

    def _keep(self, item: tuple[int | None, tuple[Any, ...], Read] | Event) -> None:
        recorder = self._recorder
        if recorder.journal.store is not None:
            self._unwritten.append(item)
            if len(self._unwritten) >= _BATCH:
                with recorder.lock:
                    recorder.record(*self._events())

    def flush(self) -> list[Event]:
        """The events for all that was read since the last step. Call with the recorder's lock."""
        while self._full:
            self._full.pop().is_full = False
        piped = self.stdin.flush()
        return [*piped, *self._events()] if self._unwritten else piped

    def _events(self) -> Iterator[Event]:
        groups: dict[tuple[int, int | None], dict[tuple[Any, ...], list[Any]]] = defaultdict(dict)
        for _ in range(len(self._unwritten)):
            if isinstance(item := self._unwritten.popleft(), Event):
                yield item
            else:
                inside, place, read = item
                groups[read.after, inside].setdefault(place, []).append(read.value)
        for (after, inside), places in groups.items():
            reads = [[*place, values] for place, values in places.items()]
            yield Event(AMBIENT, None, after, inside, data={"reads": reads})

    def set_clock(self, clock: str, served: float) -> None:
        self._offsets[clock] = served - self._recorder.guards.clock.now()

    def clock_ahead(self, scope: Scope, clock: str) -> float:
        """How far to move a live reading, so that it carries on from the served ones."""
        tape = self._recorder.tape
        if tape is None or clock not in self._offsets:
            return 0.0
        if clock == "time" and scope.step not in tape.entered:
            return 0.0  # a tool that really runs stamps and signs things with the real date
        real: float = getattr(time, clock)()
        return self._offsets[clock] + self._recorder.guards.clock.now() - real
