"""Reading and changing the variables of the program's live frames."""

import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from agentdb.core.preview import is_definition
from agentdb.core.templates import Field, parse_template
from agentdb.runtime.scope import Scope


def live_frames(scope: Scope, frame: FrameType | None = None) -> list[FrameType]:
    """The project's frames, innermost first, with those that started this thread or task."""
    own = scope.recorder.project.frames(frame or sys._getframe(1))
    return [*(each for each, _ in own), *scope.lane.frames]


def variables(frame: FrameType) -> dict[str, Any]:
    """A frame's own data, without the modules, classes and functions that it has defined."""
    items = list(frame.f_locals.items())
    return {k: v for k, v in items if k.isidentifier() and k[:2] != "__" and not is_definition(v)}


def namespace(frames: Iterable[FrameType]) -> dict[str, Any]:
    """One dictionary, as a comprehension cannot see separate locals. Inner frames win."""
    names: dict[str, Any] = {}
    for frame in reversed(list(frames)):
        names.update(frame.f_globals)
        names.update(frame.f_locals)
    return names


class Template:
    def __init__(self, text: str) -> None:
        self._parts = [
            compile(part.tree, "<log>", "eval") if isinstance(part, Field) else part
            for part in parse_template(text)
        ]

    def fill(self, names: dict[str, Any]) -> str:
        """A field that raises shows its error, and the rest is still filled in."""
        return "".join(_filled(part, names) for part in self._parts)


def _filled(part: str | CodeType, names: dict[str, Any]) -> str:
    try:
        return part if isinstance(part, str) else str(eval(part, names))
    except Exception as error:
        return f"<{type(error).__name__}: {error}>"


def _set_local(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # where f_locals is only a copy
        import ctypes

        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def assign(frames: list[FrameType], target: str, value: Any) -> FrameType | None:
    """Set NAME, FUNC.NAME or OBJECT.ATTRIBUTE. Returns the frame, or None if none has the name."""
    owner, _, name = target.rpartition(".")
    named = [f for f in frames if owner in ("", f.f_code.co_name, f.f_code.co_qualname)]
    for frame in named:
        if name in frame.f_locals:
            _set_local(frame, name, value)
            return frame
    for frame in named:
        if name in frame.f_globals:
            frame.f_globals[name] = value
            return frame
    if owner and not named:
        first, *path = owner.split(".")
        for frame in frames:
            holder = namespace([frame]).get(first)
            for step in path:
                holder = getattr(holder, step, None)
            if holder is not None and hasattr(holder, name):
                setattr(holder, name, value)
                return frame
    return None
