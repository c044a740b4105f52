"""Making a thread's `as_completed()` repeat: its order, and how far it got before its time-out."""

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import wraps
from itertools import count
from typing import Any

from agentdb.runtime.hooks.timing.timeouts import waiting_project
from agentdb.runtime.hooks.timing.timers import set_timer
from agentdb.runtime.scope.importer import when_imported
from agentdb.runtime.scope.waiting import drive
from agentdb.source.project import hidden

_endings = count(1)


def install() -> None:
    when_imported("concurrent.futures._base", _patch_order)
    when_imported("concurrent.futures", _patch_deadline)


def _patch_order(module: Any) -> None:
    """Futures that have already ended would come by their addresses, which differ each time."""
    original = module._yield_finished_futures

    @wraps(original)
    def in_order(futures: list[Any], *args: Any, **options: Any) -> Any:
        futures.sort(key=lambda future: -getattr(future, "_agentdb_ending", 0))  # the last is first
        return original(futures, *args, **options)

    module._yield_finished_futures = in_order
    for name in ("set_result", "set_exception", "cancel"):
        setattr(module.Future, name, _numbering(getattr(module.Future, name)))


def _numbering(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def end(future: Any, *args: Any, **options: Any) -> Any:
        with hidden:
            if not future.done():
                future._agentdb_ending = next(_endings)
            return original(future, *args, **options)

    return end


def _patch_deadline(module: Any) -> None:
    original = module.as_completed

    @wraps(original)
    def as_completed(fs: Any, timeout: Any = None) -> Iterator[Any]:
        with hidden:
            scope = waiting_project(sys._getframe(1)) if timeout else None
            if (timer := scope and set_timer(scope, timeout, "as_completed")) is None:
                return (yield from original(fs, timeout))  # type: ignore[no-any-return]
            futures, given = set(fs), 0
            total = len(futures)
            each: Generator[Any, None, None] = original(futures, timeout)
            del fs, futures  # as in the original, a future that was given is not kept alive
            try:
                with closing(each):
                    while given != timer.taped_progress:
                        yield next(each)
                        given += 1
                drive(timer.await_ticket(False))
                raise TimeoutError(f"{total - given} (of {total}) futures unfinished")
            except StopIteration:
                return None
            except TimeoutError:
                timer.deliver(progress=given)
                raise
            finally:
                timer.close()

    module.as_completed = as_completed
