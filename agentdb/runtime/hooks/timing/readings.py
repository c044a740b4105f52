"""Project code's calls of the clock, `random`, `uuid`, `time.sleep` and `traceback.format_exc`.

`instrument/readings.py` passes each reference that might be one of these through a `ReadingSite`.
Libraries get the real functions. The real one is always called too, so that it checks its
arguments and a seeded generator moves on.
"""

import sys
import time
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Final

from agentdb.core.errors import describe
from agentdb.core.events import digest
from agentdb.core.text import storable
from agentdb.runtime.hooks.timing.clocks import DATES, OF_TIME, Clock
from agentdb.runtime.hooks.timing.draws import (
    DRAWS,
    NUMPY_DRAWS,
    PICKS,
    UUIDS,
    Draw,
    NumpyDraw,
    Pick,
)
from agentdb.runtime.hooks.timing.taped import Reading, Reference
from agentdb.runtime.hooks.timing.timers import wait_in_order
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope.scopes import Scope

# Of one error, between two steps. A served step causes one, so any more have their own frames.
MOST_TRACEBACKS: Final = 20

_TRACEBACKS = ("format_exc", "format_exception")
NAMES: Final = frozenset(
    (*OF_TIME, "sleep", *DATES, *PICKS, *DRAWS, *NUMPY_DRAWS, *UUIDS, *_TRACEBACKS)
)
MODULES: Final = ("time", "random", "uuid", "traceback", "numpy.random")


class ReadingSite(Reference):
    """What rewritten code passes a reference through, to get the function or its stand-in."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (ReadingSite, (self.function,))  # cloudpickle sends code to other processes

    def of(self, value: Any) -> Any:
        cls = type(value)
        if not (cls is BuiltinFunctionType or cls is MethodType or cls is FunctionType):
            return value
        if cls is MethodType and not _is_plain_method(value):
            return value
        if (last := self.in_loop) is not None and last.__wrapped__ == value:
            return last
        kind = _kind_of(value)
        return kind(value, self) if kind else value


def _is_plain_method(method: Any) -> bool:
    """A method may be made of any object, whose attributes and `==` are the program's code."""
    cls = type(method.__func__)
    return cls is FunctionType or cls.__name__ == "cython_function_or_method"


def _kind_of(function: Any) -> "type[Reading] | None":
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if owner is None:
        if name in _TRACEBACKS and function.__module__ == "traceback":
            return _Traceback
        return Draw if name in UUIDS and function.__module__ == "uuid" else None
    if owner is time:
        if name == "sleep":
            return _Sleep
        return Clock if name in OF_TIME else None
    if name in DATES:
        is_date = issubclass(type(owner), type) and type(function) is BuiltinFunctionType
        dates = sys.modules.get("_datetime")
        return Clock if is_date and dates and issubclass(owner, dates.date) else None
    random: Any = sys.modules.get("random")
    cls = type(owner)
    if cls.__module__ in ("numpy.random._generator", "numpy.random.mtrand"):
        return NumpyDraw
    if not hasattr(random, "SystemRandom") or not issubclass(cls, random.Random):
        return None
    # SystemRandom makes keys and tokens, which must be neither stored nor given out twice.
    if issubclass(cls, random.SystemRandom):
        return None
    if type(function) is MethodType and function.__module__ != "random":
        return None  # a subclass's own method, which may return anything
    if name in PICKS:
        return Pick
    return Draw if name in DRAWS else None


class _Traceback(Reading):
    """A served step's exception has none of the frames that it had, and agents quote them."""

    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        live = self.__wrapped__(*args, **kwargs)
        recorder = recorder_of(scope)
        redactor = recorder.redactor
        given = (each for each in (*args, *kwargs.values()) if isinstance(each, BaseException))
        error = next(given, sys.exception())
        if error is None:
            return live
        source = f"{self._name} {digest(storable(redactor.text(describe(error))))}"
        text = redactor.text(live if isinstance(live, str) else "\0".join(live))
        if not recorder.ambient.admit(scope, self._site, source, MOST_TRACEBACKS):
            return live
        text, served = self.taped(scope, source, text)
        if not served:
            return live
        text = redactor.restore(text)
        return text if isinstance(live, str) else text.split("\0")


class _Sleep(Reading):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs or len(args) != 1:
            return self.__wrapped__(*args, **kwargs)
        wait_in_order(scope, args[0], lambda seconds: bool(self.__wrapped__(seconds)))
        return None
