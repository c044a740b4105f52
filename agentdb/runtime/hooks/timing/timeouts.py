"""The time-outs that project code sets through asyncio, threading, queues and futures.

Each becomes a `Timer`, so that a replay ends it as the recording did. A library's own time-outs,
such as an SDK's for a request, are left alone: a served step does not set them.
"""

import sys
import threading
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from functools import partial, wraps
from types import FrameType
from typing import Any

from agentdb.runtime.hooks.timing.timers import POLL_SECONDS, Timer, set_timer, wait_in_order
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.importer import when_imported
from agentdb.runtime.scope.passes import current_passes, hold_for, run, scheduled_by
from agentdb.runtime.scope.scopes import Scope, numbered
from agentdb.runtime.tape.schedule import LOOP_PATIENCE
from agentdb.source.project import hidden

_AN_INSTANT = 1e-9  # in seconds; a wait of none at all gets no timer
# These only set a time-out on their caller's behalf.
_GO_BETWEENS = (
    *("asyncio.", "anyio.", "contextlib.", "concurrent.futures._base."),
    "agentdb.runtime.hooks.timing.done_sets.",
)


def install() -> None:
    _patch_wait(threading.Event, "wait", 0, lambda event, result: bool(result))
    _patch_wait(threading.Thread, "join", 0, lambda thread, _: not thread.is_alive())
    when_imported("queue", lambda module: _patch_wait(module.Queue, "get", 1, None, module.Empty))
    when_imported("concurrent.futures._base", _patch_futures)
    when_imported("asyncio.base_events", _patch_loop)


def waiting_project(frame: FrameType | None) -> Scope | None:
    """The scope, if it is project code that is waiting and not a library."""
    scope = scopes.current()
    if scope is None or scope.in_transport:
        return None
    while frame is not None:
        if scope.run.project.name_of(frame.f_code.co_filename):
            return scope
        module, function = f"{frame.f_globals.get('__name__')}.", frame.f_code.co_name
        if (module, function) in (("asyncio.events.", "_run"), ("threading.", "run")):
            # The lane runs no code but Python's own, as in gather(sleep(1)) or threading.Timer.
            return scope if scope.lane.is_projects else None
        # A thread's as_completed() waits again for whatever real time is left: see futures.py.
        is_retried = function == "as_completed" and module.startswith("concurrent.")
        if is_retried or not module.startswith(_GO_BETWEENS):
            return None
        frame = frame.f_back
    return None


def _patch_futures(module: Any) -> None:
    for name in ("result", "exception"):
        _patch_wait(module.Future, name, 0, lambda future, _: future.done(), TimeoutError)


def _patch_wait(
    cls: type,
    name: str,
    index: int,
    is_done: Callable[[Any, Any], bool] | None,
    *expired: type[Exception],
) -> None:
    """Make a timer of a method's `timeout`, which is at `index` among its arguments.

    `is_done` tells, from the object and the result, whether the wait succeeded. Without it, a wait
    succeeded unless it raised one of the `expired` exceptions.
    """
    original = getattr(cls, name)

    @wraps(original)
    def wait(self: Any, *args: Any, **options: Any) -> Any:
        timeout = args[index] if len(args) == index + 1 else options.get("timeout")
        with hidden:
            blocks = not index or (args[0] if args else options.get("block", True))
            if not (timeout and blocks):
                return original(self, *args, **options)
            scope = waiting_project(sys._getframe(1))
            if scope is None:
                return original(self, *args, **options)
            result, error = None, None

            def attempt(seconds: float) -> bool:
                nonlocal result, error
                try:
                    given = {**options, "timeout": seconds}
                    result, error = original(self, *args[:index], **given), None
                except expired as raised:
                    error = raised
                return error is None if is_done is None else is_done(self, result)

            wait_in_order(scope, timeout, attempt)
            if error is not None:
                raise error
            return result

    setattr(cls, name, wait)


