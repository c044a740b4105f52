"""Releasing served deliveries in the order in which they were recorded.

A delivery is anything that reaches the program: headers, a chunk, a result. Each takes a *turn*,
a number that counts through the run. Ordering whole steps instead would deadlock as soon as a
tool is called in the middle of a stream.
"""

import threading
import time
from collections.abc import Iterable
from typing import Final

from agentdb.runtime.scope import Lane
from agentdb.runtime.waiting import Waiters, pause
from agentdb.store.recording import Step

PATIENCE: Final = 2.0  # seconds of stillness, beyond what the recording took, that make a stall
HEAD_START: Final = 0.03  # the most that one lane gets to act on a result before the next's turn


def pack_turns(turns: Iterable[int]) -> list[int]:
    """As pairs of a first turn and a count."""
    packed: list[int] = []
    for turn in turns:
        if packed and packed[-2] + packed[-1] == turn:
            packed[-1] += 1
        else:
            packed += (turn, 1)
    return packed


def turns_of(step: Step) -> list[int]:
    packed = step.end.data.get("turns", []) if step.end else []
    pairs = zip(packed[::2], packed[1::2], strict=True)
    return [turn for first, length in pairs for turn in range(first, first + length)]


def _ended_at(step: Step) -> float:
    return (step.end and step.end.at) or step.start.at or 0.0


class Schedule:
    def __init__(self, steps: Iterable[Step], began: float) -> None:
        self.waiters = Waiters()
        owners = ((turn, step) for step in steps for turn in turns_of(step))
        self._pending = sorted(owners, key=lambda pair: -pair[0])  # the next one last
        self._done: set[int] = set()
        self._asking: set[int] = set()
        self._lock = threading.RLock()
        # The step that ended last: its recorded time, its lane, and when it was served.
        self._last: tuple[float, Lane | None, float] = (began, None, 0.0)

    def patience(self) -> float:
        gap = _ended_at(pending[0][1]) - self._last[0] if (pending := self._pending[-1:]) else 0
        return PATIENCE + 1.5 * max(gap, 0)

    def is_due(self, turn: int) -> bool:
        return not (pending := self._pending[-1:]) or turn <= pending[0][0]

    async def wait(self, turn: int, step: Step, lane: Lane, asynchronous: bool) -> Step | None:
        """Wait for a turn. If it had to be taken early, returns the step that it overtook."""
        overtaken = None
        self._asking.add(turn)
        try:
            while not await self.waiters.until(
                lambda: self.is_due(turn), self.patience, asynchronous
            ):
                with self._lock:
                    if turn == min(self._asking.copy()):
                        while not self.is_due(turn):
                            _, skipped = self._pending.pop()
                            overtaken = overtaken or skipped
        finally:
            self._asking.discard(turn)
        recorded_at, last_lane, served_at = self._last
        if last_lane not in (None, lane):
            gap = min(max(_ended_at(step) - recorded_at, 0.001), HEAD_START)
            if (left := served_at + gap - time.monotonic()) > 0:
                await pause(left, asynchronous)
        return overtaken

    def give(self, *turns: int) -> None:
        with self._lock:
            self._done.update(turns)
            while self._pending and self._pending[-1][0] in self._done:
                self._done.discard(self._pending.pop()[0])
        self.waiters.moved()

    def ended(self, step: Step, lane: Lane) -> None:
        self._last = (_ended_at(step), lane, time.monotonic())
