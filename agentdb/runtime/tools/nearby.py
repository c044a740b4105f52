"""Where to look for registered tools: near the code that asked the model, or everywhere."""

import gc
import re
import sys
from collections.abc import Collection, Iterator
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Final

from agentdb.core.objects import attributes_of
from agentdb.runtime.state.kinds import ATOMS
from agentdb.source.project import Project

MOST_OBJECTS: Final = 5000
MOST_ITEMS: Final = 500  # a longer list or a larger table holds data, not tools
MOST_STEPS: Final = 4  # from a variable, as in `self.toolkits[0].functions`

# These only carry a request. What they hold would use up the search.
_CARRIERS: Final = frozenset(("agentdb", "aiohttp", "anyio", "httpcore", "httpx", "httpx2"))
_LEAVES: Final = (type, FunctionType, MethodType, ModuleType, CodeType, FrameType)
_TOOL_CLASS = re.compile("Tool|Function|Action|Command|Skill|Namespace")


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def asking_frames() -> Iterator[FrameType]:
    """The frames of the program and its frameworks that led here, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = package_of(frame.f_globals.get("__name__"))
        if package not in _CARRIERS and package not in sys.stdlib_module_names:
            yield frame
        frame = frame.f_back


def globals_named_by(frame: FrameType) -> list[Any]:
    return [frame.f_globals.get(name) for name in frame.f_code.co_names]


def nearby(project: Project) -> list[Any]:
    """What the variables of those frames lead to, nearest first."""
    level: list[Any] = []
    for frame in asking_frames():
        level += list(frame.f_locals.values())
        if project.name_of(frame.f_code.co_filename):
            level += list(frame.f_globals.values())
        else:
            level += globals_named_by(frame)
    found: dict[int, Any] = {}
    for _ in range(MOST_STEPS + 1):
        following: list[Any] = []
        for each in level:
            if type(each) in ATOMS or id(each) in found or _is_large(each):
                continue
            found[id(each)] = each
            if len(found) == MOST_OBJECTS:
                return list(found.values())
            following += _parts(each)
        level = following
    return list(found.values())


def _is_large(value: Any) -> bool:
    cls = type(value)
    bases = (base for base in (dict, list, tuple) if issubclass(cls, base))
    return any(base.__len__(value) > MOST_ITEMS for base in bases)


def _parts(value: Any) -> list[Any]:
    cls = type(value)
    if issubclass(cls, dict):
        return [] if dict.__contains__(value, "__name__") else list(dict.values(value))
    if issubclass(cls, list | tuple):
        return gc.get_referents(value)
    if issubclass(cls, _LEAVES) or package_of(cls.__module__) in _CARRIERS:
        return []
    return list(attributes_of(value).values())


def everywhere(names: Collection[str]) -> list[Any]:
    """The objects in the process that might register one of the names. This is slow."""
    verdicts: dict[int, bool] = {}  # by the id of a class, as its metaclass may forbid hashing
    found = []
    for each in gc.get_objects():
        cls = type(each)
        if cls is dict:
            if not each.keys().isdisjoint(names):
                found.append(each)
        elif cls is FunctionType:
            if each.__name__ in names:
                found.append(each)
        else:
            if id(cls) not in verdicts:
                verdicts[id(cls)] = _is_tool_class(cls)
            if verdicts[id(cls)]:
                found.append(each)
    return found


def _is_tool_class(cls: type) -> bool:
    is_library = package_of(cls.__module__) not in sys.stdlib_module_names
    is_named_so = any(_TOOL_CLASS.search(base.__name__) for base in cls.__mro__)
    return is_named_so and (is_library or cls.__name__ == "SimpleNamespace")