def _patch_loop(module: Any) -> None:
    original, in_executor = module.BaseEventLoop.call_at, module.BaseEventLoop.run_in_executor

    @wraps(original)
    def call_at(loop: Any, when: float, callback: Any, *args: Any, context: Any = None) -> Any:
        with hidden:
            scope = waiting_project(sys._getframe(1))
            timer = None
            if scope and when is not None:
                timer = set_timer(scope, max(when - loop.time(), _AN_INSTANT))
            if timer is None:
                return original(loop, when, callback, *args, context=context)
            alarm = _Alarm(loop, timer, partial(callback, *args), context or copy_context())

            @wraps(callback, ("__qualname__",), ())  # the loop names it if it fails
            def ring() -> None:
                with hidden:
                    alarm.ring()

            alarm.held = original(loop, when, ring, context=alarm.context)
            if timer.is_skipped:
                alarm.ring(at_once=False)
            return alarm.held

    @wraps(in_executor)
    def run_in_executor(loop: Any, *args: Any, **options: Any) -> Any:
        """When a thread's result reaches the loop is a race as well."""
        with hidden:
            scope = waiting_project(sys._getframe(1))
            timer = set_timer(scope, _AN_INSTANT) if scope else None
            job = in_executor(loop, *args, **options)
        if not (scope and timer):
            return job
        result = numbered(loop.create_future())
        alarm = _Alarm(loop, timer, partial(_copy_outcome, job, result), copy_context())
        alarm.held, alarm.job, alarm.lane = result, job, scope.lane.youngest
        job.add_done_callback(lambda _: alarm.ring())
        result.add_done_callback(lambda _: job.cancel())
        if timer.is_skipped:
            alarm.ring(at_once=False)
        return result

    module.BaseEventLoop.call_at, module.BaseEventLoop.run_in_executor = call_at, run_in_executor


def _copy_outcome(job: Any, result: Any) -> None:
    if job.cancelled():
        result.cancel()
    elif (error := job.exception()) is not None:
        result.set_exception(error)
    else:
        result.set_result(job.result())


class _Alarm:
    """Comes between a loop's timer and its callback."""

    held: Any  # what the program has, and may cancel
    # What it rings for, if that is a thread's work and not a time.
    job: Any = None
    lane = ""

    def __init__(self, loop: Any, timer: Timer, callback: Callable[[], None], context: Any) -> None:
        self._loop = loop
        self._timer = timer
        self._callback = callback
        self._has_rung = False
        self.context = context

    def ring(self, *, at_once: bool = True) -> None:
        if not self._has_rung:
            self._has_rung = True
            self._advance(self._ring(at_once))

    def _advance(self, coroutine: Coroutine[Any, Any, None]) -> None:
        # In place of a task, which the program would see and might cancel.
        try:
            with hidden:
                awaited = coroutine.send(None)
        except StopIteration:
            return
        if awaited is None:
            self._loop.call_soon(self._advance, coroutine, context=self.context)
        else:
            awaited.add_done_callback(lambda _: self._advance(coroutine), context=self.context)

    def _is_busy(self) -> bool:
        return self.job is not None and not self.job.done()

    async def _ring(self, at_once: bool) -> None:
        timer, loop, sleep = self._timer, self._loop, sys.modules["asyncio"].sleep
        passes = current_passes()
        woken = []

        def iteration() -> int | None:
            return passes.count if passes else None

        try:
            began = iteration()
            await timer.await_ticket(True, self._is_busy)
            if not at_once and iteration() == began:
                await sleep(0)  # never from inside the call that sets it
            if not at_once and (left := timer.left()):  # the fork point has come first
                await sleep(left)
            if self._is_busy() and timer.is_skipped:  # it had ended by now in the recording
                hold_for(loop, self.job, self.lane, LOOP_PATIENCE)
            if self._is_busy():
                await sys.modules["asyncio"].wait([self.job])
            while timer.is_early() and not self.held.cancelled():
                await sleep(POLL_SECONDS)
            if self.held.cancelled():
                return

            # One ticket for the callback, and one for the task that it wakes.
            timer.deliver()
            with hidden:
                woken = scheduled_by(loop, self._callback)
            if not timer.has_second_ticket(bool(woken)):
                loop._ready.extend(woken)
                return
            began = iteration()
            await timer.await_ticket(True)
            if iteration() == began:
                await sleep(0)
            timer.deliver()
        finally:
            timer.close()
        run(woken)
