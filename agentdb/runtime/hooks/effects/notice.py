"""The way from a hook to the fence."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from agentdb.runtime.hooks.housekeeping import accountable_scope
from agentdb.runtime.hooks.withholding import withhold_effect
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.tools.overlap import Changes
from agentdb.source.project import Project, hidden


def notice(kind: str, target: Callable[[Project], str | None], **detail: str | None) -> None:
    """`target` is asked only if the effect counts, and returns None for a harmless one."""
    scope = accountable_scope()
    using_connection()
    if scope is None:
        withhold_effect()
    elif (name := target(scope.run.project)) is not None:
        recorder_of(scope).fence.notice(scope, kind, name, **detail)
        if detail.get("how") == "python":  # multiprocessing may start one with no audit event
            recorder_of(scope).files.will_start_process(scope, os.getcwd(), "")


def using_connection() -> None:
    """Tell the watch on the running tool, if there is one, which libraries are its clients."""
    scope = scopes.current()
    if (
        scope
        and not scope.in_transport
        and (change := scope.run.part(Changes).get(scope.step or 0))
    ):
        change.watch.note_connection(sys._getframe(1))


def preceded(original: Any, look: Callable[..., None]) -> Any:
    """A function that shows its arguments to `look` first."""

    @wraps(original)
    def function(*args: Any, **options: Any) -> Any:
        with hidden:
            look(*args, **options)
            return original(*args, **options)

    return function
