"""Making it repeat whether a pool's worker took a job before the program cancelled it.

A job that is cancelled in time is *withdrawn*, and that is taped. In a replay, a worker is held
back from such a job until the program cancels it, and a job that was taken cannot be cancelled.
"""

import sys
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

from agentdb.runtime.hooks.timing.timeouts import waiting_project
from agentdb.runtime.hooks.timing.timers import Numbered, number_next
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope.importer import when_imported
from agentdb.runtime.scope.scopes import Lane, Scope
from agentdb.runtime.scope.waiting import drive
from agentdb.source.project import hidden


def install() -> None:
    when_imported("concurrent.futures.thread", _patch_pool)


class _Job:
    def __init__(self, scope: Scope, numbered: Numbered) -> None:
        recorder = recorder_of(scope)
        self._tape = recorder.tape
        self._journal = recorder.journal
        self._ambient = recorder.ambient
        self._number = numbered.number
        self._lane = scope.lane.youngest
        # Whichever lane cancels it, the note is found by the job's number alone.
        self._scope = Scope(scope.run, Lane(), scope.step)
        self._withdrawal = None
        if numbered.taped:
            source = f"withdrawn {numbered.taped.value}"
            self._withdrawal = self._ambient.taped(self._scope, "", source)

    def was_taken(self) -> bool:
        return bool(self._tape and self._tape.awaits(self._scope.step, self._lane))

    def _was_withdrawn(self) -> bool:
        if self._tape is None or self._withdrawal is None or self._journal.halted:
            return False
        return self._tape.precedes_cut(self._withdrawal.after)

    def note_withdrawal(self) -> None:
        like = self._withdrawal if self._was_withdrawn() else None
        self._ambient.note(self._scope, "", f"withdrawn {self._number}", True, like)
        if self._tape:
            self._tape.schedule.waiters.moved()

    def hold_worker(self, is_cancelled: Callable[[], bool]) -> None:
        def may_go_on() -> bool:
            return is_cancelled() or not self._was_withdrawn()

        if self._tape:
            schedule = self._tape.schedule
            drive(schedule.waiters.until(may_go_on, schedule.patience, False))


def _submitter(frame: FrameType | None) -> FrameType | None:
    """Past the pool, the loop, and whatever stands in for their methods."""
    while frame and frame.f_code.co_name in ("submit", "run_in_executor"):
        frame = frame.f_back
    return frame


def _patch_pool(module: Any) -> None:
    pool_type, item_type = module.ThreadPoolExecutor, module._WorkItem
    future_type = module._base.Future
    make_item, take = item_type.__init__, future_type.set_running_or_notify_cancel
    cancel, submit, shutdown = future_type.cancel, pool_type.submit, pool_type.shutdown
    submitting = threading.local()

    @wraps(submit)
    def submit_job(pool: Any, /, *args: Any, **options: Any) -> Any:
        with hidden:
            scope = waiting_project(_submitter(sys._getframe(1)))
            numbered = number_next(scope, "job") if scope else None
            if scope is None or numbered is None:
                return submit(pool, *args, **options)
            submitting.job = _Job(scope, numbered)
            try:
                future = submit(pool, *args, **options)
            finally:
                submitting.job = None
            unfinished = vars(pool).setdefault("_agentdb_jobs", {})
            unfinished[future] = None
            future.add_done_callback(unfinished.pop)
            return future

    # A worker may have taken the job by the time that `submit` returns its future.
    @wraps(make_item)
    def mark_future(item: Any, future: Any, *args: Any, **options: Any) -> None:
        make_item(item, future, *args, **options)
        future._agentdb_job = getattr(submitting, "job", None)

    @wraps(take)
    def take_in_order(future: Any) -> Any:
        if job := getattr(future, "_agentdb_job", None):
            job.hold_worker(future.cancelled)
        with hidden:
            return take(future)

    @wraps(cancel)
    def cancel_in_order(future: Any) -> Any:
        with hidden:
            job = getattr(future, "_agentdb_job", None)
            if job is None or future.done():
                return cancel(future)
            if job.was_taken() or not cancel(future):
                return False
            job.note_withdrawal()
            return True

    @wraps(shutdown)
    def shut_down(pool: Any, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with hidden:
            if cancel_futures:  # by itself it would empty the queue of jobs that are still to run
                unfinished = list(getattr(pool, "_agentdb_jobs", ()))
                kept = [each for each in unfinished if not each.cancel()]
                cancel_futures = all(each.running() or each.done() for each in kept)
            shutdown(pool, wait, cancel_futures=cancel_futures)

    pool_type.submit, pool_type.shutdown, item_type.__init__ = submit_job, shut_down, mark_future
    future_type.cancel, future_type.set_running_or_notify_cancel = cancel_in_order, take_in_order
