"""Passing the scope on to threads, pool jobs and tasks, with the frames that started them.

Each gets a lane whose name comes from the order in which its creator started them. That is the same
in every execution, unlike the order in which they run, so a replay can tell whose step is whose.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import wraps
from itertools import islice
from typing import Any

from agentdb.runtime.hooks.housekeeping import is_telemetry
from agentdb.runtime.hooks.timing.timeouts import waiting_project
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import passes, scopes
from agentdb.runtime.scope.frames import live_frames
from agentdb.runtime.scope.importer import when_imported
from agentdb.runtime.scope.scopes import MAX_FRAMES, Lane, Scope, numbered
from agentdb.source.project import hidden

# Lanes that are over are dropped this often, since each keeps its task and its result alive.
_SWEEP_EVERY = 64


def install() -> None:
    passes.install()
    _patch_thread()
    when_imported("concurrent.futures.thread", _patch_pool)
    when_imported("asyncio.base_events", _patch_loop)


def _branch() -> Scope | None:
    scope = scopes.current()
    if scope is None:
        return None
    # What telemetry starts is telemetry too, and takes no number from the program's lanes.
    if scope.lane.is_telemetry or is_telemetry():
        return scope._replace(lane=Lane(is_telemetry=True), in_transport=True)
    origin = tuple(islice(scope.stack(), MAX_FRAMES))
    frames = live_frames(scope)[:MAX_FRAMES] if recorder_of(scope).moments.read_frames else ()
    return scope._replace(lane=scope.lane.branch(origin, tuple(frames)))


def _note_start(scope: Scope, is_over: Callable[[], bool]) -> None:
    """Tell the step whose body starts a lane, so that it knows if the lane outlives it."""
    step = recorder_of(scope).journal.open_steps.get(scope.step or 0)
    if step is None:
        return
    background = step.call.background
    if (len(background) + 1) % _SWEEP_EVERY == 0:
        background[:] = (each for each in background if not each())
    background.append(is_over)


def _patch_thread() -> None:
    original = threading.Thread.start

    @wraps(original)
    def start(self: threading.Thread) -> None:
        # How many workers a pool starts depends on timing, so they get no lane. Their jobs do.
        target = getattr(self, "_target", None)
        is_worker = getattr(target, "__module__", None) == "concurrent.futures.thread"
        if not is_worker and (scope := _branch()):
            scopes.of_thread[self] = scope
            scope.lane.is_projects = waiting_project(sys._getframe(1)) is not None
            if scope.lane.is_projects:
                _note_start(scope, lambda: not self.is_alive())
        with hidden:
            original(self)

    threading.Thread.start = start  # type: ignore[method-assign]


def _patch_pool(module: Any) -> None:
    original = module.ThreadPoolExecutor.submit

    @wraps(original)
    def submit(self: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with hidden:
            scope = _branch() if _shares_memory(self) else None
            if scope is None:
                return original(self, fn, *args, **kwargs)
            future = numbered(original(self, _job(fn, scope), *args, **kwargs))
            if waiting_project(sys._getframe(1)):
                _note_start(scope, future.done)
            return future

    def _shares_memory(pool: Any) -> bool:
        return type(pool).__name__ != "InterpreterPoolExecutor"

    module.ThreadPoolExecutor.submit = submit


def _job(function: Callable[..., Any], scope: Scope) -> Callable[..., Any]:
    # asyncio.to_thread and others submit `context.run`, which would bring back the old lane.
    context = getattr(getattr(function, "func", function), "__self__", None)
    if isinstance(context, Context):
        try:
            context.run(scopes.active.set, scope)
        except RuntimeError:  # it is in use, and running the job will say so
            return function

    def job(*args: Any, **kwargs: Any) -> Any:
        with hidden, scopes.within(scope):
            return function(*args, **kwargs)

    return job


def _patch_loop(module: Any) -> None:
    original = module.BaseEventLoop.create_task

    @wraps(original)
    def create_task(self: Any, coro: Any, **options: Any) -> Any:
        with hidden:
            if (scope := _branch()) is None:
                return original(self, coro, **options)
            # A task that is given a context, as LangChain's are, would stay in its creator's lane.
            if (context := options.get("context")) is not None and self.is_running():
                held = context.get(scopes.active) or scope
                with suppress(RuntimeError):  # it is the creator's own
                    context.run(scopes.active.set, held._replace(lane=scope.lane))
            scope.lane.is_projects = waiting_project(sys._getframe(1)) is not None
            with scopes.within(scope):  # the task copies the context
                task = numbered(original(self, coro, **options))
            if scope.lane.is_projects:
                _note_start(scope, lambda: task.done() or bool(task.cancelling()))
            return task

    module.BaseEventLoop.create_task = create_task
