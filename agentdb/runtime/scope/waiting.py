"""One way to wait, for threads and tasks alike.

The boundary is written once, as coroutines. A task awaits them. A thread calls `drive`, and its
waits block instead of suspending.
"""

import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from agentdb.runtime.scope.passes import Gate, current_passes, running_loop

T = TypeVar("T")


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("a synchronous crossing was suspended")


def _loop(asynchronous: bool) -> Any:
    return running_loop() if asynchronous else None


async def pause(seconds: float, asynchronous: bool) -> None:
    if _loop(asynchronous):
        await sys.modules["asyncio"].sleep(seconds)
    else:
        time.sleep(seconds)


class Waiters:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._waiting: dict[Callable[[], None], Callable[[], bool]] = {}
        self._moved_at = time.monotonic()

    def moved(self) -> None:
        """Something happened that a waiter may be waiting for."""
        with self._lock:
            self._moved_at = time.monotonic()
            for wake, ready in list(self._waiting.items()):
                if ready():
                    wake()

    def still_for(self, since: float) -> float:
        return time.monotonic() - max(since, self._moved_at)

    async def until(
        self,
        ready: Callable[[], bool],
        patience: Callable[[], float],
        asynchronous: bool,
        gate: Gate | None = None,
    ) -> bool:
        """Wait until `ready`. False if nothing moved for `patience` seconds, or nothing could."""
        began, loop = time.monotonic(), _loop(asynchronous)
        passes = current_passes() if gate else None
        while not (
            ready() and (not gate or not passes or gate.is_open or passes.count >= gate.opens_in())
        ):
            left = patience() - self.still_for(began)
            if left <= 0 or (loop is None and threading.active_count() == 1):
                return False
            if loop is None:
                self._block(ready, left)
            elif gate and passes:
                await self._suspend_at(gate, passes.gates, left, loop)
            else:
                await self._suspend(ready, left, loop)
        return True

    def _block(self, ready: Callable[[], bool], seconds: float) -> None:
        woken = threading.Event()
        try:
            if self._enlist(woken.set, ready):
                woken.wait(seconds)
        finally:
            self._strike(woken.set)

    async def _suspend(self, ready: Callable[[], bool], seconds: float, loop: Any) -> None:
        woken = loop.create_future()

        def finish() -> None:
            if not woken.done():
                woken.set_result(None)

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(finish)

        timer = loop.call_later(seconds, finish)
        try:
            if self._enlist(wake, ready):
                await woken
        finally:
            timer.cancel()
            self._strike(wake)

    async def _suspend_at(self, gate: Gate, gates: list[Gate], seconds: float, loop: Any) -> None:
        gate.future = woken = loop.create_future()

        def wake() -> None:
            if running_loop() is not loop:  # its own thread looks at the end of this pass
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(int)

        timer = loop.call_later(seconds, lambda: woken.done() or woken.set_result(None))
        gates.append(gate)
        try:
            self._enlist(wake, gate.is_due)
            await woken
        finally:
            gates.remove(gate)
            timer.cancel()
            self._strike(wake)

    def _enlist(self, wake: Callable[[], None], ready: Callable[[], bool]) -> bool:
        with self._lock:
            self._waiting[wake] = ready
            return not ready()

    def _strike(self, wake: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.pop(wake, None)


def is_shutting_down() -> bool:
    """asyncio.run turns Ctrl-C into the cancellation of its tasks."""
    import signal

    runner = getattr(getattr(signal.getsignal(signal.SIGINT), "func", None), "__self__", None)
    return bool(getattr(runner, "_interrupt_count", 0))
