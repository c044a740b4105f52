"""Finding the frames of any thread or task of the program."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from agentdb.core.frames import Frame
from agentdb.runtime.scope.passes import loops
from agentdb.runtime.scope.scopes import Owner, Scope
from agentdb.source.project import Project


class Level(NamedTuple):
    place: Frame
    # None for one that started this thread or task, and has since returned.
    frame: FrameType | None


def frames_of(project: Project, owner: Owner) -> list[FrameType]:
    """The project's, innermost first."""
    thread, task = owner
    running = [frame for frame, _ in project.frames(sys._current_frames().get(thread))]
    if task is None or getattr(task.get_coro(), "cr_running", False):
        return running
    return [frame for frame in _awaiting(task) if project.name_of(frame.f_code.co_filename)][::-1]


def _awaiting(task: Any) -> Iterator[FrameType]:
    link = task.get_coro()
    while link is not None:
        if frame := getattr(link, "cr_frame", None) or getattr(link, "gi_frame", None):
            yield frame
        link = getattr(link, "cr_await", None) or getattr(link, "gi_yieldfrom", None)


def _every_frame() -> Iterator[FrameType]:
    for frame in sys._current_frames().values():
        while frame is not None:
            yield frame
            frame = frame.f_back  # type: ignore[assignment]
    for loop in list(loops):
        with suppress(RuntimeError):
            for task in sys.modules["asyncio"].all_tasks(loop):
                yield from _awaiting(task)


def place_of(project: Project, frame: FrameType) -> Frame:
    code = frame.f_code
    file = project.name_of(code.co_filename) or code.co_filename
    return Frame(file, frame.f_lineno or 0, code.co_qualname)


def levels_of(scope: Scope, owner: Owner) -> list[Level]:
    """The logical stack. Nothing was kept of the frames that started a lane, so they are sought."""
    project = scope.run.project
    levels = [Level(place_of(project, frame), frame) for frame in frames_of(project, owner)]
    others = list(_every_frame()) if scope.lane.origin else []
    for place in scope.lane.origin:
        same = [frame for frame in others if place_of(project, frame)[::2] == place[::2]]
        exact = [frame for frame in same if frame.f_lineno == place.line]
        # Among several calls of one function, a guess would show another task's values.
        found = exact if len(exact) == 1 else same
        levels.append(Level(place, found[0] if len(found) == 1 else None))
    return levels
