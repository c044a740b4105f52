"""Giving an order to the sets that `wait()` returns, which go by addresses and so never repeat."""

import sys
from collections.abc import Iterator
from functools import wraps
from typing import Any

from agentdb.runtime.hooks.timing.timeouts import waiting_project
from agentdb.runtime.scope.importer import when_imported
from agentdb.source.project import hidden


def install() -> None:
    when_imported("asyncio.tasks", _patch_tasks)
    when_imported("concurrent.futures", _patch_futures)


class _Ordered(set[Any]):
    """Oldest first, as `scope.numbered` has it."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=lambda each: getattr(each, "_agentdb_made", 0)))

    def pop(self) -> Any:
        for first in self:
            self.remove(first)
            return first
        return super().pop()

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"


def _patch_tasks(module: Any) -> None:
    original = module._wait

    @wraps(original)
    async def wait(*args: Any) -> Any:
        with hidden:
            is_projects = waiting_project(sys._getframe(1))
            sets = await original(*args)
            return tuple(map(_Ordered, sets)) if is_projects else sets

    module._wait = wait


def _patch_futures(module: Any) -> None:
    original = module.wait

    @wraps(original)
    def wait(*args: Any, **options: Any) -> Any:
        with hidden:
            sets = original(*args, **options)
            return sets._make(map(_Ordered, sets)) if waiting_project(sys._getframe(1)) else sets

    module.wait = wait
