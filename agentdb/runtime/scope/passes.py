"""Counting the passes of an asyncio loop, and resuming a task at a chosen point in one.

Two results that come in one pass are both in what `asyncio.wait` returns, and two that come a few
passes apart are not. So a delivery notes how many passes it came after whatever came before it,
and how many of the program's callbacks were behind it in its own. A replay keeps both.
"""

import sys
import time
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass
from functools import wraps
from itertools import islice
from typing import Any, Final
from weakref import WeakSet

from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.importer import when_imported
from agentdb.source.project import hidden

_MOST_BEHIND: Final = 30

# A step's number and those around it, ending with None for the program itself.
Bodies = Sequence[int | None]

loops: WeakSet[Any] = WeakSet()


def running_loop() -> Any:
    events = sys.modules.get("asyncio.events")
    return events._get_running_loop() if events and hasattr(events, "_get_running_loop") else None


@dataclass(slots=True, eq=False)
class Gate:
    is_due: Callable[[], bool]
    # The pass in which it is to open, and when to open all the same if the loop is idle till then.
    opens_in: Callable[[], int]
    idle_until: Callable[[], float]
    # The bodies that it is in, and how many of their callbacks are to run after it.
    inside: Bodies
    behind: int
    # Whether only other threads' tickets are ahead of it, and a way to block until they are over.
    follows_threads: Callable[[], bool]
    let_threads_pass: Callable[[], bool]
    has_held_the_loop: bool = False
    future: Any = None
    is_open: bool = False


class Passes:
    def __init__(self) -> None:
        self.count = 0
        self.gates: list[Gate] = []
        self._alarm: Any = None
        # The callbacks that this pass began with, or the last few of them.
        self._queued: list[Any] = []

    def begin(self, loop: Any) -> None:
        self.count += 1
        ready = loop._ready
        self._queued = [ready[-n] for n in range(min(len(ready), _MOST_BEHIND), 0, -1)]
        if self._queued and any(gate.behind for gate in self.gates):
            handle = sys.modules["asyncio.events"].Handle
            for nth in range(len(self._queued)):
                look = handle(self.open_gates, (loop, self._queued[nth:]), loop, Context())
                ready.insert(len(ready) - len(self._queued) + nth, look)

    def behind(self, inside: Bodies) -> int:
        """How many callbacks of these bodies are still to run in this pass."""
        if not self._queued or not (ready := running_loop()._ready):
            return 0
        waiting = set(map(id, islice(ready, 4 * _MOST_BEHIND)))
        return _count_of(inside, [each for each in self._queued if id(each) in waiting])

    def open_gates(self, loop: Any, to_come: Sequence[Any] = ()) -> None:
        while gate := self._next_gate(to_come):
            if to_come:
                if not self._is_at(gate, to_come):
                    return
            elif self.count < gate.opens_in():
                if loop._ready:
                    return
                # A pass with nothing to do changes nothing, unless another thread is at work.
                if (left := gate.idle_until() - time.monotonic()) > 0:
                    if self._alarm:
                        self._alarm.cancel()
                    self._alarm = loop.call_later(left, int)
                    return
                self.count = gate.opens_in()
            gate.is_open = True
            run(scheduled_by(loop, gate.future.set_result, None))

    def _is_at(self, gate: Gate, to_come: Sequence[Any]) -> bool:
        return self.count == gate.opens_in() and gate.behind >= _count_of(gate.inside, to_come)

    def _next_gate(self, to_come: Sequence[Any]) -> Gate | None:
        shut = [gate for gate in self.gates if not gate.future.done()]
        if due := next((gate for gate in shut if gate.is_due()), None):
            return due
        for gate in shut:
            # The threads had got that far by this point, so they need nothing more of the loop.
            if not gate.has_held_the_loop and gate.follows_threads() and self._is_at(gate, to_come):
                gate.has_held_the_loop = True
                return gate if gate.let_threads_pass() else None
        return None


def _count_of(inside: Bodies, handles: Sequence[Any]) -> int:
    """A task that is inside a step has no callbacks in a replay, nor has a timer of ours."""
    theirs = (h for h in handles if not _is_ours(h._callback))
    found = (handle._context.get(scopes.active) for handle in theirs)
    return sum(scope is not None and scope.step in inside for scope in found)


def _is_ours(callback: Any) -> bool:
    return str(getattr(callback, "__module__", "")).startswith("agentdb.")


def scheduled_by(loop: Any, action: Callable[..., Any], *args: Any) -> list[Any]:
    """Do something, and take back from the loop the callbacks that it left for the next pass."""
    before = len(loop._ready)
    with hidden:
        action(*args)
    return [loop._ready.pop() for _ in range(len(loop._ready) - before)][::-1]


def run(handles: list[Any]) -> None:
    for handle in handles:
        if not handle.cancelled():
            with hidden:
                handle._run()


def hold_for(loop: Any, job: Any, lane: str, seconds: float) -> None:
    """Stay in this pass until `job` has the outcome of its `lane`, or that needs the loop."""
    deadline = time.monotonic() + seconds
    while not job.done() and time.monotonic() < deadline:
        for handle in list(loop._ready):
            if handle._args and handle._args[0] is job:
                run([handle])
                handle.cancel()  # the loop has counted its handles, so none may be taken out
                return
            scope = handle._context.get(scopes.active)
            is_its_own = scope and scopes.descends(scope.lane.name, lane)
            if is_its_own and handle._callback is not int and not _is_ours(handle._callback):
                return
        time.sleep(0.0002)


def current_passes() -> Passes | None:
    """None outside a loop, and in one that is not asyncio's own, such as uvloop's."""
    return getattr(running_loop(), "_agentdb_passes", None)


def install() -> None:
    when_imported("asyncio.base_events", _patch_loop)


def _patch_loop(module: Any) -> None:
    original = module.BaseEventLoop._run_once

    @wraps(original)
    def run_once(loop: Any) -> None:
        if (passes := getattr(loop, "_agentdb_passes", None)) is None:
            passes = loop._agentdb_passes = Passes()
            loops.add(loop)
        passes.begin(loop)
        with hidden:
            original(loop)
            if passes.gates:
                passes.open_gates(loop)

    module.BaseEventLoop._run_once = run_once
