"""Reading and changing the variables of the program's live frames."""

import ast
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

from agentdb.core.preview import is_definition
from agentdb.core.templates import Field, parse_template
from agentdb.runtime.scope.scopes import Scope


def live_frames(scope: Scope, frame: FrameType | None = None) -> list[FrameType]:
    """The project's frames, innermost first, with those that started this thread or task."""
    own = scope.run.project.frames(frame or sys._getframe(1))
    return [*(each for each, _ in own), *scope.lane.frames]


def variables(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """A frame's own data, without the modules, classes and functions that it has defined."""
    items = list(namespace.items())
    return {k: v for k, v in items if k.isidentifier() and k[:2] != "__" and not is_definition(v)}


def _namespace(frames: Iterable[FrameType]) -> dict[str, Any]:
    """One dictionary, as a comprehension cannot see separate locals. Inner frames win."""
    names: dict[str, Any] = {}
    for frame in reversed(list(frames)):
        names.update(frame.f_globals)
        names.update(frame.f_locals)
    return names


def mangled(name: str, owner: str) -> str:
    """A name as Python spells it inside the class `owner`."""
    private = owner and name.startswith("__") and not name.endswith("__")
    return f"_{owner.lstrip('_')}{name}" if private else name


def _class_of(frame: FrameType) -> str:
    *outer, _ = frame.f_code.co_qualname.split(".")
    classes = [a for a, b in pairwise([*outer, ""]) if "<locals>" not in (a, b)]
    return classes[-1] if classes else ""


@lru_cache(maxsize=256)
def _compiled(expression: str, owner: str) -> CodeType:
    tree = ast.parse(expression.strip(), mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            node.attr = mangled(node.attr, owner)
        elif isinstance(node, ast.Name):
            node.id = mangled(node.id, owner)
    return compile(tree, "<expression>", "eval")


def evaluate(expression: str, frames: Sequence[FrameType]) -> Any:
    """As if it were written in the innermost frame, or for `self.__x` the innermost method."""
    owner = next(filter(None, map(_class_of, frames)), "")
    return eval(_compiled(expression, owner), _namespace(frames))


def fill(template: str, frames: Sequence[FrameType]) -> str:
    """A logpoint's text. A field that raises shows its error, and the rest is still filled in."""
    parts = parse_template(template)
    return "".join(part if isinstance(part, str) else _filled(part, frames) for part in parts)


def _filled(field: Field, frames: Sequence[FrameType]) -> str:
    try:
        return str(evaluate(field.expression, frames))
    except Exception as error:
        return f"<{type(error).__name__}: {error}>"


def _set_local(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # where f_locals is only a copy
        import ctypes

        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def assign(
    frames: list[FrameType], target: str, value: Any, keep: Callable[[Any], object] = type
) -> FrameType | None:
    """Set NAME, FUNC.NAME or OBJECT.ATTRIBUTE. Returns the frame, or None if none has the name.

    `keep` is given the value that is replaced.
    """
    owner, _, name = target.rpartition(".")
    named = [f for f in frames if owner in ("", f.f_code.co_name, f.f_code.co_qualname)]
    for frame in named:
        if name in frame.f_locals:
            keep(frame.f_locals[name])
            _set_local(frame, name, value)
            return frame
    for frame in named:
        if name in frame.f_globals:
            keep(frame.f_globals[name])
            frame.f_globals[name] = value
            return frame
    if owner and not named:
        first, *path = owner.split(".")
        for frame in frames:
            holder = _namespace([frame]).get(first)
            for step in path:
                holder = getattr(holder, mangled(step, _class_of(frame)), None)
            if holder is not None and hasattr(holder, attribute := mangled(name, _class_of(frame))):
                keep(getattr(holder, attribute))
                setattr(holder, attribute, value)
                return frame
    return None
