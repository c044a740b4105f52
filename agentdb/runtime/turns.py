"""Noting the order in which deliveries reach the program. `schedule.py` repeats it.

A delivery is anything that reaches the program: headers, a chunk, a result, the end of a sleep.
Each takes a *turn*, a number that counts through the run.
"""

from collections.abc import Iterable
from itertools import count
from typing import Any, Final

from agentdb.core.events import Event
from agentdb.runtime.passes import Passes, current_passes
from agentdb.store.recording import Step

_MOST_DISTANCES: Final = 16  # of a long stream, only the last are kept


def pack_turns(turns: Iterable[int]) -> list[int]:
    """As pairs of a first turn and a count."""
    packed: list[int] = []
    for turn in turns:
        if packed and packed[-2] + packed[-1] == turn:
            packed[-1] += 1
        else:
            packed += (turn, 1)
    return packed


def turns_in(end: Event | None) -> list[int]:
    packed = end.data.get("turns", []) if end else []
    pairs = zip(packed[::2], packed[1::2], strict=True)
    return [turn for first, length in pairs for turn in range(first, first + length)]


def turns_of(step: Step) -> list[int]:
    return turns_in(step.end)


def distance_of(end: Event, left: int) -> list[int] | None:
    """The loop's passes before a delivery, and callbacks behind it. `left` counts backwards."""
    distances = end.data.get("passes", ())
    return distances[-left] if left <= len(distances) else None


class Turns:
    """Those of one run."""

    def __init__(self) -> None:
        self.take = count(1).__next__
        # For each body, the pass of its latest start or delivery. A served body's do not recur.
        self._marks: dict[int | None, tuple[Passes, int]] = {}

    def marked(self, inside: int | None, passes: Passes) -> int:
        of, number = self._marks.get(inside, (None, 0))
        return number if of is passes else 0

    def mark(self, inside: int | None) -> int | None:
        """Returns how many passes of this thread's loop it has been since the last time."""
        if (passes := current_passes()) is None:
            return None
        distance = passes.count - self.marked(inside, passes)
        self._marks[inside] = (passes, passes.count)
        return distance

    def forget(self, step: int) -> None:
        self._marks.pop(step, None)


class Deliveries:
    """Those of one step or timer."""

    __slots__ = ("_distances", "_inside", "_turns", "taken")

    def __init__(self, turns: Turns, inside: int | None) -> None:
        self._turns = turns
        self._inside = inside
        self._distances: list[list[int] | None] = []
        self.taken: list[int] = []

    def add(self) -> None:
        self.taken.append(self._turns.take())
        distance, passes = self._turns.mark(self._inside), current_passes()
        self._distances.append([distance or 0, passes.behind(self._inside)] if passes else None)

    def fields(self) -> dict[str, Any]:
        """For the `data` of the event that ends it."""
        fields: dict[str, Any] = {"turns": pack_turns(self.taken)}
        if self._distances and self._distances[-1] is not None:
            fields["passes"] = self._distances[-_MOST_DISTANCES:]
        return fields
